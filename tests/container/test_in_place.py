"""--in-place: whenever it is stopped, the old file or the new one is there after the next read."""

import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import warnings

import pytest
from gguf_samples import tensors_of, write_model, write_sparse_model
from support import FIXTURES, run

import ggufvocab
from ggufvocab.container.journal import journal_of
from ggufvocab.container.writer import write_in_place
from ggufvocab.errors import DamagedFileError, GGUFVocabWarning, OutputError, SourceError

WRITING = {"open", "write", "writelines", "flush", "fsync", "link", "replace", "unlink", "close", "chmod", "chown"}
EDITS = {
    "header alone": lambda vocab: vocab.replace(scores=vocab.scores - 1, special_ids={"eos": 1}),
    "whole file": lambda vocab: vocab.replace(chat_template="{{ messages }}" * 9),
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "models").mkdir()
    return write_model(tmp_path / "models/model.gguf")[0]


def stopped_at(number, how, vocab):
    """Writes in a child, which is killed, or whose disk fills, at its `number`th write. Returns the exit status."""

    def child():
        calls, write = itertools.count(), os.write

        def write_a_part(descriptor, data):
            return write(descriptor, data[:700])

        def no_space(*_):
            raise OSError(errno.ENOSPC, "No space left on device")

        def watch(frame, event, function):
            if event == "c_call" and function.__name__ in WRITING and next(calls) == number:
                if how == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                if how == "disk stays full":
                    os.write = no_space
                no_space()

        os.write = write_a_part
        sys.setprofile(watch)
        try:
            write_in_place(vocab)
        except (ggufvocab.GGUFVocabError, OSError):
            os._exit(2)
        os._exit(0 if next(calls) <= number else 3)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode


def tear(model):
    """Leaves the file half written, with its journal."""
    old = model.read_bytes()
    for number in itertools.count():
        assert stopped_at(number, "kill", EDITS["header alone"](ggufvocab.read(model))) != 0
        if model.read_bytes() != old:
            return


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("how", ["kill", "one write fails", "disk stays full"])
@pytest.mark.parametrize("edit", EDITS)
def test_stopped_at_each_write(model, tmp_path, edit, how):
    old = model.read_bytes()
    new = ggufvocab.write(EDITS[edit](ggufvocab.read(model)), tmp_path / "expected.gguf")[0].read_bytes()
    torn = 0
    for number in itertools.count():
        model.write_bytes(old)
        status = stopped_at(number, how, EDITS[edit](ggufvocab.read(model)))
        assert status in ((0, -signal.SIGKILL) if how == "kill" else (0, 2, 3))
        is_torn = model.read_bytes() not in (old, new)
        torn += is_torn
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            ggufvocab.read(model)
        assert model.read_bytes() in ([new] if status in (0, 3) else [old] if is_torn else [old, new])
        assert not is_torn or "cut short" in str(said[0].message)
        assert not journal_of(model).exists()
        if status == 0:
            break
    assert number > 8
    assert (torn > 2) == (edit == "header alone" and how != "one write fails")


