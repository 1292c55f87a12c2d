"""The sources' own libraries as references: SentencePiece, AutoTokenizer, tokenizers, mistral-common and tiktoken."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ggufvocab.audit.delta import Table, copy_tokens
from ggufvocab.audit.references.base import Ids, Mode, Reference, SourceReference
from ggufvocab.base.messages import gist, printable
from ggufvocab.base.spelling import from_letters, padding_token
from ggufvocab.dialects import HF, SENTENCEPIECE
from ggufvocab.dialects.hf import as_tokenizers_1
from ggufvocab.engine.ambiguity import ambiguity_warnings, ambiguous_tokens
from ggufvocab.errors import ReferenceFailedError
from ggufvocab.formats.files import json_content, read_bytes
from ggufvocab.formats.hf.auto import card_languages, read_as_trained, require_tokenizers
from ggufvocab.formats.hf.disputes import as_file_reads
from ggufvocab.formats.hf.rows import as_tokenizers_reads
from ggufvocab.formats.hf.to_vocab import read_pipeline
from ggufvocab.formats.hf.version_2 import is_version_2, roles_in
from ggufvocab.formats.reading import read_source
from ggufvocab.formats.sentencepiece import from_sentencepiece
from ggufvocab.formats.tekken import from_tekken
from ggufvocab.formats.tiktoken import Ranks, from_rank_file, merges_agree, read_ranks, unnamed_ids
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import CleanSpaces
from ggufvocab.recipe.model import Unigram
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import as_bytes
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.tokens import PADDING_SCORE, TokenType
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab, with_warnings

# fairseq, and so XLM-R and its kin, puts these before the pieces of a model that starts with the second three.
_FAIRSEQ_START = [b"<s>", b"<pad>", b"</s>", b"<unk>"]
_MODEL_START = [b"<unk>", b"<s>", b"</s>"]


class SentencePieceReference(SourceReference):
    mode = Mode(SENTENCEPIECE, add_special=False, parse_special=False)

    def __init__(self, path: Path) -> None:
        import sentencepiece

        self.name, self.label = f"sentencepiece {sentencepiece.__version__}", printable(str(path))
        self.current = sentencepiece.__version__ not in ("0.2.0", "0.2.1")
        self._model = from_sentencepiece(path)
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=read_bytes(path))
        except (RuntimeError, OSError, ValueError) as error:
            raise refusal(self, error) from None

    def _align(self, file: Vocab) -> None:
        model = self._model
        self._file_ids = list(range(len(model)))
        if file.tokens[:4] == _FAIRSEQ_START and model.tokens[:3] == _MODEL_START and b"<pad>" not in model.tokens:
            self._file_ids = [*map(_FAIRSEQ_START.index, _MODEL_START), *range(4, len(model) + 1)]
        self._model_ids = {token: piece for piece, token in enumerate(self._file_ids)}
        self.vocab = self._in_file_ids(Table(model), Table(file))

    def _in_file_ids(self, model: Table, file: Table) -> Vocab:
        """A model knows nothing of the control tokens added round it, nor what to add to a text: the file's stand."""
        pieces = list(zip(model.tokens, model.types.tolist(), model.scores.tolist(), strict=True))
        rows, added = [], set()
        for token in range(max(len(file.tokens), self._file_ids[-1] + 1)):
            if token in self._model_ids:
                rows.append(pieces[self._model_ids[token]])
            elif file.types[token] in (TokenType.CONTROL, TokenType.UNUSED) and file.tokens[token] not in model.tokens:
                rows.append((file.tokens[token], file.types[token], file.scores[token]))
                added.add(token)
            else:
                rows.append((padding_token(token), TokenType.UNUSED, PADDING_SCORE))
        tokens, types, scores = zip(*rows, strict=True)
        roles = {role: self._file_ids[piece] for role, piece in model.vocab.special_ids.items()}
        # Chat models end on an added token, and padding is a choice made after training.
        roles |= {role: token for role, token in file.vocab.special_ids.items() if token in added and role != "unk"}
        return model.vocab.replace(
            tokens=tokens, types=types, scores=scores, special_ids=roles, add_bos=None, add_eos=None
        )

    def _encode(self, text: str) -> Iterable[int]:
        return [self._file_ids[piece] for piece in self._processor.encode(as_bytes(text))]

    def _decode(self, ids: Ids, *, skip_special: bool) -> bytes:
        return as_bytes(self._processor.decode([self._model_ids[token] for token in ids]))


