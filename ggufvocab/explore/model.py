"""`Explored`: one vocabulary, and the answers about it that the page asks for. Each answer is plain data for JSON.

For a text, they are where each token lies, what each stage puts out, and where two tokenizers part.
"""

import threading
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.audit.alignment import shown_piece
from ggufvocab.audit.delta import stored_types
from ggufvocab.audit.report.pages import findings_of, roles_of, settings_of, short_name, shown_template
from ggufvocab.base.messages import printable, quoted
from ggufvocab.base.spelling import byte_of, from_letters, shown, with_gaps, with_spaces
from ggufvocab.chat.rendering import Prompter
from ggufvocab.chat.requests import Request
from ggufvocab.dialects import DEFAULT_DIALECT, LLAMA_CPP
from ggufvocab.errors import GGUFVocabError, InputError
from ggufvocab.fields import Field, ValueType
from ggufvocab.showing import is_byte_level, shown_token
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.tokenizer import Tokenizer, prompter_for
from ggufvocab.tokens import TokenType, type_name
from ggufvocab.vocab import Vocab

Json = dict[str, Any]

_ROWS_PER_PAGE = 100
_VALUE_CHARACTERS = 200
_GAP = with_gaps(b" ").decode()
MAX_TEXT_BYTES = 100_000
_PIECE_CHARACTERS = 48
_STAGE_PARTS = 300
_STAGE_CHARACTERS = 600


@dataclass(frozen=True)
class Tokens:
    """A text, its ids, and the characters that each covers. A token that covers none has an empty span."""

    text: str
    ids: list[int]
    spans: list[list[int]]


def piece_of(vocab: Vocab, token: int) -> str:
    """Returns the text that a token stands for, made printable."""
    return shown_piece(as_text(shown_token(vocab, token)), _PIECE_CHARACTERS)


def tokenize(tokenizer: Tokenizer, text: str, **options: bool | None) -> Tokens:
    """Encodes a text of at most `MAX_TEXT_BYTES`. `options` are those of `Tokenizer.encode`."""
    size = len(text.encode(errors="replace"))
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"The text has {size:,} bytes, and this page takes {MAX_TEXT_BYTES:,}.\n"
            "Shorten it, or give it to `ggufvocab encode --file`."
        )
    ids, spans = tokenizer.encode_with_offsets(text, **options)
    # A token that is added after the text has the span (0, 0), but belongs at the end.
    spans[(spans[:, 1] == 0) & (np.maximum.accumulate(spans[:, 1]) > 0)] = len(text)
    # SentencePiece gives a character to the last of its byte tokens, and an empty span to the others.
    is_early_byte = (tokenizer.loaded.types[ids] == TokenType.BYTE) & (spans[:, 0] == spans[:, 1])
    spans[is_early_byte & (spans[:, 1] < len(text)), 1] += 1
    return Tokens(text, ids.tolist(), spans.tolist())


def stages_of(tokenizer: Tokenizer, text: str, **options: bool | None) -> list[dict[str, Any]]:
    """Returns each stage's name, how many parts it puts out, and the first of those."""
    stages = []
    trace = tokenizer.trace(text, **options)
    for index, (name, parts) in enumerate(trace):
        shown = []
        for part in parts[:_STAGE_PARTS]:
            # The last two stages put out tokens, and the earlier ones text.
            token = tokenizer.loaded.tokens.find(part) if index >= len(trace) - 2 else None
            if token is None:
                shown.append(shown_piece(as_text(with_gaps(part)), _STAGE_CHARACTERS))
            else:
                shown.append(piece_of(tokenizer.vocab, token))
        stages.append({"name": name, "count": len(parts), "parts": shown})
    return stages


def partings(left: Tokens, right: Tokens, *, by_ids: bool) -> list[tuple[int, int, int, int]]:
    """Returns each stretch in which two tokenizations of one text differ: its start and end in `left`, then in `right`.

    Tokens are compared by their ids, or else by where they cut the text, which suits two unrelated vocabularies.
    """
    left_keys: Sequence[Hashable] = left.ids if by_ids else _cuts(left)
    right_keys: Sequence[Hashable] = right.ids if by_ids else _cuts(right)
    found = []
    at_left = at_right = 0
    opened: tuple[int, int] | None = None
    while at_left < len(left.ids) and at_right < len(right.ids):
        (left_start, left_end), (right_start, right_end) = left.spans[at_left], right.spans[at_right]
        # Dialects differ on which token covers a space, so spans count only in finding the way back together.
        in_one_place = left_end == right_end or max(left_start, right_start) < min(left_end, right_end)
        if left_keys[at_left] == right_keys[at_right] and (opened is None or in_one_place):
            if opened:
                found.append((opened[0], at_left, opened[1], at_right))
            opened, at_left, at_right = None, at_left + 1, at_right + 1
            continue
        opened = opened or (at_left, at_right)
        if left_end <= right_end:
            at_left += 1
        if right_end <= left_end:
            at_right += 1
    rest_left, rest_right = opened or (at_left, at_right)
    if (rest_left, rest_right) != (len(left.ids), len(right.ids)):
        found.append((rest_left, len(left.ids), rest_right, len(right.ids)))
    return found


