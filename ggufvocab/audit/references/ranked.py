"""mistral-common and tiktoken as references."""

from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

from ggufvocab.audit.compare.arrays import Table, copy_tokens
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.references.libraries import refusal
from ggufvocab.dialects import load
from ggufvocab.errors import ReferenceFailedError
from ggufvocab.escape import printable
from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.formats.rank_file import from_rank_file, read_ranks, unnamed_ids
from ggufvocab.formats.ranks import Ranks, merges_agree
from ggufvocab.formats.tekken import from_tekken
from ggufvocab.spelling import from_letters
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab


class TekkenReference(Reference):
    dialect = "hf"
    library = "mistral-common"
    parse_special = False  # mistral-common never takes a special token from text
    skips = True

    def __init__(self, path: Path) -> None:
        self.source = printable(str(path))
        module = _library("mistral_common.tokens.tokenizers.tekken", "mistral-common", "tekken", self.source)
        self.name = f"mistral-common {version('mistral-common')}"
        self._as_loaded = from_tekken(path).replace(clean_spaces=None)
        try:
            self._tokenizer = module.Tekkenizer.from_file(path)
        except Exception as error:  # it checks with assert
            raise refusal(self, error) from None
        self._policies = module.SpecialTokenPolicy

    def follow(self, file: Vocab) -> None:
        self.vocab = _with_merges_of(file, self._as_loaded)

    def _encode(self, text: str) -> Iterable[int]:
        ids: list[int] = self._tokenizer.encode(text, bos=True, eos=False)
        return ids

    def _decode(self, ids: Ids) -> bytes:
        return as_bytes(self._tokenizer.decode(list(ids), special_token_policy=self._policies.KEEP))

    def _decode_skipping(self, ids: Ids) -> bytes:
        return as_bytes(self._tokenizer.decode(list(ids), special_token_policy=self._policies.IGNORE))


class TiktokenReference(Reference):
    """The ranks, run with the file's own pattern and special tokens, of which a rank file says nothing."""

    dialect = "hf"
    library = "tiktoken"
    add_special = False

    def __init__(self, path: Path) -> None:
        self.source = printable(str(path))
        self._module = _library("tiktoken", "tiktoken", "tiktoken", self.source)
        self.name = f"tiktoken {version('tiktoken')}"
        self._ranks = read_ranks(path)
        self._as_loaded = from_rank_file(path, self._ranks)

    def follow(self, file: Vocab) -> None:
        self.vocab = _completed_by(file, _with_merges_of(file, self._as_loaded), self._ranks)
        self._failures.clear()  # they were those of another pattern
        ranked = set(self._ranks.values())
        specials = {one.text.decode(errors="replace"): one.id for one in load(self.vocab, "hf").specials}
        self._specials = {text: token for text, token in specials.items() if token not in ranked}
        self._patterns = PRETOKENIZERS[self.vocab.pre or "default"].published
        try:
            # tiktoken takes one pattern. Where there are several, it is given words that they have split already.
            pattern = self._patterns[0] if len(self._patterns) == 1 else r"[\s\S]+"
            self._encoding = self._module.Encoding(
                self.source, pat_str=pattern, mergeable_ranks=self._ranks, special_tokens=self._specials
            )
        except ValueError as error:
            raise refusal(self, error) from None

    def _encode(self, text: str) -> Iterable[int]:
        if len(self._patterns) == 1:
            return list(self._encoding.encode(text, allowed_special="all"))
        return [token for word in self._words(text) for token in self._encoding.encode(word, allowed_special="all")]

    def _words(self, text: str) -> Iterable[str]:
        import regex

        specials = "|".join(map(regex.escape, sorted(self._specials, key=len, reverse=True))) or "(?!)"
        words = [text]
        for pattern in (specials, *self._patterns):
            split = regex.compile(f"({pattern})")
            cut = ([word] if word in self._specials else _pieces(split, word) for word in words)
            words = [piece for pieces in cut for piece in pieces if piece]
        return words

    def _decode(self, ids: Ids) -> bytes:
        return as_bytes(self._encoding.decode(list(ids)))


def _pieces(pattern: Any, word: str) -> list[str]:
    cuts = [0, *(end for found in pattern.finditer(word) for end in found.span()), len(word)]
    return [word[start:end] for start, end in pairwise(cuts)]


def _library(module: str, package: str, extra: str, source: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ReferenceFailedError(
            f"Running {source} needs {package}.\nRun `pip install {package}`, which is the extra ggufvocab[{extra}]."
        ) from None


def _with_merges_of(file: Vocab, vocab: Vocab) -> Vocab:
    """Converters derive different lists of merges from the same ranks. Any that acts as the ranks do is right."""
    if file.merges is None or file.merges == vocab.merges:
        return vocab
    normal = (token for token, kind in enumerate(Table(vocab).types.tolist()) if kind == TokenType.NORMAL)
    ranks = {from_letters(vocab.tokens[token]) or b"": token for token in normal}
    return vocab.replace(merges=file.merges) if merges_agree(file.merges, ranks) else vocab


def _completed_by(file: Vocab, vocab: Vocab, ranks: Ranks) -> Vocab:
    """Where neither the ranks nor a config name a token, the file's special token stands, and so do its settings."""
    table, unnamed = Table(file), unnamed_ids(vocab)
    known = {*ranks.values(), *vocab.token_options} - {*unnamed}
    special = (token for token, kind in enumerate(table.types.tolist()) if kind != TokenType.NORMAL)
    if borrowed := tuple(token for token in special if token not in known and table.text(token) is not None):
        vocab = copy_tokens(vocab, source=table, ids=borrowed)
    pre = file.pre if file.pre in PRETOKENIZERS and PRETOKENIZERS[file.pre].byte_level else None
    # A config that gives only ids does not say which of its stop tokens is the EOS.
    roles = {role: None for role, token in vocab.special_ids.items() if token in unnamed and role == "eos"}
    options = {token: one for token, one in vocab.token_options.items() if token in known}
    return vocab.replace(pre=pre, special_ids=roles, clean_spaces=None, token_options=options)