class _HuggingFace(SourceReference):
    skips = True
    _as_loaded: Vocab

    def _align(self, file: Vocab) -> None:
        self.vocab = as_file_reads(self._as_loaded, file)
        self.mode = Mode(HF, parse_special=not self.vocab.facts.split_special_tokens)
        if self._ambiguous:
            self.vocab = with_warnings(self.vocab, *ambiguity_warnings(self._ambiguous))

    @cached_property
    def _ambiguous(self) -> list[list[Special]]:
        recipe = read_pipeline(self._as_loaded.facts.huggingface_json or "", self.label).recipe
        return ambiguous_tokens(self.adjust_recipe(recipe))

    @cached_property
    def _our_picks(self) -> dict[int, int]:
        """Any of the ambiguous tokens is right, so the verdict must not turn on which the library drew this time."""
        return {special.id: group[-1].id for group in self._ambiguous for special in group}

    def _encode(self, text: str) -> Iterable[int]:
        ids = self._ids(text)
        if self._our_picks:
            ids = [self._our_picks.get(token, token) for token in ids]
        return _with_flags_of(self.vocab, self._as_loaded, ids)

    def _decode(self, ids: Ids, *, skip_special: bool) -> bytes:
        return as_bytes(self._text(list(ids), skip_special=skip_special))

    def _ids(self, text: str) -> list[int]:
        raise NotImplementedError

    def _text(self, ids: list[int], *, skip_special: bool) -> str:
        raise NotImplementedError


class AutoReference(_HuggingFace):
    def __init__(self, source: str) -> None:
        self._tokenizer, vocab = read_as_trained(source)
        self.languages = card_languages(source)
        self.name, self.label = f"transformers {version('transformers')}", printable(source)
        self._as_loaded = vocab.replace(clean_spaces=bool(vocab.get("clean_spaces")))

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, verbose=False)
        return ids

    def _text(self, ids: list[int], *, skip_special: bool) -> str:
        # Unlike transformers 5, which the dialect follows, 4 would clean a BPE's spaces too.
        cleans = self._as_loaded.get("clean_spaces")
        return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special, clean_up_tokenization_spaces=cleans))


class JsonReference(_HuggingFace):
    """The tokenizers library that is installed. Before 1.0 it cannot read version 2.0, and the hf dialect stands in."""

    def __init__(self, path: Path) -> None:
        self.label, content = printable(str(path)), json_content(path)
        has_release_1 = _has_tokenizers_1()
        self._is_release_1 = has_release_1 or is_version_2(content)
        if not self._is_release_1:
            require_tokenizers(f"Running {self.label}")
        vocab = read_source(path)
        if not (path.parent / "tokenizer_config.json").is_file() or path.name != "tokenizer.json":
            # Roles were guessed from spelling, save those that the pipeline uses or the file names.
            used = {"unk", *(role for role in ("bos", "eos") if vocab.get(f"add_{role}")), *roles_in(content)}
            vocab = vocab.replace(special_ids=dict.fromkeys(vocab.special_ids.keys() - used))
        self._as_loaded = vocab.replace(clean_spaces=None)
        self._stand_in: Tokenizer | None = None
        if self._is_release_1 and not has_release_1:
            self.name = "ggufvocab standing in for tokenizers 1.0, which is not installed"
            self._stand_in = Tokenizer(self._as_loaded, dialect=HF.dialect)
        else:
            self.name = f"tokenizers {version('tokenizers')}"
            self._load(content)

    def _load(self, content: str) -> None:
        tokenizers: Any = import_module("tokenizers")  # its two releases have different interfaces
        as_text = self._as_loaded.facts.split_special_tokens
        try:
            self._loaded = tokenizers.Tokenizer.from_str(content)
            self._tokenizer = self._loaded.compile() if self._is_release_1 else self._loaded
        except Exception as error:  # it raises the bare kind
            if self._is_release_1 and not is_version_2(content):
                raise refusal(self, error, "Run `pip install 'tokenizers<1'`, which loads more such files.") from None
            raise refusal(self, error) from None
        if self._is_release_1:
            self._options = {"padding": None, "truncation": None, "encode_special_tokens": as_text}
        else:
            self._options = {}
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            self._tokenizer.encode_special_tokens = as_text

    def adjust_recipe(self, recipe: Recipe) -> Recipe:
        """Cleaning up spaces is the work of transformers."""
        recipe = as_tokenizers_1(recipe) if self._is_release_1 else recipe
        return replace(recipe, decode=(*recipe.decode[:-1], CleanSpaces("transformers")))

    def known_bugs(self, recipe: Recipe) -> Mapping[str, Recipe]:
        if self._stand_in or not isinstance(model := recipe.model, Unigram):
            return {}
        # Release 1.0 reads the numbers a second time as it compiles.
        saved = json.loads(self._loaded.to_str(), parse_float=as_tokenizers_reads if self._is_release_1 else float)
        listed = saved["model"]["vocab"][: len(model.scores)]
        scores = model.scores.astype(np.float64)
        scores[: len(listed)] = [score for _, score in listed]
        cause = "The tokenizers library reads some scores of a tokenizer.json slightly off, which breaks ties."
        return {cause: replace(recipe, model=replace(model, scores=scores))}

    def _ids(self, text: str) -> list[int]:
        if self._stand_in:
            return list(self._stand_in.encode(text).tolist())
        return list(self._tokenizer.encode(text, **self._options).ids)

    def _text(self, ids: list[int], *, skip_special: bool) -> str:
        if self._stand_in:
            return self._stand_in.decode(ids, skip_special=skip_special)
        return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special))


