"""`check` says ok exactly where the real llama.cpp loads a tiny model, and its repairs make the model load."""

import ctypes

import numpy as np
import pytest
from support import FIXTURES, llama_cpp_pinned
from tiny_models import WIDTH, bert_shapes, llama_shapes, loaded_by, model_keys, u32, write_tiny

from ggufvocab import check, read, write
from ggufvocab.audit.references.llama_cpp import LibLlama
from ggufvocab.authoring.fix import fix
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.upstream import newest

SPM, WPM = read(FIXTURES / "spm.gguf"), read(FIXTURES / "wordpiece.gguf")
ALIGNMENT, LAST, SEGMENTS = "general.alignment", "blk.0.ffn_down.weight", KEYS["token_type_count"].name
NESTED = Field(ValueType.ARRAY, (KEYS["types"].field([1]),), ValueType.ARRAY)


def u16(value):
    return Field(ValueType.UINT16, value)


def text(value):
    return Field(ValueType.STRING, value)


def numbers(*values):
    return Field(ValueType.ARRAY, np.array(values, np.int32), ValueType.INT32)


def llama(keys=(), shapes=(), architecture="llama", **options):
    fields = {**SPM.fields, **model_keys(architecture), **dict(keys)}
    return lambda folder: write_tiny(folder / "tiny.gguf", fields, llama_shapes(600) | dict(shapes), **options)


def bert(keys=(), shapes=()):
    fields = {**WPM.fields, **model_keys("bert"), SEGMENTS: u32(2), **dict(keys)}
    return lambda folder: write_tiny(folder / "tiny.gguf", fields, bert_shapes(len(WPM)) | dict(shapes))


