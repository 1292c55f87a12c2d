"""Tokens against their rows, on made-up models in which each fault is planted, and on rows of a real one."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, product
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import FIXTURES, hub, run, shared_data
from tiny_models import model_keys, u32

import ggufvocab
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.references import References
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify import origin
from ggufvocab.audit.verify import source as phases
from ggufvocab.audit.verify.phases import Options
from ggufvocab.audit.verify.rows import judge_rows
from ggufvocab.audit.verify.verifier import verify_with
from ggufvocab.container.header import header_bytes
from ggufvocab.container.rows import Matrix, RowReader, UncheckedError, matrix_of
from ggufvocab.errors import InputError, VocabError
from ggufvocab.fields import Field, ValueType
from ggufvocab.locations.local import LocalFile
from ggufvocab.vocab import Tensor

TEXT_END, START, END = 597, 598, 599  # <|endoftext|>, <|im_start|> and <|im_end|> in the BPE fixture
WORDS = ["q" + "".join(letters) for letters in islice(product("bcdfghjk", repeat=3), 200)]
SIZE, WIDTH = 600 + 2 * len(WORDS), 128


def trained(width=WIDTH, seed=0):
    """Random rows, save that each added word's is like that of its capitalized form."""
    random = np.random.default_rng(seed)
    rows = random.normal(0, 0.3, (SIZE, width))
    rows[800:] = rows[600:800] + random.normal(0, 0.15, (200, width))
    return rows.astype(np.float32)


def changed(ids, values, rows=None):
    rows = trained() if rows is None else rows.copy()
    rows[ids] = values
    return rows


def swapped(rows=None):
    rows = trained() if rows is None else rows
    return changed([START, END], rows[[END, START]], rows)


@pytest.fixture
def source(tmp_path):
    """A model's folder, without weights. Its tokenizer.json is the reference, which needs no transformers."""
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
    data = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    texts = [token["content"] for token in data["added_tokens"]]
    texts += [f"Ġ{word}" for word in WORDS] + [f"Ġ{word.capitalize()}" for word in WORDS]
    data["model"]["vocab"] |= {text: token for token, text in enumerate(texts, TEXT_END)}
    (folder / "tokenizer.json").write_text(json.dumps(data))
    (folder / "config.json").write_text("{}")
    return folder / "tokenizer.json"


@pytest.fixture
def vocab(source):
    return ggufvocab.read(source)


@pytest.fixture
def model(tmp_path, vocab):
    def write(rows, name="model.gguf", *, vocab=vocab, output=None, kind="F16", architecture="llama", keys=(), **more):
        arrays = {"token_embd.weight": rows, "output.weight": output, "output_norm.weight": np.ones(rows.shape[1])}
        tensors, data = [], b""
        for label, values in (arrays | {key.replace("_", "."): value for key, value in more.items()}).items():
            if values is not None:
                stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
                tensors.append(Tensor(label, values.shape[::-1], int(stored), len(data)))
                data += gguf.quantize(values.astype(np.float32), stored).tobytes()
                data += bytes(-len(data) % 32)
        fields = model_keys(architecture, embedding_length=u32(rows.shape[1]), **dict(keys))
        head = header_bytes({**vocab.fields, **fields}, tensors)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(head + bytes(-len(head) % 32) + data)
        return tmp_path / name

    return write


def with_weights(source, rows):
    save_file({"model.embed_tokens.weight": rows}, source.with_name("model.safetensors"))
    return source


def found(path, **options):
    return [(finding.code, finding.severity) for finding in ggufvocab.check(path, select="R", **options).findings]


def unchecked(path, **options):
    return " ".join(ggufvocab.check(path, select="R", **options).unchecked)


def tried(path, source, **options):
    """The added words have no merges, which is nothing to repair."""
    return ggufvocab.fix(path, source=source, ignore="A003", dry_run=True, **options)


