import codecs
import re
import tracemalloc

import pytest

from ggufvocab.errors import InputError, SourceError
from ggufvocab.formats.files import read_lines, read_text

TEXT = "naïve 😀\n\n 上\u2028\x0c\x85 \ufeffx\n"
LINES = [line.encode() for line in TEXT.split("\n")[:-1]]
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture(params=[1, 3, 1 << 16])
def saved(request, tmp_path, monkeypatch):
    """Saves bytes, to be read in chunks that cut characters, marks and line endings at every place."""
    monkeypatch.setattr("ggufvocab.formats.files._CHUNK_BYTES", request.param)

    def save(data):
        (tmp_path / "text.txt").write_bytes(data)
        return tmp_path / "text.txt"

    return save


@pytest.mark.parametrize("encoding", MARKED)
def test_a_bom_names_the_encoding(saved, encoding):
    assert read_text(saved(("\ufeff" + TEXT).encode(encoding))) == TEXT.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", [TEXT, TEXT[:-1]], ids=["last-newline", "none"])
def test_lines_are_the_same_however_they_end(saved, encoding, ending, text):
    assert list(read_lines(saved(text.replace("\n", ending).encode(encoding)))) == LINES


@pytest.mark.parametrize(("data", "lines"), [(b"", []), (b"\n", [b""]), (codecs.BOM_UTF8, []), (b"a\r", [b"a"])])
def test_short_files(saved, data, lines):
    assert list(read_lines(saved(data))) == lines


def test_a_whole_text_keeps_its_line_endings(saved):
    assert read_text(saved(b"a\r\nb\n")) == b"a\r\nb\n"


def test_raw_changes_nothing(saved):
    path = saved(b"\xef\xbb\xbfa\xff\r\n\0b")
    assert read_text(path, raw=True) == path.read_bytes()
    assert list(read_lines(path, raw=True)) == [b"\xef\xbb\xbfa\xff\r", b"\0b"]


def test_another_encoding_is_refused_with_its_line_until_it_is_named(saved):
    path = saved("one\ntwo\ncafé au lait\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"not UTF-8 text: line 3 has the byte 0xe9.\n.*--encoding"):
        read_text(path, encoding=None)
    assert list(read_lines(path, encoding="cp1252"))[2] == "café au lait".encode()


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_a_bad_line_has_its_number_however_lines_end(saved, ending):
    with pytest.raises(InputError, match="line 3 has the byte 0xe9"):
        list(read_lines(saved(ending.join([b"one", b"two", b"\xe9 ", b""]))))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_bom_is_not_misread(saved, encoding):
    path = saved("plain".encode(encoding))
    with pytest.raises(InputError, match=f"--encoding {encoding}"):
        read_text(path, encoding=None)
    assert read_text(path, encoding=encoding) == b"plain"


@pytest.mark.parametrize("offered", [{}, {"encoding": None}, {"encoding": None, "raw": False}])
def test_only_options_that_the_caller_has_are_advised(saved, offered):
    with pytest.raises(InputError, match="Save it as UTF-8") as caught:
        read_text(saved(b"caf\xe9 "), **offered)
    assert re.findall(r"--(\w+)", str(caught.value)) == list(offered)


def test_a_character_cut_by_the_end(saved):
    with pytest.raises(InputError, match="line 1 has the byte 0xc3"):
        read_text(saved(b"caf\xc3"))


@pytest.mark.parametrize("encoding", ["nonsense", "zip", "utf-16", "utf-7"])
def test_an_encoding_that_cannot_serve(saved, encoding):
    with pytest.raises(InputError):
        read_text(saved(b"+2AA-"), encoding=encoding)


def test_no_such_file(tmp_path):
    with pytest.raises(SourceError, match="does not exist"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="folder"):
        read_text(tmp_path)


def test_lines_stream_with_progress(tmp_path):
    path, calls = tmp_path / "corpus.txt", []
    path.write_bytes((b"x" * 999 + b"\n") * 20_000)
    tracemalloc.start()
    count = sum(1 for _ in read_lines(path, progress=lambda *call: calls.append(call)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, calls[-1]) == (20_000, (20_000_000, 20_000_000))
    assert peak < 1 << 20