def _cuts(tokens: Tokens) -> list[tuple[int, int, int]]:
    """Returns for each token the cut before it, the cut after it, and how many tokens lie between those two."""
    sharing = Counter(end for _, end in tokens.spans)
    before = dict(zip(sharing, [0, *sharing], strict=False))
    return [(before[end], end, sharing[end]) for _, end in tokens.spans]


class Explored:
    """Safe to share between threads. What is slow to build is built when the page first needs it."""

    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab
        self._types = stored_types(vocab)
        self._is_byte_level = is_byte_level(vocab)
        self._piece = cache(partial(piece_of, vocab))
        self._tokenizers: dict[str, Tokenizer] = {}
        self._prompters: dict[str, Prompter] = {}
        self._building = threading.Lock()

    def tokenizer(self, dialect: str) -> Tokenizer:
        with self._building:
            if dialect not in self._tokenizers:
                self._tokenizers[dialect] = Tokenizer(self.vocab, dialect=dialect)
            return self._tokenizers[dialect]

    def prepare(self) -> None:
        """Builds the tokenizer that the page asks for first. If that fails, the page hears why when it asks."""
        with suppress(GGUFVocabError):
            self.tokenizer(DEFAULT_DIALECT)

    def heading(self) -> Json:
        """Returns what the page needs before it can ask anything else."""
        types = Counter(self._types.tolist()).most_common()
        return {
            "name": short_name(self.vocab.source),
            "location": self.vocab.source,
            "size": len(self.vocab),
            "types": [{"code": kind, "name": type_name(kind), "count": count} for kind, count in types],
            "has_scores": self.vocab.scores is not None,
            "dialect": self.vocab.facts.dialect or DEFAULT_DIALECT,  # a source's is that of its own library
        }

    def drawn(self, tokenizer: Tokenizer, tokens: Tokens) -> Json:
        """Returns the tokens, with the text of each id and with the ids that are special or unknown."""
        distinct = set(tokens.ids)
        return {
            **vars(tokens),
            "pieces": {token: self._piece(token) for token in distinct},
            "special": [token for token in distinct if tokenizer.loaded.types[token] == TokenType.CONTROL],
            "unknown": tokenizer.recipe.model.unknown_id,
            "notes": list(tokenizer.loaded.warnings),
        }

    def chat(self, dialect: str, request: Request) -> Json:
        """Returns a conversation's prompt with its tokens, the warnings about it, and the tokens that stop a reply."""
        tokenizer = self.tokenizer(dialect)
        if dialect not in self._prompters:
            self._prompters[dialect] = prompter_for(tokenizer)
        prompter = self._prompters[dialect]
        renderer, options = prompter.renderer, prompter.options(None, None)
        prompt, notes = prompter.prompt_and_warnings(request, **options)
        tokens = tokenize(tokenizer, prompt.text, **options)
        if tokens.ids != prompt.ids.tolist():
            tokens = Tokens("", prompt.ids.tolist(), [[0, 0]] * len(prompt.ids))
            notes.append("The source has this prompt encoded in pieces, so its tokens are shown without the text.")
        return self.drawn(tokenizer, tokens) | {
            "notes": notes,
            "stops": [self.token(token) for token in tokenizer.stop_ids],
            "template": renderer.template_name(request),
        }

    def token(self, token: int) -> Json:
        """Returns one token's row of the vocabulary, as the file has it."""
        if not 0 <= token < len(self.vocab):
            return {"id": token, "piece": self._piece(token), "stored": "", "bytes": "", "type": "", "score": None}
        scores = self.vocab.scores
        return {
            "id": token,
            "piece": self._piece(token),
            "stored": printable(self.vocab.tokens[token]),
            "bytes": self._bytes(token).hex(" "),
            "type": type_name(self._types.item(token)),
            "score": format(scores[token], ".6g") if scores is not None and token < len(scores) else None,
        }

    def details(self, ids: list[int], text: str | None) -> Json:
        """Returns some tokens' rows, and the characters of the `text` that they cover, or else of their own."""
        if text is None:
            known = [token for token in ids if 0 <= token < len(self.vocab)]
            text = b"".join(map(self._bytes, known)).decode(errors="ignore")
        characters = [
            {"code": f"U+{ord(char):04X}", "name": unicodedata.name(char, "").lower() or printable(char)}
            for char in text
        ]
        return {"tokens": [self.token(token) for token in ids], "characters": characters}

    def search(self, query: str, kind: int | None, order: str, start: int) -> Json:
        """Returns how many tokens contain `query` and are of the type `kind`, and a page of them from `start`."""
        exact, found = self._matches(query) if query else ([], np.arange(len(self.vocab)))
        if order == "longest":
            found = found[np.argsort(-self._lengths[found], kind="stable")]
        elif order == "last":
            found = found[::-1]
        elif order == "match":
            found = np.concatenate([np.array(exact, np.intp), found[~np.isin(found, exact)]])
        else:
            raise InputError(f"{quoted(order)} is not an order.\nUse match, last or longest.")
        if kind is not None:
            found = found[self._types[found] == kind]
        page = found[start : start + _ROWS_PER_PAGE].tolist()
        return {"count": len(found), "rows": [self.token(token) for token in page]}

    def settings(self) -> Json:
        """Returns the file's settings as llama.cpp loads them, and all of its keys."""
        loaded = LLAMA_CPP.load(self.vocab)
        return {
            "settings": list(settings_of(self.vocab, loaded).items()),
            "roles": [role._asdict() | {"piece": self._piece(role.id)} for role in roles_of(loaded)],
            "stops": [self.token(token) for token in loaded.stop_ids],
            "keys": [[printable(key), field.type_name, _value(field)] for key, field in self.vocab.fields.items()],
        }

    def templates(self) -> dict[str, str]:
        return {name: shown_template(source) for name, source in self.vocab.chat_templates.items()}

    @cached_property
    def findings(self) -> list[Json]:
        return [finding._asdict() for finding in findings_of(self.vocab, self.vocab.source)]

    def _bytes(self, token: int) -> bytes:
        """Returns the bytes of text that a token stands for."""
        stored = self.vocab.tokens[token]
        if self._types[token] == TokenType.BYTE and (byte := byte_of(stored)) is not None:
            return bytes([byte])
        if self._types[token] in (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN):
            return stored
        return (from_letters(stored) or stored) if self._is_byte_level else with_spaces(stored)

    def _matches(self, query: str) -> tuple[list[int], NDArray[np.intp]]:
        """Returns the ids that `query` names exactly, and all that it matches. Letter case does not count."""
        wanted = as_text(with_gaps(as_bytes(query))).casefold()
        # With a backslash, the query may be an escape as the page shows it, such as \n.
        texts = list(map(printable, self._texts)) if "\\" in query else self._texts
        found = [token for token, text in enumerate(texts) if wanted in text]
        exact = [token for token in found if texts[token].removeprefix(_GAP) == wanted.removeprefix(_GAP)]
        named = [self.vocab.id_of(query)]
        if query.strip().isdecimal() and len(query) < 12 and int(query) < len(self.vocab):
            named.insert(0, int(query))
        exact = list(dict.fromkeys([*(token for token in named if token is not None), *exact]))
        return exact, np.union1d(np.array(found, np.intp), np.array(exact, np.intp))

    @cached_property
    def _texts(self) -> list[str]:
        """Each token's text, in one letter case."""
        texts = [shown(token, byte_level=self._is_byte_level) for token in self.vocab.tokens]
        for token in np.flatnonzero(self._types != TokenType.NORMAL).tolist():
            texts[token] = shown_token(self.vocab, token)
        return [as_text(text).casefold() for text in texts]

    @cached_property
    def _lengths(self) -> NDArray[np.int64]:
        return np.fromiter(map(len, self._texts), np.int64, len(self._texts))


def _value(field: Field) -> str:
    if field.type is ValueType.ARRAY:
        return f"{len(field.value):,} items"
    if field.type is ValueType.STRING:
        return quoted(field.value, limit=_VALUE_CHARACTERS)
    return format(field.value, ".7g") if isinstance(field.value, float) else str(field.value).lower()
