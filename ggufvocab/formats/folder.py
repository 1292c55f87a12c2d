"""The files of a Hugging Face folder, which transformers reads only as UTF-8 with no BOM."""

import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ggufvocab.container.guard import note_inputs
from ggufvocab.errors import GGUFVocabWarning
from ggufvocab.escape import printable
from ggufvocab.formats.files import json_content, optional_object, read_bytes
from ggufvocab.formats.text import read_text

_TEXT_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tekken.json"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja"),
)
_OTHER_FILES = ("*.model", "*.spm", "*.tiktoken", "*.codes")


@contextmanager
def in_plain_utf8(folder: Path) -> Iterator[Path]:
    """The folder, or a copy of its tokenizer if a file has a BOM or is UTF-16. A failure inside names its file."""
    texts, others = _files(folder, _TEXT_FILES), _files(folder, _OTHER_FILES)
    note_inputs(*texts, *others, *folder.glob("*.json"))
    marked = [path for path in texts if json.detect_encoding(read_bytes(path, limit=4)) != "utf-8"]
    try:
        if not marked:
            yield folder
            return
        with tempfile.TemporaryDirectory() as temporary:
            for path in (*texts, *others):
                copy = Path(temporary, path.relative_to(folder))
                copy.parent.mkdir(exist_ok=True)
                if path in marked:
                    copy.write_bytes(json_content(path).encode() if path.suffix == ".json" else read_text(path))
                else:
                    shutil.copyfile(path, copy)
            yield Path(temporary)
    except Exception:
        for path in texts:  # transformers does not say which file it could not read
            optional_object(path) if path.suffix == ".json" else read_text(path)
        raise
    for path in marked:
        message = f"{printable(str(path))} has a BOM or is UTF-16, which transformers itself refuses or misreads."
        warnings.warn(f"{message} It was read correctly here; save it as UTF-8 with no BOM.", GGUFVocabWarning, 2)


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]