def qwen3vl(output_rows):
    norms = {f"blk.0.attn_{name}_norm.weight": (WIDTH // 2,) for name in "qk"}
    keys = {"qwen3vl.rope.dimension_sections": numbers(8, 4, 4, 0)}
    return llama(keys, norms | {"output.weight": (WIDTH, output_rows)}, "qwen3vl")


def eagle3(output_rows):
    keys = {"eagle3.target_layers": numbers(0, 1, 2), "eagle3.target_hidden_size": u32(WIDTH)}
    shapes = {f"blk.0.attn_{name}.weight": (2 * WIDTH, WIDTH) for name in "qkv"}
    shapes |= {"fc.weight": (3 * WIDTH, WIDTH), "blk.0.attn_norm_2.weight": (WIDTH,), "d2t": (100,)}
    shapes |= {"token_embd.weight": (WIDTH, 640), "output.weight": (WIDTH, output_rows)}
    return llama(keys, shapes, "eagle3", types={"d2t": 27})


def split(first=(), second=(), twice=()):
    def build(folder):
        shapes = llama_shapes(600)
        later = {"output.weight": shapes.pop("output.weight")} | {name: shapes[name] for name in twice}
        keys = {"split.count": u16(2), "split.tensors.count": Field(ValueType.INT32, len(shapes) + len(later))}
        keys |= {key: field for key, field in dict(first).items() if key.startswith("split.t")}
        write_tiny(folder / "tiny-00002-of-00002.gguf", {"split.no": u16(1), **keys, **dict(second)}, later)
        fields = {**SPM.fields, **model_keys("llama"), "split.no": u16(0), **keys, **dict(first)}
        return write_tiny(folder / "tiny-00001-of-00002.gguf", fields, shapes)

    return build


# Each with its one finding, if it should have one.
MODELS = {
    "sound": (llama(), None),
    "tied output": (llama(shapes={"output.weight": None}), None),
    "short embedding": (llama(shapes=llama_shapes(599)), "F001"),
    "long output": (llama(shapes={"output.weight": (WIDTH, 608)}), "F001"),
    "long embedding alone": (llama(shapes={"token_embd.weight": (WIDTH, 608)}), "F001"),
    "unpadded size that llama ignores": (llama({"llama.vocab_size_unpadded": u32(600)}, llama_shapes(608)), "F001"),
    "small head": (qwen3vl(100), None),
    "large head": (qwen3vl(608), "F001"),
    "draft": (eagle3(100), None),
    "draft with another head": (eagle3(600), "F001"),
    **{f"type {kind}": (llama(types={LAST: kind}), None) for kind in (1, 2, 42)},
    **{f"type {kind} cut": (llama(types={LAST: kind}, cut=1), "F002") for kind in (2, 42, 43)},
    **{f"no type {kind}": (llama(types={LAST: kind}), "F005") for kind in (4, 31, 44)},
    "alignment 64": (llama({ALIGNMENT: u32(64)}), None),
    "alignment 48": (llama({ALIGNMENT: u32(48)}), "F006"),
    "alignment 1": (llama({ALIGNMENT: u32(1)}), "F006"),
    "alignment as uint64": (llama({ALIGNMENT: Field(ValueType.UINT64, 32)}), "F006"),
    "gap": (llama(gap=32), "F007"),
    "long name": (llama(shapes={"x" * 64: (8,)}), "F007"),
    "part of a block": (llama(types={LAST: 12}), "F007"),
    "split": (split(), None),
    "split, second aligned to 64": (split(second={ALIGNMENT: u32(64)}), None),
    "split, second aligned to 48": (split(second={ALIGNMENT: u32(48)}), "F006"),
    "split, a tensor in both": (split(twice=[LAST]), "F007"),
    "split, count as uint32": (split({"split.count": u32(2)}), "F008"),
    "split, first not numbered": (split({"split.no": None}), "F008"),
    "split, second numbered as uint32": (split(second={"split.no": u32(1)}), "F008"),
    "split, tensors miscounted": (split({"split.tensors.count": Field(ValueType.INT32, 99)}), "F008"),
    "split, tensors not counted": (split({"split.tensors.count": None}), "F008"),
    "merged": (llama({"split.count": u16(0)}), None),
    "merged, count as uint32": (llama({"split.count": u32(0)}), "F008"),
    "nested array": (llama({"mine": NESTED}), "F009"),
    "split, nested array in the second": (split(second={"mine": NESTED}), "F009"),
    "unknown architecture": (llama(architecture="llama9"), "F010"),
    "no architecture": (llama({"general.architecture": None}), "F010"),
    "architecture as a number": (llama({"general.architecture": u32(1)}), "K001"),
    "name as a number": (llama({"general.name": u32(1)}), "K001"),
    "Ollama's architecture": (llama(architecture="olmo3"), "O001"),
    "vision tensors": (llama(shapes={"v.blk.0.attn_q.weight": (8,)}), "O001"),
    "no context length": (llama({"llama.context_length": None}), "F011"),
    "context length as uint64": (llama({"llama.context_length": Field(ValueType.UINT64, 64)}), "F011"),
    "base as an integer": (llama({"llama.rope.freq_base": u32(10000)}), "F011"),
    "no layers": (llama({"llama.block_count": u32(0)}), "F011"),
    "heads by layer": (llama({"llama.attention.head_count": numbers(2)}), None),
    "heads for two layers": (llama({"llama.attention.head_count": numbers(2, 2)}), "F011"),
    "no embedding": (llama(shapes={"token_embd.weight": None}), "F011"),
    "narrow embedding": (llama(shapes={"token_embd.weight": (32, 600)}), "F011"),
    "bert": (bert(), None),
    "bert without a count of segments": (bert({SEGMENTS: None}), "F011"),
    "bert with another count": (bert({SEGMENTS: u32(1)}), "F011"),
}


@pytest.mark.parametrize("name", MODELS)
def test_ok_means_that_llama_cpp_loads_it(name, tmp_path):
    build, code = MODELS[name]
    path = build(tmp_path)
    report, paths = check(path, rows="none"), [path]  # the weights here are all zero
    assert [finding.code for finding in report.findings if finding.severity != "info"] == ([code] if code else [])
    if code and report.findings[0].fix:
        paths.append(write(fix(read(path), unsafe=True).vocab, tmp_path / "fixed.gguf")[0])
        assert check(paths[-1], rows="none").ok
    loads, log = loaded_by(llama_cpp_pinned(), paths)
    assert loads == [report.ok, True][: len(paths)], log[-1500:]


@pytest.mark.parametrize(("unpadded", "rows", "ok"), [(600, 640, True), (601, 640, False), (600, 600, False)])
def test_an_embedding_that_is_declared_padded(tmp_path, unpadded, rows, ok):
    keys = model_keys("inkling2", vocab_size=u32(640), vocab_size_unpadded=u32(unpadded))
    path = write_tiny(tmp_path / "tiny.gguf", {**SPM.fields, **keys}, llama_shapes(rows))
    assert [finding.code for finding in check(path, rows="none").findings] == ([] if ok else ["F001"])


def test_the_tensor_types_are_the_librarys():
    library = ctypes.CDLL(str(llama_cpp_pinned()))
    sizes = {
        kind: (library.ggml_blck_size(kind), library.ggml_type_size(kind))
        for kind in range(max(newest().tensor_types) + 1)
    }
    assert sizes == newest().tensor_types | dict.fromkeys(newest().removed_tensor_types, (0, 0))


def test_the_library_knows_every_architecture(tmp_path):
    paths = [
        write_tiny(tmp_path / name, {"general.architecture": text(name)}, {})
        for name in [*newest().architectures, "gptj"]
    ]
    log = loaded_by(llama_cpp_pinned(), paths)[1]
    assert log.count("error loading model hyperparameters") == len(newest().architectures)


def test_words_appended_to_a_byte_level_vocabulary(tmp_path):
    bpe = read(FIXTURES / "bpe.gguf")
    (path,) = write(bpe.replace(tokens=[*bpe.tokens, "東京", "two words"], types=[*bpe.types, 1, 1]), tmp_path / "a")
    [finding] = check(path).findings
    assert (finding.code, finding.ids) == ("T009", (600, 601))
    with LibLlama(llama_cpp_pinned(), path) as real:
        assert not {600, 601} & {*real.encode("東京two words")}
        assert all(b"[UNK_BYTE_" in real.decode_bytes([token]) for token in finding.ids)
    with LibLlama(llama_cpp_pinned(), write(fix(read(path), unsafe=True).vocab, tmp_path / "b")[0]) as real:
        assert real.encode("東京two words") == [600, 601]
        assert real.decode_bytes([600, 601]) == "東京two words".encode()
