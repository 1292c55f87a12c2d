"""Records what tokenizers 1.0.1 saves and answers for our fixtures, for tests/formats/test_version_2.py.

Run it from the repository's root: python scripts/record_tokenizers_1.py ENVIRONMENT
ENVIRONMENT is a virtual environment with tokenizers 1.0.1, as .ci/install-references makes it.
"""

import json
import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

import ggufvocab

ROOT = Path(__file__).parent.parent
TEXTS = [
    *("Hello World", "it's 2026, isn't it?", "", " ", "  two  spaces ", "tab\tand\n\nlines\r\n", "▁marked ▁ text▁"),
    *("café naïve É", "日本語の本", "привет мир", "x = y + 10", "👨‍👩‍👧", "a\x85b\u3000c\xa0d"),
    *("<s>one</s> two<unk>", "[CLS] a [MASK]b[SEP]", "<|im_start|>user\nhi<|im_end|>"),
]


def version_1_file(name: str) -> str:
    """The fixture's own tokenizer.json, or else the one that its GGUF converts to."""
    if (path := ROOT / "tests/fixtures" / name / "tokenizer.json").is_file():
        return path.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        ggufvocab.convert(ROOT / f"tests/fixtures/{name}.gguf", path := Path(folder, "tokenizer.json"))
        return path.read_text(encoding="utf-8")


def main() -> None:
    command = [Path(sys.argv[1], "bin/python"), ROOT / "scripts/ask_tokenizers_1.py"]
    recorded = {}
    for name in "bpe", "spm", "unigram", "wordpiece":
        question = {"file": version_1_file(name), "texts": TEXTS, "rows": [list(range(600))]}
        answers = json.loads(subprocess.check_output(command, input=json.dumps(question), text=True))
        recorded[name] = {"texts": TEXTS, **answers}
    (ROOT / "tests/stored/tokenizers-1-answers.json.xz").write_bytes(lzma.compress(json.dumps(recorded).encode()))


if __name__ == "__main__":
    main()
