"""The reader on sound files, and on each kind of damage."""

import bz2
import gzip
import io
import lzma
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import gguf
import pytest
from gguf_samples import SCALARS, write_model, write_sparse_model
from platforms import linux_only, posix_only
from support import FIXTURES, run

from ggufvocab import read
from ggufvocab.base import limits
from ggufvocab.container.header import header_bytes
from ggufvocab.errors import DamagedFileError, LimitError, SourceError, TruncatedFileError, VocabError, WrongFormatError
from ggufvocab.fields import Field, ValueType

GOOD = (FIXTURES / "spm.gguf").read_bytes()


def refusal(tmp_path, data, kind):
    """The cause given for a file of `data`, which must come with the file's name and a next step."""
    path = tmp_path / "model.gguf"
    path.write_bytes(data)
    with pytest.raises(kind) as caught:
        read(path)
    cause, step = str(caught.value).split("\n")
    assert str(path) in cause
    assert step.endswith(".")
    return cause


def text(data):
    return struct.pack("<Q", len(data)) + data


def header(*keys, tensors=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, len(keys)) + b"".join(keys)


def array(key, item_type, count):
    return text(key) + struct.pack("<IIQ", ValueType.ARRAY, item_type, count)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("alignment", [None, 256])
def test_reads_what_the_gguf_package_wrote(tmp_path, big_endian, alignment):
    (path,) = write_model(tmp_path / "model.gguf", big_endian=big_endian, alignment=alignment)
    vocab, theirs = read(path), gguf.GGUFReader(path)
    for kind, value in SCALARS.items():
        assert (vocab.fields[f"sample.{kind}"].type_name, vocab.metadata[f"sample.{kind}"]) == (kind, value)
    assert [item.value.tolist() for item in vocab.metadata["sample.nested"]] == [[1, 2], [3]]
    assert [token.decode() for token in vocab.tokens] == theirs.fields["tokenizer.ggml.tokens"].contents()
    assert vocab.scores.tolist() == theirs.fields["tokenizer.ggml.scores"].contents()
    start = vocab.shards[0].data_offset
    assert [(one.name, list(one.shape), one.type, start + one.offset) for one in vocab.tensors.values()] == [
        (one.name, one.shape.tolist(), one.tensor_type, one.data_offset) for one in theirs.tensors
    ]


def test_a_file_that_cannot_be_mapped_is_read(monkeypatch):
    expected = read(FIXTURES / "spm.gguf").fields

    def refuse(*_, **__):
        raise OSError(19, "No such device")

    monkeypatch.setattr("mmap.mmap", refuse)
    assert read(FIXTURES / "spm.gguf").fields == expected


def test_empty_file(tmp_path):
    assert "is empty" in refusal(tmp_path, b"", TruncatedFileError)


def test_cut_anywhere_in_the_header(tmp_path):
    (path,) = write_model(tmp_path / "whole.gguf")
    data, end = path.read_bytes(), read(path).shards[0].header_size
    for size in [*range(1, 700), *range(700, end - 200, 97), *range(end - 200, end)]:
        assert f"ends at byte {size:,}" in refusal(tmp_path, data[:size], TruncatedFileError)


def test_cut_in_the_tokens_names_the_token(tmp_path):
    cause = refusal(tmp_path, GOOD[: GOOD.index(b"<0x00>") + 2], TruncatedFileError)
    assert "tokenizer.ggml.tokens (token 4 of 600)" in cause


def test_cut_in_the_tensors_still_reads(tmp_path):
    (path,) = write_model(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes()[:-1000])
    assert len(read(path)) == 600


def test_zero_tail(tmp_path):
    assert "zeros" in refusal(tmp_path, GOOD[:3000].ljust(len(GOOD), b"\0"), DamagedFileError)


@pytest.mark.parametrize("version", [0, 1, 4])
def test_other_version(tmp_path, version):
    data = GOOD[:4] + struct.pack("<I", version) + GOOD[8:]
    assert f"version {version}" in refusal(tmp_path, data, WrongFormatError)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, GOOD)
    return buffer.getvalue()


OTHER_FORMATS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "web page": b"\n<!DOCTYPE html>\n<html>401</html>",
    "safetensors": struct.pack("<Q", 8) + b"{}      ",
    "zip": zipped("model.gguf"),
    "PyTorch": zipped("archive/data.pkl"),
    "gzip": gzip.compress(GOOD, mtime=0),
    "bzip2": bz2.compress(GOOD),
    "xz": lzma.compress(GOOD),
    "tar": tarfile.TarInfo("model.gguf").tobuf() + GOOD,
    "model in the old GGML": struct.pack("<II", 0x67676A74, 3) + bytes(64),
    "LoRA adapter in the old": struct.pack("<II", 0x67676C61, 1) + bytes(64),
    "SentencePiece": (FIXTURES / "spm.model").read_bytes(),
    "JSON": (FIXTURES / "bpe/tokenizer.json").read_bytes(),
    "zeros": bytes(4096),
    'starts with "\\x1b[2Jplain': b"\x1b[2Jplain text",
}


@pytest.mark.parametrize("kind", OTHER_FORMATS)
def test_other_format_is_named(tmp_path, kind):
    assert kind in refusal(tmp_path, OTHER_FORMATS[kind], WrongFormatError)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("projector", {"general.architecture": "clip"}),
        ("LoRA adapter", {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}),
        ("control vector", {"general.architecture": "controlvector"}),
        ("flux", {"general.architecture": "flux"}),
        ("no tokenizer", {}),
    ],
)
def test_no_tokenizer(tmp_path, kind, keys):
    data = header_bytes({key: Field(ValueType.STRING, value) for key, value in keys.items()})
    assert kind in refusal(tmp_path, data, VocabError)