def test_a_header_that_fits_is_written_where_it_lies(tmp_path):
    path = write_sparse_model(tmp_path / "large.gguf", 40 << 30)
    before = path.stat()
    result = run("edit", path, "--in-place", "--set-type", "</s>", "user-defined")
    assert result.exit_code == 0 and "1 change" in result.stdout
    assert ggufvocab.read(path).types[2] == ggufvocab.TokenType.USER_DEFINED
    assert (path.stat().st_ino, path.stat().st_size) == (before.st_ino, before.st_size)
    assert path.stat().st_blocks < 1000 and [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize("edit", EDITS)
def test_links_and_the_mode_are_kept(model, edit):
    link, backup, old = model.with_name("link.gguf"), model.with_name("backup.gguf"), model.read_bytes()
    link.symlink_to(model)
    backup.hardlink_to(model)
    model.chmod(0o640)
    write_in_place(vocab := EDITS[edit](ggufvocab.read(link)))
    assert ggufvocab.read(model).fields == vocab.fields
    assert (link.is_symlink(), model.stat().st_mode & 0o777, backup.read_bytes()) == (True, 0o640, old)


def test_only_the_first_shard_is_touched(tmp_path):
    shards = write_model(tmp_path / "model.gguf", tensors_per_shard=1)
    tensors, stamps = tensors_of(shards), [path.stat().st_mtime_ns for path in shards[1:]]
    assert ggufvocab.edit(shards[2], set={"name": "a" * 99}, in_place=True).written == (str(shards[0]),)
    assert ggufvocab.read(shards[1]).get("name") == "a" * 99
    assert (tensors_of(shards), [path.stat().st_mtime_ns for path in shards[1:]]) == (tensors, stamps)


def test_fix_repairs_once_and_then_writes_nothing(model):
    ggufvocab.edit(model, set_type={"<0x41>": "normal"}, allow=["T", "A"], in_place=True)
    assert "Wrote" in run("fix", model, "--in-place").stdout
    assert ggufvocab.read(model).types[3 + 0x41] == ggufvocab.TokenType.BYTE
    stamp = model.stat().st_mtime_ns
    assert "nothing was written" in run("fix", model, "--in-place").stdout
    assert model.stat().st_mtime_ns == stamp


@pytest.mark.parametrize("edit", EDITS)
def test_another_writers_change_is_not_overwritten(model, edit):
    vocab = ggufvocab.read(model)
    ggufvocab.edit(model, set={"name": "other"}, in_place=True)
    with pytest.raises(SourceError, match="has changed"):
        write_in_place(EDITS[edit](vocab))


@pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:.*cut short")
def test_the_stored_journal_mends_the_stored_file(tmp_path):
    """The file was a vocabulary of "a" and "b" whose scores were being changed when the process was killed."""
    for name in ("torn.gguf", "torn.gguf.journal"):
        shutil.copy(FIXTURES.parent / "stored" / name, tmp_path)
    with pytest.warns(GGUFVocabWarning, match="cut short"):
        vocab = ggufvocab.read(tmp_path / "torn.gguf")
    assert (list(vocab.tokens), vocab.scores.tolist()) == ([b"a", b"b"], [-1, -2])
    assert not journal_of(tmp_path / "torn.gguf").exists()


def test_a_journal_is_not_applied_to_another_file(model):
    tear(model)
    write_model(model, big_endian=True)
    replaced = model.read_bytes()
    with pytest.raises(DamagedFileError, match="delete the journal"):
        ggufvocab.read(model)
    assert model.read_bytes() == replaced


@pytest.mark.filterwarnings("ignore:.*use of fork", "ignore:.*cut short")
def test_a_reader_waits_for_a_writer_that_is_alive(model):
    import fcntl

    tear(model)
    reader = threading.Thread(target=ggufvocab.read, args=[model])
    with model.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        reader.start()
        reader.join(0.3)
        assert reader.is_alive() and journal_of(model).exists()
    reader.join()
    assert not journal_of(model).exists()


def test_what_cannot_be_changed_in_place(model, tmp_path):
    journal_of(model).write_text("my notes")
    with pytest.raises(OutputError, match="in the way"):
        ggufvocab.edit(model, set={"eos": 1}, allow="S", in_place=True)
    assert journal_of(model).read_text() == "my notes"

    (tmp_path / "blobs").mkdir()
    (cached := tmp_path / "snapshot.gguf").symlink_to(model.rename(tmp_path / "blobs" / ("0a" * 32)))
    assert "Hugging Face cache" in run("fix", cached, "--in-place").stderr
    assert "exclude each other" in run("fix", cached, "--in-place", "-o", tmp_path / "out.gguf").stderr
    with pytest.raises(OutputError, match="no GGUF on this machine"):
        ggufvocab.fix(ggufvocab.Vocab(ggufvocab.read(cached).fields), in_place=True)