def relabelled(vocab):
    tokens = list(vocab.tokens)
    tokens[START], tokens[END] = tokens[END], tokens[START]
    return vocab.replace(tokens=tokens, special_ids={"eos": START})


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0"])
@pytest.mark.parametrize("rows", ["sample", "all"])
def test_a_sound_model_is_judged_and_quiet(model, kind, rows):
    report = ggufvocab.check(model(trained(), output=trained(seed=1), kind=kind), select="R", rows=rows)
    assert (report.findings, report.unchecked) == ((), ())


def test_every_type_reads_as_the_gguf_package_has_it(tmp_path, vocab):
    data, read = np.random.default_rng(0).integers(0, 256, 1 << 14, np.uint8), []
    for kind in gguf.GGMLQuantizationType:
        head = header_bytes(vocab.fields, [Tensor("token_embd.weight", (256, 4), int(kind), 0)])
        (tmp_path / "any.gguf").write_bytes(head + bytes(-len(head) % 32) + data.tobytes())
        file, (items, size) = ggufvocab.read(tmp_path / "any.gguf"), gguf.GGML_QUANT_SIZES[kind]
        try:
            with np.errstate(all="ignore"):
                expected = gguf.dequantize(data[: 4 * 256 // items * size].reshape(4, -1), kind)
        except NotImplementedError:
            with pytest.raises(UncheckedError, match="cannot dequantize"):
                matrix_of(file, "token_embd.weight")
            continue
        np.testing.assert_array_equal(RowReader().rows(matrix_of(file, "token_embd.weight"), [3, 1]), expected[[3, 1]])
        read.append(kind.name)
    assert {"Q4_K", "Q6_K", "IQ2_XS", "MXFP4", "BF16"} <= set(read)


@pytest.mark.parametrize("options", [{"split_max_tensors": 1}, {"endianess": gguf.GGUFEndian.BIG}])
def test_rows_in_a_later_shard_or_the_other_byte_order(tmp_path, options):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", **options)
    writer.add_token_list(["a", "b"])
    writer.add_tensor("first", np.zeros(4, np.float32))
    writer.add_tensor("token_embd.weight", np.array([[1, 2], [3, 4]], np.float16))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    matrix = matrix_of(ggufvocab.read(min(tmp_path.glob("m*.gguf"))), "token_embd.weight")
    assert RowReader().rows(matrix, [1]).tolist() == [[3, 4]]


def test_the_ceiling_is_that_of_a_worked_example(model):
    """Nine other tokens have the stop token's very row, so it gets at most a tenth."""
    twins = [END, START, *range(SIZE - 8, SIZE)]
    path = model(trained(), output=changed(twins, trained()[END]))
    (finding,) = ggufvocab.check(path, select="R004").findings
    assert (finding.severity, finding.ids) == ("error", (END,))
    assert "above 10%" in finding.message or "above 10.1%" in finding.message
    assert "base model with a chat template" in finding.message


@pytest.mark.parametrize(
    ("architecture", "keys", "scale"),
    [("llama", {}, 1), ("granite", {"logit_scale": Field(ValueType.FLOAT32, 2.0)}, 0.5), ("gemma2", {}, None)],
)
def test_no_hidden_state_beats_the_ceiling(model, architecture, keys, scale):
    random, near = np.random.default_rng(0), [END, *range(SIZE - 8, SIZE)]
    output = changed(near, trained()[END] + random.normal(0, 0.008, (9, WIDTH)))
    rows = Session().rows_of(ggufvocab.read(model(output, kind="F32", architecture=architecture, keys=keys)))
    ceiling = rows.reach(rows.gain, output[END], output[near[1:]], [END]).ceiling
    state, best = random.normal(size=WIDTH), 0
    for _ in range(300):  # gradient ascent among the states that RMSNorm can give
        state *= np.sqrt(WIDTH) / np.linalg.norm(state)
        logits = output @ state * scale if scale else 30 * np.tanh(output @ state / 30)
        shares = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
        best, state = max(best, shares[END]), state + 5 * (output[END] - shares @ output)
    assert ceiling / 3 < best <= ceiling < 0.5


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (changed(END, trained().mean(0)), [("R004", "error")]),
        (changed([START, END], trained().mean(0)), [("R004", "error"), ("R005", "warning")]),
        (changed(END, 0, trained() + 1), [("R004", "warning"), ("R005", "warning")]),
        (changed(START, 0), [("R005", "warning")]),
        (changed(END, trained()[TEXT_END]), []),  # its twin stops the model too
        (changed((START, 3), np.inf), [("R001", "error")]),
        (changed(slice(600, 664), 0), [("R002", "warning")]),
        (changed(slice(600, 800, 5), 0), []),
        (np.zeros((SIZE, WIDTH)), [("R002", "error")]),
        (np.zeros((SIZE, 2048)), [("R002", "warning")]),
    ],
)
def test_planted_faults(model, rows, expected):
    assert found(model(rows)) == expected


