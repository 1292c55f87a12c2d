"""How each reference turns a token into text."""

import re

from ggufvocab.dialects.recipe import Recipe
from ggufvocab.dialects.source_loading import ABSENT
from ggufvocab.engine.decoders.streaming import DecodeRules
from ggufvocab.engine.models import dna, rwkv
from ggufvocab.errors import InputError
from ggufvocab.spelling import SPACE_MARK, from_letters
from ggufvocab.tokens import TokenType

_SPECIAL = (TokenType.CONTROL, TokenType.UNKNOWN)
_BYTE = re.compile(rb"<0x([0-9A-Fa-f]{2})>")
_LEADING_HEX = re.compile(rb"[0-9A-Fa-f]*")


def _unspaced(*texts: bytes) -> tuple[tuple[bytes, bytes], ...]:
    return tuple((text, text.strip()) for text in texts)


_LLAMA_CLEANUP = _unspaced(b" ?", b" !", b" .", b" ,", b" ' ", b" 's", b" 'm", b" 're", b" 've")
_HF_CLEANUP = _unspaced(b" .", b" ?", b" !", b" ,", b" ' ", b" n't", b" 'm", b" 's", b" 've", b" 're")
_WORDPIECE_CLEANUP = (*_HF_CLEANUP[:7], (b" do not", b" don't"), *_HF_CLEANUP[7:])


def decode_rules(recipe: Recipe, *, skip_special: bool, clean_spaces: bool) -> DecodeRules:
    rules = {"llama.cpp": _llama_cpp, "sentencepiece": _sentencepiece, "hf": _hf}[recipe.decoding](recipe, skip_special)
    cleanup = _LLAMA_CLEANUP if recipe.decoding == "llama.cpp" else _HF_CLEANUP
    if recipe.algorithm in ("ugm", "spm"):
        plain = recipe.types == TokenType.NORMAL
        # A token typed normal can still be the unknown token, or be spelt like a byte.
        plain[
            [token for token in (recipe.unknown_id, *(recipe.byte_ids or ())) if token is not None and token >= 0]
        ] = False
        rules = rules._replace(plain=(recipe.tokens, plain))
    return rules._replace(cleanup=cleanup if clean_spaces else ())


def _byte_of(text: bytes) -> bytes | None:
    match = _BYTE.fullmatch(text)
    return bytes([int(match[1], 16)]) if match else None


def _llama_cpp(recipe: Recipe, skip_special: bool) -> DecodeRules:
    type_of, algorithm = recipe.types.item, recipe.algorithm
    text_of = dna.shown_texts(recipe.tokens) if algorithm == "hybriddna" else recipe.tokens.__getitem__
    is_bpe = recipe.merges is not None

    def hidden(token: int) -> bool:
        return skip_special and type_of(token) in _SPECIAL

    def piece(token: int) -> bytes:
        text, kind = text_of(token), type_of(token)
        if hidden(token):
            return b""
        if algorithm == "rwkv":
            return rwkv.unescape(text)
        if algorithm == "test":
            return b"%x" % token
        if algorithm in ("plamo2", "plamo3"):
            return (kind == TokenType.BYTE and _byte_of(text)) or text
        if kind == TokenType.BYTE:
            digits = _LEADING_HEX.match(text[3:5])
            return bytes([int(digits[0] or b"0", 16) if digits else 0])
        if kind != TokenType.NORMAL:
            return text if kind in (*_SPECIAL, TokenType.USER_DEFINED) else b""
        if not is_bpe or recipe.escape_spaces:
            return text.replace(SPACE_MARK, b" ")
        return text if "soprano" in recipe.rewrites else from_letters(text) or _with_unknown_letters(text)

    def first_piece(token: int) -> bytes | None:
        if is_bpe and recipe.space_prefix:
            return None if hidden(token) else piece(token).removeprefix(b" ")
        return piece(token).removeprefix(b" ") if recipe.strip_first_space else piece(token)

    return DecodeRules(len(recipe.tokens), piece, first_piece)


def _with_unknown_letters(text: bytes) -> bytes:
    letters = [letter.encode() for letter in text.decode(errors="ggufvocab.each-byte")]
    return b"".join(from_letters(one) or b"[UNK_BYTE_0x%b%b]" % (one.hex().encode(), text) for one in letters)


def _sentencepiece(recipe: Recipe, skip_special: bool) -> DecodeRules:
    type_of, tokens = recipe.types.item, recipe.tokens

    def piece(token: int) -> bytes:
        kind = type_of(token)
        if kind == ABSENT:
            raise InputError(f"Id {token} is padding, which SentencePiece does not have.\nUse the llama.cpp dialect.")
        if kind == TokenType.CONTROL and skip_special:
            return b""
        if token == recipe.unknown_id:
            return recipe.unk_surface
        return (kind == TokenType.BYTE and _byte_of(tokens[token])) or tokens[token].replace(SPACE_MARK, b" ")

    def first_piece(token: int) -> bytes | None:
        text = piece(token)
        if not (text and recipe.strip_first_space and tokens[token].startswith(SPACE_MARK)):
            return text or None
        return text[1:] or (None if recipe.collapse_spaces else b"")

    return DecodeRules(
        len(tokens), piece, first_piece, is_byte=lambda token: type_of(token) == TokenType.BYTE, replace="byte"
    )


def _hf(recipe: Recipe, skip_special: bool) -> DecodeRules:
    type_of, tokens = recipe.types.item, recipe.tokens
    by_metaspace = recipe.algorithm == "ugm" and recipe.byte_ids is None and recipe.sums == "per-word"

    def is_skipped(token: int) -> bool:
        return type_of(token) == ABSENT or (skip_special and type_of(token) in _SPECIAL)

    def is_byte(token: int) -> bool:
        return recipe.byte_ids is not None and _byte_of(tokens[token]) is not None

    def render(token: int, is_first: bool) -> bytes:
        text = tokens[token]
        if recipe.algorithm == "wpm":
            return _wordpiece(text, type_of(token) != TokenType.NORMAL, is_first)
        if recipe.byte_level:
            return from_letters(text) or text
        # The Metaspace decoder drops every mark of the first token, not just a leading one.
        space = b"" if is_first and by_metaspace and recipe.strip_first_space else b" "
        return (recipe.byte_ids is not None and _byte_of(text)) or text.replace(SPACE_MARK, space)

    return DecodeRules(
        len(tokens),
        lambda token: b"" if is_skipped(token) else render(token, False),
        lambda token: None if is_skipped(token) else render(token, True),
        is_byte=is_byte,
        is_skipped=is_skipped,
        replace="sequence" if recipe.byte_ids is None else "run",
        strip_space=recipe.strip_first_space and not by_metaspace,
    )


def _wordpiece(stored: bytes, is_added: bool, is_first: bool) -> bytes:
    text = stored.removeprefix(SPACE_MARK) if is_added or stored[:-1].startswith(SPACE_MARK) else b"##" + stored
    if not is_first:
        text = text[2:] if text.startswith(b"##") else b" " + text
    for old, new in _WORDPIECE_CLEANUP:
        text = text.replace(old, new)
    return text
