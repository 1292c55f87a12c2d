"""From a recipe's decoding steps to the rules that the compiled decoder follows, token by token where it can.

The second half has Hugging Face's decoders in plain Python, each from a list of texts to another.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from ggufvocab.base.spelling import MARK, SPACE_MARK, byte_of, from_letters, rwkv_bytes, to_letters, with_spaces
from ggufvocab.engine.build import normalizer
from ggufvocab.engine.decoders.streaming import DecodeRules
from ggufvocab.errors import InputError
from ggufvocab.recipe import Recipe, decode
from ggufvocab.recipe.normalize import Charsmap
from ggufvocab.recipe.split import ByteLevel
from ggufvocab.recipe.step import Pattern
from ggufvocab.tokens import ABSENT, TokenType

_SPECIAL = (TokenType.CONTROL, TokenType.UNKNOWN)
_LEADING_HEX = re.compile(rb"[0-9A-Fa-f]*")
_UNMARKING = (decode.DecodeReplace(Pattern(MARK, is_regex=False), " "), *map(decode.DecodeMetaspace, (False, True)))
_STRIP_SPACE = decode.DecodeStrip(" ", 1, 0)


def decode_rules(recipe: Recipe, *, skip_special: bool, clean_spaces: bool | None) -> DecodeRules:
    """The rules for decoding by `recipe`. `clean_spaces` overrides the recipe's own setting unless it is None."""
    first, *steps, cleaning = recipe.decode
    assert isinstance(first, decode.Pieces) and isinstance(cleaning, decode.CleanSpaces)
    cleaning = cleaning if clean_spaces is None else replace(cleaning, on=clean_spaces)
    if isinstance(first, decode.LlamaPieces):
        rules = _llama_cpp(first, skip_special)
    elif isinstance(first, decode.SentencePieces):
        rules = _sentencepiece(first, skip_special)
    else:
        rules = _hf(_as_matched(first, recipe), steps, cleaning, skip_special)
    if denormalize := recipe.find(decode.Denormalize):
        rewrite = normalizer([Charsmap(denormalize.charsmap)])
        return rules._replace(rewrite=lambda text: decoded([cleaning], [rewrite(text.encode()).decode()])[0])
    pairs = CLEANUPS[cleaning.rules] if cleaning.on else ()
    return rules._replace(cleanup=tuple((old.encode(), new.encode()) for old, new in pairs))


def _as_byte(text: bytes) -> bytes | None:
    return None if (byte := byte_of(text)) is None else bytes([byte])


def _llama_cpp(step: decode.LlamaPieces, skip_special: bool) -> DecodeRules:
    tokens, type_of, spelling = step.tokens, step.types.item, step.spelling

    def hidden(token: int) -> bool:
        return skip_special and type_of(token) in _SPECIAL

    def piece(token: int) -> bytes:
        text, kind = tokens[token], type_of(token)
        if hidden(token):
            return b""
        if spelling == "rwkv":
            return rwkv_bytes(text)
        if spelling == "test":
            return b"%x" % token
        if spelling == "plamo":
            return (kind == TokenType.BYTE and _as_byte(text)) or text
        if kind == TokenType.BYTE:
            digits = _LEADING_HEX.match(text[3:5])
            return bytes([int(digits[0] or b"0", 16) if digits else 0])
        if kind != TokenType.NORMAL:
            return text if kind in (*_SPECIAL, TokenType.USER_DEFINED) else b""
        if spelling == "letters":
            return from_letters(text) or _with_unknown_letters(text)
        return with_spaces(text) if spelling == "marks" else text

    def first_piece(token: int) -> bytes | None:
        if step.strip_space == "shown" and hidden(token):
            return None
        return piece(token) if step.strip_space == "no" else piece(token).removeprefix(b" ")

    plain = (tokens, step.types == TokenType.NORMAL) if spelling == "marks" else None
    return DecodeRules(len(tokens), piece, first_piece, plain=plain)


def _with_unknown_letters(text: bytes) -> bytes:
    letters = [letter.encode() for letter in text.decode(errors="ggufvocab.each-byte")]
    return b"".join(from_letters(letter) or b"[UNK_BYTE_0x%b%b]" % (letter.hex().encode(), text) for letter in letters)