def test_a_turn_fails_only_if_no_token_can_end_it(model, vocab):
    template = vocab.chat_templates["default"].replace("<|im_end|>", "<|im_end|><|endoftext|>")
    both, mean = vocab.replace(chat_template=template), trained().mean(0)
    assert found(model(trained(), output=changed(END, mean), vocab=both)) == []
    assert found(model(trained(), output=changed([END, TEXT_END], mean), vocab=both)) == [("R004", "error")]


def test_a_model_that_can_stop_at_its_old_marker_gets_a_warning(model, vocab):
    template, mean = vocab.chat_templates["default"].replace("<|im_end|>", "<|done|>"), trained().mean(0)
    tuned = vocab.add_roles({"eos": "<|done|>"}).replace(chat_template=template)
    rows = np.vstack([trained(), mean])
    assert found(model(rows, vocab=tuned)) == [("R004", "warning")]
    assert found(model(rows, output=changed(END, mean, rows), vocab=tuned)) == [("R004", "error")]


def test_only_a_scan_sees_every_row(model):
    path, calls = model(changed((0, 0), np.nan, trained(2048))), []
    assert (found(path), found(path, rows="all")) == ([], [("R001", "error")])
    RowReader("all", lambda *done: calls.append(done)).scan(matrix_of(ggufvocab.read(path), "token_embd.weight"))
    assert calls[-1] == (SIZE * 4096, SIZE * 4096)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (changed(slice(800, None), np.roll(trained()[800:], 2, 0)), "row at i+2"),
        (changed(slice(800, None), np.roll(trained()[800:], -7, 0)), "row at i-7"),
        (changed(slice(800, None), trained(seed=1)[800:]), "another model's"),
    ],
)
def test_a_misaligned_vocabulary(model, rows, words):
    (finding,) = ggufvocab.check(model(trained(), output=rows), select="R").findings
    assert (finding.code, finding.severity) == ("R003", "warning")
    assert words in finding.message and "output.weight" in finding.message


def test_what_cannot_be_judged_is_said(model, vocab):
    dead = changed(END, trained().mean(0))
    assert "no tensors" in unchecked(FIXTURES / "bpe.gguf")
    assert "--rows none" in unchecked(model(dead), rows="none")
    assert "too few of its words" in unchecked(model(trained()[:600], vocab=ggufvocab.read(FIXTURES / "bpe.gguf")))
    assert "random weights" in unchecked(model(trained() / 30))
    for options in ({"architecture": "gpt2"}, {"output_bias": np.zeros(SIZE)}):
        assert "no bound for the head" in unchecked(model(dead, **options))
        assert found(model(dead, **options)) == []
    assert "only 32 wide" in unchecked(model(np.roll(trained(32), 300, 0)))
    stand_in = model(np.zeros((SIZE, 32)))
    assert (found(stand_in), "made for tests" in unchecked(stand_in)) == ([], True)
    assert "unchecked" in run("check", stand_in).stdout
    gone = ggufvocab.read(model(dead))
    model(dead).write_bytes(model(dead).read_bytes()[:-9000])
    assert "has changed" in unchecked(gone)
    assert "the file ends before" in unchecked(gone.source)
    with pytest.raises(InputError, match="sample, all, none"):
        ggufvocab.check(vocab, rows="some")


