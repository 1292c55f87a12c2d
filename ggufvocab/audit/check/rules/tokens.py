"""Rules on the tokens' texts and types."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from ggufvocab.audit.check.rule import RESTORE, respelling, retiring, retyping, rule
from ggufvocab.audit.check.subject import Subject
from ggufvocab.base.messages import counted, quoted, them
from ggufvocab.base.spelling import CONTINUATION, LETTERS, OUTSIDE_ALPHABET, SPACE_MARK, byte_token, from_word_piece
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.dialects.runtime import DUPLICATE_TOKEN
from ggufvocab.fields import KEYS
from ggufvocab.showing import shown_merge
from ggufvocab.strings import is_utf8
from ggufvocab.tokens import TokenType

_BYTE_TOKENS = list(map(byte_token, range(256)))
# No assigned character outside the last private-use plane has these in its UTF-8.
_UNUSED_BYTES = {0xC0, 0xC1, 0xF1, 0xF2, *range(0xF4, 0x100)}
_CONTROL_BYTES = {*range(0x20), 0x7F} - set(b"\t\n")


@rule("T001", "error", always=True)
def nul_in_token(subject: Subject) -> Iterator[Diagnostic]:
    """A token contains a NUL byte.

    llama.cpp cuts the token there, and aborts if what is left equals another token. The repair turns it into padding,
    which is a guess.
    """
    if b"\0" in subject.vocab.tokens.data:
        ids = [token for token, text in enumerate(subject.tokens) if b"\0" in text]
        left = subject.tokens[ids[0]].partition(b"\0")[0]
        twin = subject.vocab.id_of(left) if left else None
        cause = (
            f"it cuts {subject.name(ids)} at the NUL byte: {ids[0]} becomes {quoted(shown_merge(subject.vocab, left))}"
        )
        if twin is None:
            cause = f"llama.cpp misreads the vocabulary, since {cause}."
        else:
            cause = f"llama.cpp aborts while loading, since {cause}, a duplicate of token {twin}."
        yield Diagnostic(cause, f"Turn {them(ids)} into unused padding.", repair=retiring(ids), ids=ids)


@rule("T002", "error", always=True)
def duplicate_token(subject: Subject) -> Iterator[Diagnostic]:
    """Two tokens have the same text.

    llama.cpp aborts while loading, and names neither. The repair keeps the first of each and turns the others into
    padding, which is a guess; `fix --from` restores what they were.
    """
    if not any(subject.refusals(DUPLICATE_TOKEN)):
        return
    by_text = defaultdict(list)
    for token, text in enumerate(subject.loaded.tokens):
        by_text[text].append(token)
    groups = {text: ids for text, ids in by_text.items() if len(ids) > 1}
    pairs = [f"{ids[0]} and {ids[1]} are both {subject.quote(ids[0])}" for ids in list(groups.values())[:3]]
    more = f", with {counted(len(groups) - 3, 'more repeated text')}" if len(groups) > 3 else ""
    yield Diagnostic(
        f"llama.cpp aborts while loading, since tokens {', '.join(pairs)}{more}.",
        "Keep the first token with a text, and turn any later one into unused padding.",
        repair=retiring(token for ids in groups.values() for token in ids[1:]),
        ids=sorted(token for ids in groups.values() for token in ids),
    )


@rule("T003", "warning", always=True)
def empty_token(subject: Subject) -> Iterator[Diagnostic]:
    """A token has no text.

    llama.cpp calls it `[EMPTY_n]` and prints that if the model produces it. The repair turns it into padding, which is
    a guess.
    """
    if ids := np.flatnonzero(subject.vocab.tokens.lengths == 0).tolist():
        cause = f"llama.cpp makes up a text, such as [EMPTY_{ids[0]}], since there is none in {subject.name(ids)}."
        yield Diagnostic(cause, f"Turn {them(ids)} into unused padding.", repair=retiring(ids), ids=ids)


@rule("T004", "warning", always=True)
def token_not_utf8(subject: Subject) -> Iterator[Diagnostic]:
    """A token is not valid UTF-8.

    GGUF requires UTF-8. llama.cpp loads the file, but several other readers fail on it.
    """
    if not subject.vocab.tokens.are_all_utf8():
        ids = [token for token, text in enumerate(subject.tokens) if not is_utf8(text)]
        cause = f"llama.cpp loads the file, but other programs fail on the invalid UTF-8 in {subject.name(ids)}."
        yield Diagnostic(cause, "Restore the text with `ggufvocab fix --from REF` or `edit --set-text`.", ids=ids)


@rule("T005", "error", always=True)
def undefined_type(subject: Subject) -> Iterator[Diagnostic]:
    """A token's type is not one of the six that GGUF defines.

    llama.cpp decodes such a token as nothing. The repair types it as normal, which is a guess.
    """
    if ids := np.flatnonzero(~np.isin(subject.types, list(TokenType))).tolist():
        cause = f"llama.cpp decodes {subject.name(ids)} as nothing, since the type is not one from 1 to 6."
        yield Diagnostic(
            cause,
            f"Type {them(ids)} as normal.",
            repair=retyping(ids, TokenType.NORMAL),
            ids=ids,
            key=KEYS["types"].name,
        )


def _has_byte_tokens(subject: Subject) -> bool:
    loaded = subject.loaded
    return loaded.algorithm in ("spm", "ugm", "plamo2", "plamo3") or (
        loaded.algorithm == "bpe" and loaded.escape_spaces
    )


@rule("T006", "error")
def bytes_missing(subject: Subject) -> Iterator[Diagnostic]:
    """Some bytes have no token to fall back on.

    With the model `llama`, llama.cpp aborts on the first character that needs one, often a newline. Byte-level BPE
    silently drops the byte, which is a warning. It is info where no ordinary text has the byte. The repair, a guess,
    puts the byte tokens back into a run of exactly 256 unused ones.
    """
    tokens, loaded = subject.vocab.tokens, subject.loaded
    if loaded.algorithm == "spm":
        missing = [byte for byte in range(256) if (ids := loaded.recipe.model.byte_ids) and ids[byte] < 0]
        # A space is looked up as U+2581.
        rare, effect = _UNUSED_BYTES | {0x20}, "aborts on text with certain bytes"
    elif loaded.algorithm == "bpe" and loaded.byte_level:
        missing = [byte for byte in range(256) if LETTERS[byte].encode() not in tokens]
        rare, effect = _UNUSED_BYTES | _CONTROL_BYTES, "silently drops certain bytes from text"
    else:
        return
    if not missing:
        return
    runs = [[byte for _, byte in run] for _, run in groupby(enumerate(missing), lambda pair: pair[1] - pair[0])]
    spans = b", ".join(b" to ".join(map(byte_token, sorted({run[0], run[-1]}))) for run in runs).decode()
    cause = f"llama.cpp {effect}: there is no token for {len(missing)} of the 256 bytes ({spans})."
    if rare.issuperset(missing):
        yield Diagnostic(cause, "No ordinary text has such bytes.", severity="info")
    elif loaded.algorithm == "bpe":
        yield Diagnostic(cause, "Compare the file with its source: `ggufvocab verify`.", severity="warning")
    elif (first := _vacated_run(subject)) is not None and not any(text in tokens for text in _BYTE_TOKENS):
        repair = respelling(dict(enumerate(_BYTE_TOKENS, first)), TokenType.BYTE)
        advice = f"Make the unused ids {first} to {first + 255} the byte tokens."
        yield Diagnostic(cause, advice, repair=repair, ids=range(first, first + 256))
    else:
        yield Diagnostic(cause, f"{RESTORE} If the source has none either, llama.cpp cannot run it safely.")


def _vacated_run(subject: Subject) -> int | None:
    edges = np.flatnonzero(np.diff(subject.types == TokenType.UNUSED, prepend=False, append=False)).tolist()
    runs = zip(edges[::2], edges[1::2], strict=True)
    return next((start for start, end in runs if end - start == 256 and end < len(subject.vocab)), None)


@rule("T007", "error")
def bytes_mistyped(subject: Subject) -> Iterator[Diagnostic]:
    """Tokens spelt `<0xNN>` are not typed as bytes.

    llama.cpp then decodes a newline as the text `<0x0A>`, or as nothing. The repair is safe.
    """
    found = map(subject.vocab.id_of, _BYTE_TOKENS) if _has_byte_tokens(subject) else ()
    if ids := [token for token in found if token is not None and subject.types[token] != TokenType.BYTE]:
        cause = f"llama.cpp decodes {subject.name(ids)} wrongly, since the file does not type {them(ids)} as byte."
        yield Diagnostic(
            cause,
            f"Type {them(ids)} as byte.",
            repair=retyping(ids, TokenType.BYTE),
            safe=True,
            ids=ids,
        )


@rule("T008", "error")
def wordpiece_unconverted(subject: Subject) -> Iterator[Diagnostic]:
    """WordPiece tokens are still spelt with `##`.

    llama.cpp expects `▁` before a word's first piece and nothing before the others, so every word becomes unknown.
    The repair is safe.
    """
    if subject.loaded.algorithm != "wpm":
        return
    texts = {token: subject.tokens[token] for token in subject.normal_ids if not subject.is_marker(token)}
    continuing = sum(text.startswith(CONTINUATION) for text in texts.values())
    if continuing > sum(text.startswith(SPACE_MARK) for text in texts.values()):
        spelt = {token: from_word_piece(text) for token, text in texts.items()}
        cause = f"llama.cpp finds no word: it wants ▁ before a word, and {continuing:,} tokens still start with ##."
        yield Diagnostic(cause, "Respell the tokens.", repair=respelling(spelt), safe=True, key=KEYS["tokens"].name)


@rule("T009", "error")
def outside_byte_alphabet(subject: Subject) -> Iterator[Diagnostic]:
    """A normal token of a byte-level BPE is written as plain text, such as `東京` or `two words`.

    Words that were appended to the vocabulary look so. llama.cpp never gives them, and decodes them as `[UNK_BYTE_…]`.
    The repair types them as user-defined, as Hugging Face's added tokens are, which is a guess. It is info for such
    tokens among the learnt ones, as in Command R: the source never gives them either, so the model has not seen them.
    """
    if subject.loaded.algorithm != "bpe" or not subject.loaded.byte_level or not subject.spells_bytes:
        return
    ordinary = subject.types == TokenType.NORMAL
    ordinary[list(subject.special)] = False
    suspects = np.flatnonzero(ordinary & subject.vocab.tokens.matching(OUTSIDE_ALPHABET)).tolist()
    plain = [token for token in suspects if is_utf8(subject.tokens[token])]
    last_learnt = np.flatnonzero(ordinary & subject.is_merged).max(initial=-1)
    for appended, group in groupby(plain, lambda token: token > last_learnt):
        ids = list(group)
        cause = (
            f"llama.cpp never gives {subject.name(ids)}, and decodes {them(ids)} as [UNK_BYTE_…], since the file "
            f"does not spell {them(ids)} in the byte alphabet."
        )
        if appended:
            yield Diagnostic(
                cause, f"Type {them(ids)} as user-defined.", repair=retyping(ids, TokenType.USER_DEFINED), ids=ids
            )
        else:
            yield Diagnostic(cause, "A model that never saw a token does not produce it.", ids=ids, severity="info")