def _sentencepiece(step: decode.SentencePieces, skip_special: bool) -> DecodeRules:
    type_of, tokens = step.types.item, step.tokens

    def piece(token: int) -> bytes:
        kind = type_of(token)
        if kind == ABSENT:
            raise InputError(f"Id {token} is padding, which SentencePiece does not have.\nUse the llama.cpp dialect.")
        if kind == TokenType.CONTROL and skip_special:
            return b""
        if token == step.unknown_id:
            return step.unk_surface
        return (kind == TokenType.BYTE and _as_byte(tokens[token])) or with_spaces(tokens[token])

    def first_piece(token: int) -> bytes | None:
        text = piece(token)
        if not (text and step.strip_space and tokens[token].startswith(SPACE_MARK)):
            return text or None
        return text[1:] or (None if step.strip_all_spaces else b"")

    def is_byte(token: int) -> bool:
        return bool(type_of(token) == TokenType.BYTE)

    plain = step.types == TokenType.NORMAL
    if step.unknown_id is not None:
        plain[step.unknown_id] = False
    return DecodeRules(len(tokens), piece, first_piece, is_byte=is_byte, replace="byte", plain=(tokens, plain))


def _hf(
    pieces: decode.Pieces, steps: Sequence[decode.Decoder], cleaning: decode.CleanSpaces, skip_special: bool
) -> DecodeRules:
    type_of, tokens = pieces.types.item, pieces.tokens
    by_token = list(takewhile(lambda step: isinstance(step, BY_TOKEN), steps))
    rest = list(steps[len(by_token) :])

    def take(step: decode.Decoder) -> bool:
        """Removes `step` if it comes next, and returns whether it did."""
        if rest[:1] != [step]:
            return False
        del rest[0]
        return True

    byte_level = take(decode.DecodeByteLevel())
    byte_fallback = not byte_level and take(decode.DecodeByteFallback())
    gap = b" " if not (byte_level or byte_fallback) and take(decode.Join(" ")) else b""
    strip_space = (take(decode.Join()) or byte_level or bool(gap)) and take(_STRIP_SPACE)

    def is_skipped(token: int) -> bool:
        return bool(type_of(token) == ABSENT or (skip_special and type_of(token) == TokenType.CONTROL))

    def rewritten(token: int, is_first: bool) -> bytes:
        text = tokens[token].decode(errors="surrogateescape")
        for step in by_token:
            text = token_text(step, text, is_first=is_first)
        return text.encode(errors="surrogateescape")

    def render(token: int, is_first: bool) -> bytes:
        text = rewritten(token, is_first) if by_token else tokens[token]
        if byte_level:
            return from_letters(text) or text
        return (byte_fallback and _as_byte(text)) or (text if is_first else gap + text)

    def at_once(ids: list[int]) -> str:
        texts = [tokens[token].decode(errors="replace") for token in ids if not is_skipped(token)]
        return "".join(decoded([*steps, cleaning], texts))

    only_unmarks = len(by_token) == 1 and by_token[0] in _UNMARKING and not (byte_level or gap)
    return DecodeRules(
        len(tokens),
        lambda token: b"" if is_skipped(token) else render(token, False),
        lambda token: None if is_skipped(token) else render(token, True),
        is_byte=lambda token: byte_fallback and byte_of(tokens[token]) is not None,
        is_skipped=is_skipped,
        replace="run" if byte_fallback else "sequence",
        strip_space=strip_space,
        plain=(tokens, (pieces.types == TokenType.NORMAL) & ~tokens.starting_with(b"<")) if only_unmarks else None,
        # An earlier step could make or unmake a byte token.
        at_once=at_once if rest or (byte_fallback and by_token and not only_unmarks) else None,
    )