def test_rows_are_read_once_and_within_the_limit(model, source, monkeypatch):
    rows, reads, read = trained(4096), [], LocalFile.read
    path = model(rows, output=rows)
    save_file({"model.embed_tokens.weight": rows, "lm_head.weight": rows.copy()}, source.with_name("model.safetensors"))
    monkeypatch.setattr(LocalFile, "read", lambda file, *span: reads.append((file.name, *span)) or read(file, *span))
    report = tried(path, source)
    assert report.ok and not [sentence for sentence in report.verify.unchecked if "rows" in sentence]
    assert len(set(reads)) == len(reads)
    assert 2_000_000 < sum(size for *_, size in reads) <= 4_000_000
    with pytest.raises(UncheckedError, match="4 MB"):
        RowReader().rows(matrix_of(ggufvocab.read(path), "output.weight"), range(SIZE))


def test_over_http_ranges_are_merged_and_asked_for_together(model, monkeypatch):
    data, asked, together = model(changed(END, trained().mean(0))).read_bytes(), [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            asked.append(first)
            if first and together:
                together[0].wait(20)
            part = data[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(part)

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        remote = ggufvocab.read(f"http://127.0.0.1:{server.server_port}/model.gguf")
        assert found(remote) == [("R004", "error")]
        asked.clear()
        together.append(threading.Barrier(3))
        ids = [*range(10), *range(11, 20), 300, 500]
        rows = RowReader().rows(matrix_of(remote, "token_embd.weight"), ids)
        server.shutdown()
    assert len(asked) == 1 + 3  # one to open the file
    assert (rows == trained()[ids].astype(np.float16)).all()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (trained(), []),
        (trained() * 4, []),
        (swapped(), [("misplaced-rows", "error")]),
        (changed(END, trained(seed=1)[END]), [("changed-rows", "warning")]),
        (trained() + trained(seed=1) / 10, [("other-checkpoint", "warning")]),
        (trained(seed=1), [("other-checkpoint", "warning")]),
        (trained(64), [("other-checkpoint", "warning")]),
    ],
)
def test_against_the_sources_rows(model, source, vocab, rows, expected):
    file = ggufvocab.read(model(rows, kind="Q8_0"))
    diagnostics, sentences = judge_rows(Session(), file, vocab, str(with_weights(source, trained())), [])
    assert ([(found.label, found.severity) for found in diagnostics], sentences) == (expected, [])


def test_a_sharded_source_and_damaged_ones(model, source, vocab):
    def judged():
        return judge_rows(Session(), file, vocab, str(source.parent), [])

    file = ggufvocab.read(model(trained(), output=swapped(trained(seed=1))))
    assert "no safetensors" in judged()[1][0]
    shards = {"language_model.model.embed_tokens.weight": "a.safetensors", "lm_head.weight": "b.safetensors"}
    for seed, (tensor, shard) in enumerate(shards.items()):
        save_file({tensor: trained(seed=seed)}, source.with_name(shard))
    index = {"weight_map": shards | {"model.layers.9.embed_tokens.weight": "absent.safetensors"}}
    source.with_name("model.safetensors.index.json").write_text(json.dumps(index))
    (misplaced,), sentences = judged()
    assert (misplaced.ids, "output.weight" in misplaced.cause, sentences) == ([START, END], True, [])
    shard = source.with_name("b.safetensors")
    for damage, words in (
        (shard.read_bytes()[:-1], "cut short"),
        (b"version https://git-lfs", "Git LFS"),
        (b"", "dam"),
    ):
        shard.write_bytes(damage)
        assert words in judged()[1][0]
    shard.unlink()
    assert "b.safetensors, which is not there" in judged()[1][0]


