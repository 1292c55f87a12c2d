"""SentencePiece, AutoTokenizer and the tokenizers library as references."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from ggufvocab.ambiguity import ambiguity_warnings, ambiguous_tokens
from ggufvocab.audit.compare.arrays import Table
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.errors import ReferenceFailedError
from ggufvocab.escape import gist, printable
from ggufvocab.formats.disputes import as_file_reads
from ggufvocab.formats.files import json_content, read_bytes
from ggufvocab.formats.huggingface import read_auto, require_tokenizers
from ggufvocab.formats.pipeline import read_pipeline
from ggufvocab.formats.reading import read_source
from ggufvocab.formats.sentencepiece_model import from_sentencepiece
from ggufvocab.formats.tokenizer_json.scores import as_tokenizers_reads
from ggufvocab.formats.tokenizer_json.version_2 import is_version_2, roles_in
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import CleanSpaces
from ggufvocab.recipe.model import Unigram
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.tokenizers_1 import as_tokenizers_1
from ggufvocab.spelling import padding_token
from ggufvocab.strings import as_bytes
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.tokens import PADDING_SCORE, TokenType
from ggufvocab.vocab import Vocab, with_warnings

# fairseq, and so XLM-R and its kin, puts these before the pieces of a model that starts with the second three.
_FAIRSEQ_START = [b"<s>", b"<pad>", b"</s>", b"<unk>"]
_MODEL_START = [b"<unk>", b"<s>", b"</s>"]


class SentencePieceReference(Reference):
    dialect = "sentencepiece"
    add_special = parse_special = False

    def __init__(self, path: Path) -> None:
        import sentencepiece

        self.name, self.source = f"sentencepiece {sentencepiece.__version__}", printable(str(path))
        self.current = sentencepiece.__version__ not in ("0.2.0", "0.2.1")
        self._model = from_sentencepiece(path)
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=read_bytes(path))
        except (RuntimeError, OSError, ValueError) as error:
            raise refusal(self, error) from None

    def follow(self, file: Vocab) -> None:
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

    def _decode(self, ids: Ids) -> bytes:
        return as_bytes(self._processor.decode([self._model_ids[token] for token in ids]))


class _HuggingFace(Reference):
    dialect = "hf"
    skips = True
    _as_loaded: Vocab

    def follow(self, file: Vocab) -> None:
        self.vocab = as_file_reads(self._as_loaded, file)
        self.parse_special = not self.vocab.facts.split_special_tokens
        if self._ambiguous:
            self.vocab = with_warnings(self.vocab, *ambiguity_warnings(self._ambiguous))

    @cached_property
    def _ambiguous(self) -> list[list[Special]]:
        recipe = read_pipeline(self._as_loaded.facts.huggingface_json or "", self.source).recipe
        return ambiguous_tokens(self.as_run(recipe))

    @cached_property
    def _our_picks(self) -> dict[int, int]:
        """Any of the ambiguous tokens is right, so the verdict must not turn on which the library drew this time."""
        return {one.id: group[-1].id for group in self._ambiguous for one in group}

    def _encode(self, text: str) -> Iterable[int]:
        ids = self._ids(text)
        if self._our_picks:
            ids = [self._our_picks.get(token, token) for token in ids]
        if self.vocab is not self._as_loaded:
            for role, end in ("bos", slice(0, 1)), ("eos", slice(-1, None)):
                if self._as_loaded.get(f"add_{role}") > self.vocab.get(f"add_{role}"):
                    del ids[end]
                elif self._as_loaded.get(f"add_{role}") < self.vocab.get(f"add_{role}"):
                    ids.insert(0 if role == "bos" else len(ids), self.vocab.special_ids[role])
        return ids

    def _decode(self, ids: Ids) -> bytes:
        return as_bytes(self._text(list(ids), skip_special=False))

    def _decode_skipping(self, ids: Ids) -> bytes:
        return as_bytes(self._text(list(ids), skip_special=True))

    def _ids(self, text: str) -> list[int]:
        raise NotImplementedError

    def _text(self, ids: list[int], *, skip_special: bool) -> str:
        raise NotImplementedError


class AutoReference(_HuggingFace):
    def __init__(self, source: str) -> None:
        self._tokenizer, vocab = read_auto(source)
        self.name, self.source = f"transformers {version('transformers')}", printable(source)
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
        self.source, content = printable(str(path)), json_content(path)
        has_release_1 = _has_tokenizers_1()
        self._is_release_1 = has_release_1 or is_version_2(content)
        if not self._is_release_1:
            require_tokenizers(f"Running {self.source}")
        vocab = read_source(path)
        if not (path.parent / "tokenizer_config.json").is_file() or path.name != "tokenizer.json":
            # Roles were guessed from spelling, save those that the pipeline uses or the file names.
            used = {"unk", *(role for role in ("bos", "eos") if vocab.get(f"add_{role}")), *roles_in(content)}
            vocab = vocab.replace(special_ids=dict.fromkeys(vocab.special_ids.keys() - used))
        self._as_loaded = vocab.replace(clean_spaces=None)
        self._stand_in: Tokenizer | None = None
        if self._is_release_1 and not has_release_1:
            self.name = "ggufvocab standing in for tokenizers 1.0, which is not installed"
            self._stand_in = Tokenizer(self._as_loaded, dialect="hf")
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

    def as_run(self, recipe: Recipe) -> Recipe:
        """Cleaning up spaces is the work of transformers."""
        recipe = as_tokenizers_1(recipe) if self._is_release_1 else recipe
        return replace(recipe, decode=(*recipe.decode[:-1], CleanSpaces("transformers")))

    def misreadings(self, recipe: Recipe) -> Mapping[str, Recipe]:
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


def _has_tokenizers_1() -> bool:
    try:
        return version("tokenizers").startswith("1.")
    except PackageNotFoundError:
        return False


def refusal(reference: Reference, error: Exception, step: str = "Fetch or save it again.") -> ReferenceFailedError:
    return ReferenceFailedError(f"{reference.name} cannot load {reference.source}: {gist(error)}.\n{step}")