class OwnReference(SourceReference):
    """A source as our own model of its library runs it, for when the library is not at hand."""

    decodes = False

    def __init__(self, tokenizer: Tokenizer, vocab: Vocab) -> None:
        loaded, self._tokenizer = tokenizer.loaded, tokenizer
        self.name, self.label, self.vocab = f"the {loaded.runtime.dialect} dialect", vocab.source, vocab
        self.mode, self.current = Mode(loaded.runtime, loaded.add_special, loaded.parse_special), True

    def _encode(self, text: str) -> Iterable[int]:
        ids: list[int] = self._tokenizer.encode(text).tolist()
        return ids


def _with_flags_of(vocab: Vocab, as_loaded: Vocab, ids: list[int]) -> list[int]:
    """Ids that were made with the flags of `as_loaded`, with BOS and EOS added or dropped as `vocab` says."""
    if vocab is as_loaded:
        return ids
    for role, end in ("bos", slice(0, 1)), ("eos", slice(-1, None)):
        if as_loaded.get(f"add_{role}") and not vocab.get(f"add_{role}"):
            del ids[end]
        elif vocab.get(f"add_{role}") and not as_loaded.get(f"add_{role}"):
            ids.insert(0 if role == "bos" else len(ids), vocab.special_ids[role])
    return ids


def _has_tokenizers_1() -> bool:
    try:
        return version("tokenizers").startswith("1.")
    except PackageNotFoundError:
        return False


def refusal(reference: Reference, error: Exception, step: str = "Fetch or save it again.") -> ReferenceFailedError:
    return ReferenceFailedError(f"{reference.name} cannot load {reference.label}: {gist(error)}.\n{step}")


class TekkenReference(SourceReference):
    library = "mistral-common"
    mode = Mode(HF, parse_special=False)  # mistral-common never takes a special token from text
    skips = True

    def __init__(self, path: Path) -> None:
        self.label = printable(str(path))
        module = _library("mistral_common.tokens.tokenizers.tekken", "mistral-common", "tekken", self.label)
        self.name = f"mistral-common {version('mistral-common')}"
        self._as_loaded = from_tekken(path).replace(clean_spaces=None)
        try:
            self._tokenizer = module.Tekkenizer.from_file(path)
        except Exception as error:  # it checks with assert
            raise refusal(self, error) from None
        self._policies = module.SpecialTokenPolicy

    def _align(self, file: Vocab) -> None:
        self.vocab = _with_merges_of(file, self._as_loaded)

    def _encode(self, text: str) -> Iterable[int]:
        ids: list[int] = self._tokenizer.encode(text, bos=True, eos=False)
        return ids

    def _decode(self, ids: Ids, *, skip_special: bool) -> bytes:
        policy = self._policies.IGNORE if skip_special else self._policies.KEEP
        return as_bytes(self._tokenizer.decode(list(ids), special_token_policy=policy))


class TiktokenReference(SourceReference):
    """The ranks, run with the file's own pattern and special tokens, of which a rank file says nothing."""

    library = "tiktoken"
    mode = Mode(HF, add_special=False)

    def __init__(self, path: Path) -> None:
        self.label = printable(str(path))
        self._module = _library("tiktoken", "tiktoken", "tiktoken", self.label)
        self.name = f"tiktoken {version('tiktoken')}"
        self._ranks = read_ranks(path)
        self._as_loaded = from_rank_file(path, self._ranks)

    def _align(self, file: Vocab) -> None:
        self.vocab = _completed_by(file, _with_merges_of(file, self._as_loaded), self._ranks)
        ranked = set(self._ranks.values())
        specials = {special.text.decode(errors="replace"): special.id for special in HF.load(self.vocab).specials}
        self._specials = {text: token for text, token in specials.items() if token not in ranked}
        self._patterns = newest().pretokenizers[self.vocab.pre or "default"].published
        try:
            # tiktoken takes one pattern. Where there are several, it is given words that they have split already.
            pattern = self._patterns[0] if len(self._patterns) == 1 else r"[\s\S]+"
            self._encoding = self._module.Encoding(
                self.label, pat_str=pattern, mergeable_ranks=self._ranks, special_tokens=self._specials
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

    def _decode(self, ids: Ids, *, skip_special: bool) -> bytes:
        return as_bytes(self._encoding.decode(list(ids)))


def _pieces(pattern: Any, word: str) -> list[str]:
    cuts = [0, *(end for found in pattern.finditer(word) for end in found.span()), len(word)]
    return [word[start:end] for start, end in pairwise(cuts)]


def _library(module: str, package: str, extra: str, label: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ReferenceFailedError(
            f"Running {label} needs {package}.\nRun `pip install {package}`, which is the extra ggufvocab[{extra}]."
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
    pretokenizer = newest().pretokenizers.get(file.pre) if file.pre else None
    pre = file.pre if pretokenizer and pretokenizer.byte_level else None
    # A config that gives only ids does not say which of its stop tokens is the EOS.
    roles = {role: None for role, token in vocab.special_ids.items() if token in unnamed and role == "eos"}
    options = {token: matching for token, matching in vocab.token_options.items() if token in known}
    return vocab.replace(pre=pre, special_ids=roles, clean_spaces=None, token_options=options)