@pytest.mark.parametrize("changes", [{"tokens": None}, {"model": None}, {"scores": [1.0]}, {"tokens": [b"\xff", b""]}])
def test_a_broken_vocabulary_still_reads(tmp_path, changes):
    broken = read(FIXTURES / "spm.gguf").replace(**changes)
    (tmp_path / "broken.gguf").write_bytes(header_bytes(broken.fields))
    assert read(tmp_path / "broken.gguf").fields == broken.fields


@pytest.mark.parametrize(
    ("cause", "data"),
    [
        ("appears twice", header(*[text(b"a") + struct.pack("<IB", 0, 1)] * 2)),
        ("13 is not a value type", header(text(b"a") + struct.pack("<I", 13))),
        ("not a positive integer", header(text(b"general.alignment") + struct.pack("<II", 4, 0))),
        ("5 dimensions", header(tensors=1) + text(b"t") + struct.pack("<I", 5)),
    ],
)
def test_malformed_header(tmp_path, cause, data):
    assert cause in refusal(tmp_path, data, DamagedFileError)


def test_folder_points_to_the_model_in_it():
    with pytest.raises(WrongFormatError, match=r"is a folder.*\n.*bpe\.gguf"):
        read(FIXTURES)
    assert read(FIXTURES / "bpe").tokens == read(FIXTURES / "bpe.gguf").tokens


def test_missing_file_points_to_a_near_name():
    with pytest.raises(SourceError, match=r"does not exist.\nDid you mean .*unigram\.gguf"):
        read(FIXTURES / "unigrm.gguf")


def test_no_permission(monkeypatch):
    def deny(*_, **__):  # a mode would not stop root, as which tests may run
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "open", deny)
    with pytest.raises(SourceError, match="permission denied"):
        read(FIXTURES / "spm.gguf")


@posix_only
def test_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SourceError, match="pipe"):
        read(tmp_path / "pipe")


@pytest.mark.parametrize("location", ["", "a\0b", "x" * 5000, "s3://bucket/model.gguf", "http://", "http://["])
def test_odd_location(location):
    with pytest.raises((SourceError, WrongFormatError), match="\n"):
        read(location)


NESTED = struct.pack("<IQ", ValueType.ARRAY, 1)
TOKENS = b"tokenizer.ggml.tokens"
PAST_LIMITS = {
    "keys": b"GGUF" + struct.pack("<IQQ", 3, 0, limits.MAX_KEYS + 1),
    "tensors": header(tensors=limits.MAX_TENSORS + 1),
    "key-length": header(struct.pack("<Q", limits.MAX_KEY_BYTES + 1)),
    "string-length": header(text(b"a") + struct.pack("<IQ", ValueType.STRING, 2**64 - 1)),
    "header-bytes": header(text(b"a") + struct.pack("<IQ", ValueType.STRING, limits.MAX_HEADER_BYTES)),
    "strings": header(array(TOKENS, ValueType.STRING, limits.MAX_ARRAY_ITEMS + 1)),
    "numbers": header(array(b"a", ValueType.FLOAT64, 2**61)),
    "nesting": header(array(b"a", ValueType.ARRAY, 1) + NESTED * 10_000),
    "nested-arrays": header(array(b"a", ValueType.ARRAY, limits.MAX_NESTED_ARRAYS + 1)),
    "token-length": header(array(TOKENS, ValueType.STRING, 1) + text(b"a" * (limits.MAX_TOKEN_BYTES + 1))),
    "token-of-a-gigabyte": header(array(TOKENS, ValueType.STRING, 1) + struct.pack("<Q", 10**9)),
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_past_a_limit(tmp_path, limit):
    assert "the limit is" in refusal(tmp_path, PAST_LIMITS[limit], LimitError)


CAPPED = """
import resource, sys
from ggufvocab import read
from ggufvocab.errors import LimitError
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (100 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
print(len(read(sys.argv[1])))
for path in sys.argv[2:]:
    try:
        read(path)
    except LimitError:
        print("refused")
"""


@linux_only
def test_limits_hold_in_40_gb_files_under_a_cap_on_memory_and_time(tmp_path):
    for name, data in PAST_LIMITS.items():
        (tmp_path / name).write_bytes(data)
        os.truncate(tmp_path / name, 40 << 30)
    paths = [write_sparse_model(tmp_path / "large.gguf", 40 << 30), *(tmp_path / name for name in PAST_LIMITS)]
    done = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert done.stdout.split() == ["600", *["refused"] * len(PAST_LIMITS)], done.stderr


SHARED_DAMAGE = {
    "empty": "is empty",
    "cut-header": "ends at byte 12",
    "cut-tokens": "ends at byte 200,000, inside tokenizer.ggml.tokens",
    "zero-tail": "zeros",
    "v1": "version 1",
    "v4": "version 4",
    "lfs-pointer": "Git LFS",
    "html": "web page",
    "safetensors": "safetensors file",
    "projector": "multimodal projector",
}


@pytest.mark.parametrize("name", SHARED_DAMAGE)
def test_shared_damaged_file_exits_2(faults, name):
    result = run("tokens", faults / f"damaged-{name}.gguf")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"damaged-{name}.gguf" in result.stderr
    assert SHARED_DAMAGE[name] in result.stderr


def test_every_other_shared_fault_reads(faults):
    readable = [path for path in faults.glob("*.gguf") if path.stem.removeprefix("damaged-") not in SHARED_DAMAGE]
    assert faults / "damaged-cut-tensors.gguf" in readable
    assert all(len(read(path)) > 30_000 for path in readable)