def _as_matched(pieces: decode.Pieces, recipe: Recipe) -> decode.Pieces:
    """`pieces`, with the normalized text of each added token that is matched after normalizing, as it decodes."""
    late = [
        special for special in recipe.specials.tokens if special.options.normalized and special.id < len(pieces.tokens)
    ]
    texts = {}
    if late and recipe.normalize:
        normalize = normalizer(recipe.normalize)
        texts = {special.id: text for special in late if (text := normalize(special.text)) != special.text}
    types = pieces.types
    if texts and not pieces.by_id:  # a token is then special only if its normalized text is that of a special one
        controls, types = {special.text for special in recipe.specials.tokens if special.control}, types.copy()
        types[list(texts)] = [TokenType.CONTROL if text in controls else TokenType.NORMAL for text in texts.values()]
    if pieces.by_id and recipe.find(ByteLevel):
        for special in recipe.specials.tokens:
            data = texts.get(special.id, special.text)
            if recipe.model.pieces[special.id]:  # the model's own entry wins, and is read letter by letter
                data = b"".join(from_letters(char) or char for char in map(str.encode, special.text.decode()))
            texts[special.id] = to_letters(data)
    return decode.Pieces(pieces.tokens.with_items(texts), types) if texts else pieces


def _unspaced(*texts: str) -> tuple[tuple[str, str], ...]:
    return tuple((text, text.strip()) for text in texts)


CLEANUPS = {
    "llama.cpp": _unspaced(" ?", " !", " .", " ,", " ' ", " 's", " 'm", " 're", " 've"),
    "transformers": _unspaced(" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"),
}
_WORDPIECE_CLEANUP = (*CLEANUPS["transformers"][:7], (" do not", " don't"), *CLEANUPS["transformers"][7:])
# What these make of a text depends only on whether it is the first.
BY_TOKEN = (decode.DecodeReplace, decode.DecodeMetaspace, decode.DecodeWordPiece, decode.DecodeStrip)


def decoded(steps: Iterable[decode.Decoder], texts: list[str]) -> list[str]:
    """Runs `steps` in order on the texts of some tokens."""
    for step in steps:
        texts = list(_run(step, texts))
    return texts


def token_text(step: decode.Decoder, text: str, *, is_first: bool) -> str:
    """What one of the steps in `BY_TOKEN` makes of one token's text."""
    match step:
        case decode.DecodeReplace() if step.pattern.is_regex or not step.pattern.text:
            from ggufvocab.patterns.regex_words import substitute

            return substitute(step.pattern, step.content, text)
        case decode.DecodeReplace():
            return text.replace(step.pattern.text, step.content)
        case decode.DecodeMetaspace():
            return text.replace(step.replacement, "" if is_first and step.drop_first else " ")
        case decode.DecodeWordPiece():
            if not is_first:
                text = text.removeprefix(step.prefix) if text.startswith(step.prefix) else " " + text
            return _cleaned(text, _WORDPIECE_CLEANUP if step.cleanup else ())
        case decode.DecodeStrip():
            start = min(step.start, len(text) - len(text.lstrip(step.content)))
            return text[start : max(len(text) - step.stop, len(text.rstrip(step.content)))]
    raise TypeError(step)


def _run(step: decode.Decoder, texts: list[str]) -> Iterable[str]:
    match step:
        case decode.Join():
            return [step.separator.join(texts)]
        case decode.DecodeByteLevel():
            return [b"".join(from_letters(data) or data for data in map(str.encode, texts)).decode(errors="replace")]
        case decode.DecodeByteFallback():
            return _from_byte_tokens(texts)
        case decode.DecodeBpe():
            return (text.replace(step.suffix, " " if at < len(texts) - 1 else "") for at, text in enumerate(texts))
        case decode.DecodeCtc():
            kept = (text.replace(step.pad, "") for text, _ in groupby(texts))
            if step.cleanup:
                kept = (_cleaned(text, _WORDPIECE_CLEANUP).replace(step.delimiter, " ") for text in kept)
            return filter(None, kept)
        case decode.CleanSpaces():
            return [_cleaned("".join(texts), CLEANUPS[step.rules] if step.on else ())]
    return (token_text(step, text, is_first=not at) for at, text in enumerate(texts))


def _from_byte_tokens(texts: list[str]) -> Iterator[str]:
    for are_bytes, group in groupby(texts, lambda text: byte_of(text.encode()) is not None):
        if not are_bytes:
            yield from group
            continue
        run = bytes(byte_of(text.encode()) or 0 for text in group)
        try:
            yield run.decode()
        except UnicodeDecodeError:
            yield from "\ufffd" * len(run)


def _cleaned(text: str, rules: Sequence[tuple[str, str]]) -> str:
    for old, new in rules:
        text = text.replace(old, new)
    return text
