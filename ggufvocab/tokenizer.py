"""`Tokenizer`: a vocabulary, checked once and run in one dialect."""

from __future__ import annotations

import json
import pickle
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, AnyStr, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ggufvocab.batch import Batch
from ggufvocab.dialects import DEFAULT_DIALECT, HF, runtime_named
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.engine.ambiguity import ambiguity_warnings, ambiguous_tokens
from ggufvocab.engine.build import Models, engine_for, normalizer, observer, text_stages
from ggufvocab.engine.decoders.detokenizer import Detokenizer
from ggufvocab.engine.decoders.rules import decode_rules
from ggufvocab.engine.decoders.streaming import Stream, checked_id
from ggufvocab.engine.threads import can_cut, encode_on_threads
from ggufvocab.errors import GGUFVocabWarning, InputError, VocabError
from ggufvocab.fields import KEYS
from ggufvocab.formats.reading import as_vocab
from ggufvocab.inputs.model_inputs import model_inputs
from ggufvocab.locations import Source
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.specials import MatchSpecials
from ggufvocab.strings import Lines, as_bytes
from ggufvocab.vocab import Vocab, context_length_key

if TYPE_CHECKING:
    from ggufvocab.chat.rendering import Prompt, Prompter
    from ggufvocab.engine.offsets import OffsetEncoder
    from ggufvocab.inputs.chunking import Chunk

Text = str | bytes
Ids = Iterable[SupportsIndex]