def test_each_quant_is_judged_by_its_own_rows(model, source, tmp_path, monkeypatch):
    for name, kind in (("a", "F16"), ("b", "Q8_0")):
        model(trained(), f"release/{name}.gguf", kind=kind)
        model(swapped(), f"release/{name}-swapped.gguf", kind=kind)
    model(changed(END, trained().mean(0)), "release/dead.gguf")
    proofs, prove = [], phases.attempt_proof
    monkeypatch.setattr(phases, "attempt_proof", lambda *given: proofs.append(1) or prove(*given))
    arguments = "verify", tmp_path / "release", "--against", with_weights(source, trained())
    lines = run(*arguments, "--json").stdout.splitlines()
    reports = {Path(json.loads(line)["file"]).name: line for line in lines}
    assert len(proofs) == 1
    assert {name for name, line in reports.items() if json.loads(line)["safe"]} == {"a.gguf", "b.gguf"}
    assert {name for name, line in reports.items() if "R004" in line} == {"dead.gguf"}
    text = " ".join(run(*arguments).stdout.split())
    assert "3 of 5 files fail" in text and text.count("misplaced-rows The model takes") == 1
    assert run(*arguments, "--rows", "none").exit_code == 0


@pytest.mark.parametrize("adds_tokens", [False, True])
def test_a_fine_tune_is_not_undone(model, source, vocab, tmp_path, adds_tokens):
    template = vocab.chat_templates["default"]
    if adds_tokens:  # and the base comes without weights
        tuned = vocab.add_tokens(["<|turn|>"], special=True)
        tuned = tuned.replace(chat_template=template.replace("<|im_start|>", "<|turn|>"))
        path = model(np.vstack([trained(), trained(seed=1)[:1]]), vocab=tuned)
    else:
        path = model(trained() + trained(seed=1) / 10, vocab=vocab.replace(chat_template=f"Be kind. {template}"))
        with_weights(source, trained())
    text = " ".join(run("verify", path, "--against", source).stdout.split())
    assert "base of a fine-tune" in text and f"ggufvocab fix {path}" not in text
    with pytest.raises(VocabError, match="base of a fine-tune"):
        ggufvocab.fix(path, tmp_path / "out.gguf", source=source)
    assert tried(path, source, unsafe=True).changes


def test_a_source_that_a_file_only_claims_is_judged_by_its_rows(model, source, vocab):
    with_weights(source, trained())
    kind = vocab.replace(chat_template="Be kind. " + vocab.chat_templates["default"])
    claim = origin.Origin(References(source), "The file names it.", is_named=True)
    for rows, evidence in (trained(), "rows"), (trained() + trained(seed=1) / 10, None):
        file = ggufvocab.read(model(rows, vocab=kind))
        assert origin._evidence(Session(), file, vocab, str(source)) == evidence
        report = verify_with(Session(), file, claim, Options(allow=Allow(["A003"]))).report
        # With the source's own rows another template is a fault. With tuned rows it may be the fine-tune's.
        assert (report.safe, report.undecided) == (False, evidence is None)


def test_markers_move_only_to_where_the_source_has_their_rows(model, source, vocab):
    working = model(swapped(), vocab=relabelled(vocab))
    mislabelled = model(trained(), "mislabelled.gguf", vocab=relabelled(vocab))
    with pytest.raises(VocabError, match="add --unsafe"):
        tried(mislabelled, source)
    with_weights(source, trained())
    assert tried(mislabelled, source).ok
    with pytest.raises(VocabError, match="add --unsafe"):
        tried(working, source)
    assert tried(working, source, unsafe=True).changes


def test_words_move_only_to_rows_that_fit_their_spelling(model, source, vocab):
    tokens = list(vocab.tokens)
    shifted = vocab.replace(tokens=[*tokens[:800], *tokens[801:], tokens[800]])
    assert tried(model(trained(), vocab=shifted), source).ok
    working = model(changed(slice(800, None), np.roll(trained()[800:], -1, 0)), vocab=shifted)
    with pytest.raises(VocabError, match="add --unsafe"):
        tried(working, source)