class Tokenizer:
    """Safe to share between threads, and pickles without its file. For every option, None is the dialect's default."""

    def __init__(
        self,
        source: Vocab | Source,
        *,
        dialect: str = DEFAULT_DIALECT,
        never_split: Iterable[str] = (),
        cache_bytes: int | None = None,
    ) -> None:
        if cache_bytes is not None and not (isinstance(cache_bytes, int) and cache_bytes >= 0):
            raise InputError(f"cache_bytes is {cache_bytes!r}.\nGive a whole number from 0 up, or None for 64 MiB.")
        vocab = as_vocab(source)
        self._build(vocab, dialect, runtime_named(dialect).load(vocab), _checked_words(never_split), cache_bytes)
        for warning in (*self.loaded.warnings, *ambiguity_warnings(ambiguous_tokens(self.loaded.recipe))):
            warnings.warn(warning, GGUFVocabWarning, stacklevel=2)

    def _build(
        self,
        vocab: Vocab,
        dialect: str,
        loaded: Loaded,
        never_split: tuple[str, ...],
        cache_bytes: int | None = None,
        models: Models | None = None,
    ) -> None:
        require_runnable(vocab.source, loaded)
        self.vocab, self.dialect, self.loaded, self._never_split = vocab, dialect, loaded, never_split
        self.recipe, self._missing_role = simplified(loaded.recipe), loaded.missing_role
        self._engine, self._cache_bytes = engine_for(self.recipe, never_split, cache_bytes, models), cache_bytes
        self._can_cut = cache(partial(can_cut, self.recipe))
        self._built_offset_encoder: OffsetEncoder | None = None
        self._decoders: dict[tuple[bool | None, bool | None], Detokenizer] = {}
        self._prompter: Prompter | None = None

    def __len__(self) -> int:
        return len(self.loaded.tokens)

    def __repr__(self) -> str:
        return f"<Tokenizer {self.vocab.source}: dialect {self.dialect!r}, {len(self):,} tokens>"

    @property
    def special_ids(self) -> Mapping[str, int]:
        """Ids by role as this dialect sees them, defaults included, with any further roles that the file names.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/spm.gguf")
        >>> tok.special_ids["eos"]
        2
        """
        return MappingProxyType(self.loaded.all_special_ids(self.vocab))

    @property
    def stop_ids(self) -> tuple[int, ...]:
        """The ids at which this dialect's runtime stops generating, in rising order.

        llama.cpp also stops at tokens that it knows by their spelling. Hugging Face goes by `eos_token_id` alone.

        >>> ggufvocab.Tokenizer("tests/fixtures/bpe.gguf").stop_ids
        (597, 599)
        >>> ggufvocab.Tokenizer("tests/fixtures/bpe.gguf", dialect="hf").stop_ids
        (599,)
        """
        return self.loaded.stop_ids

    def encode(
        self, text: Text, *, add_special: bool | None = None, parse_special: bool | None = None
    ) -> NDArray[np.int32]:
        """The ids of one text. `add_special` adds BOS and EOS, and `parse_special` matches control tokens in it.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/bpe.gguf")
        >>> tok.encode("<|im_start|><|im_end|>").tolist()
        [598, 599]
        """
        add_special = self.loaded.add_special if add_special is None else add_special
        if add_special and self._missing_role:
            self._refuse_missing_role()
        return self._engine.encode(
            text, add_special, self.loaded.parse_special if parse_special is None else parse_special
        )

    def encode_batch(
        self,
        texts: Iterable[Text],
        *,
        add_special: bool | None = None,
        parse_special: bool | None = None,
        threads: int | None = None,
    ) -> Batch:
        """The ids of many texts. `threads=None` uses all cores, where there is enough text to gain from them.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/bpe.gguf")
        >>> tok.encode_batch(["<|im_start|>", "", "<|im_end|>"]).tolist()
        [[598], [], [599]]
        """
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise InputError(
                f"encode_batch takes many texts, not one {type(texts).__name__}.\nPut it in a list, or use encode."
            )
        add = self.loaded.add_special if add_special is None else add_special
        parse = self.loaded.parse_special if parse_special is None else parse_special
        if add and self._missing_role:
            self._refuse_missing_role()
        if isinstance(texts, Lines) and threads == 1:
            return Batch(*self._engine.encode_lines(texts, add, parse))
        listed = texts if type(texts) is list else list(texts)
        return encode_on_threads(
            lambda some: self._engine.encode_rows(tuple(some), add, parse),
            listed,
            threads,
            can_cut=self._can_cut,
            ids_after=len(self.recipe.post.sides[1]) if add else 0,
        )

    __call__ = model_inputs

    def encode_with_offsets(
        self, text: Text, *, add_special: bool | None = None, parse_special: bool | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The ids, and a row for each with its start and end in the text: characters for str, and bytes for bytes.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/wordpiece.gguf")
        >>> ids, offsets = tok.encode_with_offsets("Thé  a")
        >>> offsets.tolist()  # [CLS], the, a, [SEP]
        [[0, 0], [0, 3], [5, 6], [0, 0]]
        """
        add = self.loaded.add_special if add_special is None else add_special
        if add and self._missing_role:
            self._refuse_missing_role()
        return self._offset_encoder().encode(
            text, add, self.loaded.parse_special if parse_special is None else parse_special
        )

    def count(self, text: Text, *, add_special: bool | None = None, parse_special: bool | None = None) -> int:
        """How many ids `encode` gives.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/wordpiece.gguf")
        >>> tok.count("the a"), tok.count("the a", add_special=False)
        (4, 2)
        """
        return len(self.encode(text, add_special=add_special, parse_special=parse_special))

    def chunk(
        self,
        text: AnyStr,
        *,
        max_tokens: int = 512,
        overlap: int = 0,
        add_special: bool | None = None,
        parse_special: bool | None = None,
    ) -> list[Chunk[AnyStr]]:
        """The text in chunks that each encode to at most `max_tokens` ids, the special ones included.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/wordpiece.gguf")
        >>> [(chunk.text, len(chunk.ids)) for chunk in tok.chunk("a b c. d e f", max_tokens=7)]
        [('a b c.', 6), (' d e f', 5)]
        """
        from ggufvocab.inputs.chunking import chunks_of

        parse = self.loaded.parse_special if parse_special is None else parse_special
        encode = partial(self.encode, add_special=add_special, parse_special=parse)
        return chunks_of(
            text, encode, partial(self._offset_encoder().token_starts, parse_special=parse), max_tokens, overlap
        )

    def chat(
        self,
        messages: Sequence[Any],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = True,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        add_special: bool | None = None,
        parse_special: bool | None = None,
    ) -> Prompt:
        """A conversation's `text` and `ids`, as llama-server or transformers' `apply_chat_template` makes them.

        `template` names one of the file's templates, and `variables` are values for it, such as `enable_thinking`.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/bpe.gguf")
        >>> tok.chat([{"role": "user", "content": "Hi"}], add_generation_prompt=False).text
        '<|im_start|>user\\nHi<|im_end|>\\n'
        """
        from ggufvocab.chat.requests import checked_request

        request = checked_request(
            messages, tools=tools, add_generation_prompt=add_generation_prompt, template=template, variables=variables
        )
        prompter = self._prompter = self._prompter or prompter_for(self)
        return prompter.prompt(request, **prompter.options(add_special, parse_special))

    def decode(self, ids: Ids, *, skip_special: bool | None = None, clean_spaces: bool | None = None) -> str:
        """The text of the ids. `clean_spaces=False` keeps the spaces that some references drop before punctuation.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/spm.gguf")
        >>> tok.decode(tok.encode("Hello world", add_special=False))
        'Hello world'
        """
        return (self._decoders.get((skip_special, clean_spaces)) or self._decoder(skip_special, clean_spaces)).to_text(
            ids
        )

    def decode_batch(
        self, rows: Iterable[Ids], *, skip_special: bool | None = None, clean_spaces: bool | None = None
    ) -> list[str]:
        """The text of each row, from a `Batch` or any rows of ids.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/bpe.gguf")
        >>> tok.decode_batch(tok.encode_batch(["one", "two"]))
        ['one', 'two']
        """
        return self._decoder(skip_special, clean_spaces).to_texts(rows)

    def decode_bytes(self, ids: Ids, *, skip_special: bool | None = None, clean_spaces: bool | None = None) -> bytes:
        """As `decode`, but broken UTF-8 is left as it is.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/spm.gguf")
        >>> tok.decode_bytes([tok.vocab.id_of("<0xF0>")]).hex()
        'f0'
        """
        return self._decoder(skip_special, clean_spaces).to_bytes(ids)

    def stream(self, *, skip_special: bool | None = None, clean_spaces: bool | None = None) -> Stream:
        """A decoder for generation: `push` each id, then `finish`.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/bpe.gguf")
        >>> stream = tok.stream()
        >>> "".join(map(stream.push, tok.encode("café"))) + stream.finish()
        'café'
        """
        return self._decoder(skip_special, clean_spaces).stream()

    def pieces(self, ids: Ids) -> list[bytes]:
        """Each id's token, as the vocabulary spells it.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/spm.gguf")
        >>> tok.pieces([1, 2])
        [b'<s>', b'</s>']
        """
        return [self.loaded.tokens[checked_id(token, len(self))] for token in ids]

    def normalize(self, text: Text) -> str:
        """The text as the algorithm gets it, with no special token parsed.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/wordpiece.gguf")
        >>> tok.normalize("Él")
        'el'
        """
        stages = text_stages(self.recipe, self._never_split)
        return b"".join(self._spelt(observer(stages.normalize)(text, False))).decode(errors="replace")

    def trace(
        self, text: Text, *, add_special: bool | None = None, parse_special: bool | None = None
    ) -> list[tuple[str, list[bytes]]]:
        """Each stage's name and output, for people to read.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/wordpiece.gguf")
        >>> dict(tok.trace("Él, no"))["pre-tokenize"]
        [b'el', b',', b'no']
        """
        parse = self.loaded.parse_special if parse_special is None else parse_special
        stages = text_stages(self.recipe, self._never_split)
        groups, steps = (stages.special_tokens, stages.normalize, stages.pre_tokenize), []
        for count, name in enumerate(("special tokens", "normalize", "pre-tokenize"), 1):
            observe = observer([stage for group in groups[:count] for stage in group])
            steps.append((name, self._spelt(observe(text, parse))))
        steps.append(("model", self.pieces(self.encode(text, add_special=False, parse_special=parse))))
        return [*steps, ("post-process", self.pieces(self.encode(text, add_special=add_special, parse_special=parse)))]

    def __reduce__(self) -> tuple[Any, ...]:
        names = (KEYS["name"].name, KEYS["architecture"].name, context_length_key(self.vocab).name)
        fields = {
            key: found for key, found in self.vocab.fields.items() if key.startswith("tokenizer.") or key in names
        }
        vocab = Vocab(fields, token_options=self.vocab.token_options, facts=self.vocab.facts, ollama=self.vocab.ollama)
        return _unpickle, (zlib.compress(pickle.dumps((vocab, self.dialect, self._never_split, self._cache_bytes)), 1),)

    def _offset_encoder(self) -> OffsetEncoder:
        if self._built_offset_encoder is None:
            from ggufvocab.engine.offsets import OffsetEncoder

            to_next = self.loaded.runtime.offsets_to_next
            self._built_offset_encoder = OffsetEncoder(
                self.recipe, self._never_split, self._engine.model, to_next=to_next
            )
        return self._built_offset_encoder

    def _spelt(self, parts: list[int | bytes]) -> list[bytes]:
        return [part if isinstance(part, bytes) else self.loaded.tokens[part] for part in parts]

    def _decoder(self, skip_special: bool | None, clean_spaces: bool | None) -> Detokenizer:
        if (skip_special, clean_spaces) not in self._decoders:
            skip = self.loaded.skip_special if skip_special is None else skip_special
            self._decoders[skip_special, clean_spaces] = Detokenizer(
                decode_rules(self.recipe, skip_special=skip, clean_spaces=clean_spaces)
            )
        return self._decoders[skip_special, clean_spaces]

    def _refuse_missing_role(self) -> NoReturn:
        role = self._missing_role
        raise VocabError(
            f"{self.vocab.source} adds a {role} token to each text, but names none.\n"
            f"Name one with `ggufvocab edit --set {role}=ID`, or encode without special tokens."
        )


def require_runnable(label: str, loaded: Loaded) -> None:
    """Raises VocabError if the runtime refuses the vocabulary that messages call `label`."""
    if loaded.refusals:
        raise VocabError(f"{label} cannot be run: {loaded.refusals[0].cause}.\n{loaded.refusals[0].advice}")


def tokenizer_for(loaded: Loaded, models: Models | None = None) -> Tokenizer:
    """A tokenizer with no file behind it, for experiments on a recipe. `models` is as for `engine_for`."""
    tokenizer = Tokenizer.__new__(Tokenizer)
    tokenizer._build(Vocab(), loaded.runtime.dialect, loaded, (), models=models)
    return tokenizer


def prompter_for(tokenizer: Tokenizer) -> Prompter:
    """Returns what turns a chat request into this tokenizer's prompt."""
    from ggufvocab.chat.rendering import Prompter

    return Prompter(tokenizer.vocab, tokenizer.loaded, tokenizer.encode, partial(_plain_encoder, tokenizer.loaded))


def _plain_encoder(loaded: Loaded) -> Callable[[str], list[int]]:
    """Returns a function that encodes a text with no added token matched, whether it is special or not."""
    # transformers normalizes in a call of its own, so the pre-tokenizer takes the result for the start of a text.
    normalize = normalizer(loaded.recipe.normalize)
    rest = tokenizer_for(replace(loaded, recipe=replace(loaded.recipe, specials=MatchSpecials(), normalize=())))
    return lambda text: rest.encode(normalize(as_bytes(text)), add_special=False).tolist()


def _unpickle(packed: bytes) -> Tokenizer:
    """Pickles that users have stored name this function, so it keeps its name and its argument."""
    vocab, dialect, never_split, *bound = pickle.loads(zlib.decompress(packed))  # older ones have no bound
    if vocab.facts.huggingface_json and not vocab.facts.dialect:
        vocab = _with_whole_tokenizer_json(vocab)
    return Tokenizer(vocab, dialect=dialect, never_split=never_split, cache_bytes=bound[0] if bound else None)


def _with_whole_tokenizer_json(vocab: Vocab) -> Vocab:
    """Upgrades the oldest pickles, whose tokenizer.json has its steps but an empty vocabulary and no merges."""
    from ggufvocab.formats.hf.writer import dumps, write_recipe

    document = json.loads(vocab.facts.huggingface_json or "")
    if document["model"].get("vocab"):
        return vocab
    usual = HF.load(vocab.replace(facts=None, huggingface_json=None)).recipe
    # Only the model is wanted, so no other step can stand in the way of writing it.
    whole = json.loads(
        write_recipe(Recipe(specials=usual.specials, model=usual.model, decode=usual.decode), vocab.source)
    )
    document["model"] |= {key: whole["model"][key] for key in ("vocab", "merges") if key in whole["model"]}
    return vocab.replace(facts=replace(vocab.facts, huggingface_json=dumps(document)))


def _checked_words(words: Iterable[str]) -> tuple[str, ...]:
    listed = () if isinstance(words, str | bytes) else tuple(words)
    if isinstance(words, str | bytes) or not all(isinstance(word, str) for word in listed):
        raise InputError("never_split takes many words, each a str.\nGive a list of them.")
    # Sorted, so that equal tokenizers pickle alike. A word with a lone surrogate can match no text.
    return tuple(sorted({word for word in listed if word and word.encode(errors="ignore").decode() == word}))