def test_an_edit_that_moves_a_token_needs_unsafe(model):
    swap = "--set-text", START, "<|im_end|>", "--set-text", END, "<|im_start|>", "--set", f"eos={START}", "--dry-run"
    refused = run("edit", model(trained()), *swap)
    assert refused.exit_code == 2 and "--unsafe" in refused.stderr
    assert run("edit", model(trained()), *swap, "--unsafe").exit_code == 0
    assert run("edit", FIXTURES / "bpe.gguf", *swap).exit_code == 0


def test_undertrained_tokens_come_first(model, vocab):
    def ranked(path, *options):
        lines = run("tokens", path, "--undertrained", "--json", *options).stdout.splitlines()
        return [(token["rank"], token["id"]) for token in map(json.loads, lines)]

    untied = model(changed([700, 300], trained()[:2] * [[0.01], [0.02]]), output=trained())
    assert ranked(untied)[:2] == [(1, 700), (2, 300)]
    assert ranked(untied, "--id", "300") == [(2, 300)]
    unseen = [vocab.id_of(chr(byte)) for byte in (0xC0, 0xC1, *range(0xF5, 0x100))]
    assert {token for _, token in ranked(model(changed([*unseen, 700], trained()[5] + 1)))[:14]} == {*unseen, 700}
    assert run("tokens", FIXTURES / "bpe.gguf", "--undertrained").exit_code == 2


def test_real_rows_from_the_hub(model):
    """SmolLM2's first 4,096 tokens, whose rows are read by ranges. It was never trained on its <issue_start>, id 8."""
    name, session = hub("HuggingFaceTB/SmolLM2-135M-Instruct"), Session(rows="all")
    whole = ggufvocab.read(f"hf://{name}/tokenizer.json")
    head = whole.replace(tokens=list(whole.tokens)[:4096], types=whole.types[:4096], merges=list(whole.merges)[:3000])
    like = Matrix("token_embd.weight", "", "", "", 0, len(whole), 576, "F16", 0)
    rows = session.rows.rows(session.weights(name).counterpart(like), range(4096)) * 2  # its norm's weight is about 2

    def judged(rows):
        file = ggufvocab.read(model(rows, vocab=head, kind="Q8_0"))
        return [found.label for found in judge_rows(session, file, head, name, [])[0]]

    assert judged(rows) == []
    assert judged(changed([1, 2], rows[[2, 1]], rows)) == ["misplaced-rows"]
    assert judged(changed(2, rows[8], rows))[:2] == ["R004", "R005"]
    assert "i+1" in ggufvocab.check(model(np.roll(rows, 1, 0), vocab=head), select="R003").findings[0].message


@pytest.mark.skipif(not os.environ.get("GGUFVOCAB_TEST_EXHAUSTIVE"), reason="set GGUFVOCAB_TEST_EXHAUSTIVE to 1")
def test_the_shared_cases_of_real_rows(tmp_path):
    names = {
        "R001": ["row-not-finite"],
        "R002": ["rows-blank"],
        "R003": ["rows-shifted", "rows-foreign"],
        "R004": ["stop-unreachable", "stop-weak", "stop-row-zero", "stop-row-random"],
        "R005": ["marker-untrained"],
        "misplaced-rows": ["row-misplaced"],
        "changed-rows": ["row-differs"],
        "other-checkpoint": ["other-checkpoint"],
    }
    ours = {code: name for name, codes in names.items() for code in codes}
    hub("HuggingFaceTB/SmolLM2-135M")
    subprocess.run([sys.executable, "-B", shared_data() / "cases/lib/make_row_cases.py", tmp_path], check=True)
    (tmp_path / "source").mkdir()
    (tmp_path / "source.safetensors").rename(tmp_path / "source/model.safetensors")
    for name, case in json.loads((tmp_path / "expected.json").read_text()).items():
        file, folder = ggufvocab.read(tmp_path / name), tmp_path / "source" if case["against"] else tmp_path
        diagnostics, sentences = judge_rows(Session(rows="all"), file, file, str(folder), [])
        assert {found.label for found in diagnostics} == {ours[code] for code in case["codes"] if code in ours}, name
        assert ("stop-unknown" in case["codes"]) == any("too coarse" in sentence for sentence in sentences), name
