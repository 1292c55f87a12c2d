"""What each step and each setting does, in words that can follow the name of a tokenizer.

A test fails if a step or a setting has none, or if two of its values read alike. The empty string is for a side that
merely does not do what the other does.
"""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any
from zlib import crc32

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import SPACE_MARK, with_gaps
from ggufvocab.recipe import decode, model, normalize, post, specials, split
from ggufvocab.recipe.step import Step
from ggufvocab.tokens import ABSENT, TokenOptions, TokenType, type_name

Naming = Callable[[int], str]  # a token by its id, as quoted text
# A phrase for each value; a phrase in which {} takes the value; or a function of the step and of a token at issue.
Words = Mapping[Any, str] | str | Callable[[Any, int, Naming], str]


def _either(does: str, otherwise: str = "") -> Words:
    return {True: does, False: otherwise}


def _special(step: specials.MatchSpecials, token: int, name: Naming) -> str:
    found = (one for one in step.tokens if one.id == token)
    kinds = {True: "a special token", False: "an added token"}
    return next((f"takes {quoted(with_gaps(one.text))} for {kinds[one.control]}" for one in found), "")


def _matching(step: specials.MatchSpecials, token: int, name: Naming) -> str:
    options = next((one.options for one in step.tokens if one.id == token), TokenOptions())
    meanings = "with the spaces before it", "with the spaces after it", "only as a whole word", "after normalizing"
    return f"matches {name(token)} {' and '.join(compress(meanings, options)) or 'just as it is written'}"


def _space_spelling(step: model.Model | decode.Pieces, token: int, name: Naming) -> str:
    text = step.tokens[token] if token < len(step.tokens) else b""
    if b" " in text:
        return f"stores {name(token)} with plain spaces"
    return f"stores {name(token)} with U+2581" if SPACE_MARK in text else ""


def _spelling(step: model.Model | decode.Pieces | split.Dna, token: int, name: Naming) -> str:
    return f"spells token {token} as {quoted(step.tokens[token])}" if token < len(step.tokens) else ""


def _piece(step: model.Model, token: int, name: Naming) -> str:
    return f"can make {name(token)} out of ordinary text" if step.pieces[token : token + 1].any() else ""


def _score(step: model.Unigram | model.Spm | model.Plamo, token: int, name: Naming) -> str:
    return f"gives {name(token)} the score {step.scores[token]!s}" if token < len(step.scores) else ""


def _merge(step: model.Bpe, token: int, name: Naming) -> str:
    text = step.tokens[token] if token < len(step.tokens) else b""
    cuts = ((text[:at], step.continuation + text[at:]) for at in range(1, len(text)))
    ranks = [rank for halves in cuts if (rank := step.merges.find(step.separator.join(halves))) is not None]
    return f"builds {name(token)} by merge {min(ranks):,} of its list" if ranks else f"has no merge for {name(token)}"


def _word_marks(step: model.WordPiece, token: int, name: Naming) -> str:
    marks = (step.word_start, "starts a word"), (step.continuation, "continues a word")
    said = [f"{quoted(mark)} before a piece that {place}" for mark, place in marks if mark]
    return f"writes {' and '.join(said)}" if said else ""


def _byte_fallback(step: model.Model, token: int, name: Naming) -> str:
    return "" if step.byte_ids is None else "spells a character that has no token in byte tokens"


def _byte_token(step: model.Model, byte: int, name: Naming) -> str:
    token = step.byte_ids[byte] if step.byte_ids and byte < len(step.byte_ids) else -1
    return f"falls back on token {token} for the byte 0x{byte:02X}" if token >= 0 else ""


def _unknown(step: model.Model | decode.SentencePieces, token: int, name: Naming) -> str:
    found = step.unknown_id
    return "has no unknown token" if found is None else f"takes token {found}, {name(found)}, for the unknown token"


def _type(step: decode.Pieces, token: int, name: Naming) -> str:
    kind = step.types.item(token) if token < len(step.types) else ABSENT
    if kind in (ABSENT, TokenType.CONTROL):
        return f"leaves {name(token)} out {'of decoded text' if kind == ABSENT else 'when it skips special tokens'}"
    return f"decodes {name(token)} as a token of the type {type_name(kind)}"


def _layout(setting: str, what: str) -> Words:
    def words(step: post.Template, token: int, name: Naming) -> str:
        texts = {post.TEXT: "TEXT", post.SECOND_TEXT: "SECOND"}
        items = (
            f"{texts.get(one.id) or name(one.id)}{f':{one.type_id}' if one.type_id else ''}"
            for one in getattr(step, setting)
        )
        return f"lays {what} out as {' '.join(items)}"

    return words


def _rules(setting: str, verb: str) -> Words:
    def words(step: Step, token: int, name: Naming) -> str:
        data = getattr(step, setting)
        return f"{verb} by a charsmap of {len(data):,} bytes with the checksum {crc32(data):08x}"

    return words


def _trimming(step: post.Template, token: int, name: Naming) -> str:
    passes = ["all but a text's first space" if spares else "spaces" for spares in step.trim_offsets]
    return f"trims {' and then '.join(passes)} off a token's offsets" if passes else ""


# What having a step does. A setting's name in braces takes its value.
STEPS: Mapping[type[Step], str] = {
    specials.ReadUtf8: "reads the text as UTF-8",
    specials.MatchSpecials: "cuts special tokens out of the text",
    normalize.Nfc: "composes accents and other marks (NFC)",
    normalize.Nfd: "takes accents and other marks apart from their letters (NFD)",
    normalize.Nfkc: "composes marks and replaces variants such as ligatures (NFKC)",
    normalize.Nfkd: "takes marks apart and replaces variants such as ligatures (NFKD)",
    normalize.Lowercase: "lower-cases the text",
    normalize.StripAccents: "drops combining marks",
    normalize.Nmt: "drops control characters or turns them into spaces",
    normalize.ByteLetters: "spells each byte as a letter while it normalizes",
    normalize.Strip: "strips whitespace from a text",
    normalize.Prepend: "puts {text} before a text",
    normalize.Replace: "replaces {pattern} with {content}",
    normalize.BertNormalizer: "normalizes text as BERT does",
    normalize.Shield: "leaves user-defined tokens unnormalized",
    normalize.Charsmap: "normalizes text by the charsmap",
    normalize.CollapseSpaces: "collapses runs of spaces",
    normalize.Rewrite: "rewrites the text by llama.cpp's rule {rule}",
    split.Split: "splits text by {pattern}",
    split.WhitespaceSplit: "ends a word at any Unicode whitespace",
    split.Whitespace: "splits text at whitespace and where word characters end",
    split.Digits: "sets digits apart",
    split.Punctuation: "splits text at punctuation",
    split.CharDelimiterSplit: "ends a word at {delimiter}",
    split.UnicodeScripts: "starts a word where the script changes",
    split.FixedLength: "cuts text into words of length {length}",
    split.BertPreTokenizer: "ends a word at whitespace and punctuation",
    split.KeepWhole: "keeps user-defined tokens whole while it merges",
    split.Metaspace: "marks the start of a word with {replacement}",
    split.AddSpace: "puts a space before a text that has none",
    split.ByteLevel: "looks a word up by its bytes",
    split.MarkLines: "puts a space before each line",
    split.Dna: "cuts DNA into runs of six bases",
    model.Unigram: "picks the pieces with the best sum of scores (Unigram)",
    model.Spm: "merges pieces in the order of their scores",
    model.Bpe: "merges pieces by a list of pairs",
    model.WordPiece: "takes the longest piece that fits (WordPiece)",
    model.WordLevel: "looks each word up whole",
    model.Rwkv: "takes the longest token that fits (RWKV)",
    model.Plamo: "picks pieces as PLaMo does",
    model.HashedChunks: "hashes chunks of the text",
    post.Template: "adds special tokens round a text",
    decode.Pieces: "decodes each token as it is spelt",
    decode.LlamaPieces: "decodes each token by llama.cpp's rules",
    decode.SentencePieces: "decodes each token by SentencePiece's rules",
    decode.Denormalize: "rewrites decoded text by a charsmap",
    decode.Join: "joins decoded tokens with {separator}",
    decode.DecodeByteLevel: "decodes the byte alphabet",
    decode.DecodeByteFallback: "decodes byte tokens to their bytes",
    decode.DecodeMetaspace: "decodes {replacement} as a space",
    decode.DecodeWordPiece: "joins a decoded piece that starts with {prefix} to the one before",
    decode.DecodeBpe: "decodes the suffix {suffix} as a space",
    decode.DecodeCtc: "drops repeats and {pad} when it decodes, and takes {delimiter} for a space",
    decode.DecodeReplace: "replaces {pattern} with {content} when it decodes",
    decode.DecodeStrip: "strips {content} from decoded text, {start} from its start and {stop} from its end",
    decode.CleanSpaces: "tidies decoded spaces by the rules of {rules}",
}

_CLEANING = _either("drops the space before punctuation when it decodes")
_KEEP = {
    "isolated": "makes each match a word of its own",
    "removed": "drops each match",
    "merged-with-previous": "joins each match to the word before it",
    "merged-with-next": "joins each match to the word after it",
    "contiguous": "makes one word of each run of matches",
}
# By the name of a setting, or by the step's class and that name where it means something else in other steps. Of
# several wordings, the first that tells the sides apart is used. A setting that `STEPS` has in braces needs none.
SETTINGS: Mapping[str, Words | tuple[Words, ...]] = {
    "on_invalid": {
        "replace": "reads each byte that is not UTF-8 as U+FFFD",
        "allow-surrogates": "lets surrogates through, and reads other bytes that are not UTF-8 as U+FFFD",
        "keep": "keeps bytes that are not UTF-8",
    },
    "MatchSpecials.tokens": (_special, _matching),
    "searches_anew": _either(
        "looks for added tokens inside a refused one, and not inside stripped spaces",
        "looks for added tokens inside stripped spaces, and not inside a refused one",
    ),
    "by_position": _either("puts a space before a text whose start a normalizer deletes"),
    "by_id": _either("decodes an added token by its id and flags", "decodes an added token by its spelling"),
    "order": {
        "leftmost": "takes the first of two special tokens that overlap",
        "longest": "takes the longer of two special tokens that overlap",
    },
    # Normalizers
    "unicode": "knows the characters of Unicode {}",
    "left": _either("strips whitespace from the start of a text"),
    "right": _either("strips whitespace from the end of a text"),
    "clean": _either("drops control characters"),
    "pad_ideographs": _either("makes each ideograph a word"),
    "lowercase": _either("lower-cases the text"),
    "decompose": {
        "no": "leaves accented characters whole",
        "first": "keeps only the first part of a decomposed character",
        "full": "keeps every part of a decomposed character",
    },
    "drop_marks": {
        "none": "keeps combining marks",
        "nonspacing": "drops only the combining marks that take no room",
        "all": "drops all combining marks",
    },
    "drop_control_spaces": _either("deletes U+000B, U+000C and U+0085", "ends a word at U+000B, U+000C and U+0085"),
    "Shield.texts": "leaves {} unnormalized",
    "prefixes": _either("leaves even the start of a user-defined token unnormalized"),
    "blob": _rules("blob", "normalizes text"),
    "by_grapheme": _either("normalizes a letter and its marks as one", "normalizes the longest match at each place"),
    "by_piece": _either("keeps the spaces inside one replacement and drops a final U+2581"),
    # Pre-tokenizers
    "keep": _KEEP,
    "invert": _either("splits at what its pattern does not match", "splits at what its pattern matches"),
    "individual": _either("makes each digit a word", "keeps a run of digits together"),
    "KeepWhole.texts": "keeps {} whole while it merges",
    "Metaspace.prefix": _either("puts a space before the text"),
    "after_special": _either("puts a space after a special token"),
    "before_space": _either("puts a space before a text that starts with one already"),
    "on_blank": _either("puts a space before a text that is all spaces"),
    "on_deleted": _either("puts a space before a text of which the charsmap leaves nothing"),
    "Metaspace.suffix": _either("puts a space after the text"),
    "split": _either("starts a new word at each space"),
    "marks_spaces": _either("writes each space as U+2581"),
    "Dna.tokens": _spelling,
    "auto_tags": _either("takes any long run of bases for DNA", "needs tags round DNA"),
    # Models
    "tokens": (_space_spelling, _spelling),
    "pieces": _piece,
    "unknown_id": _unknown,
    "byte_ids": (_byte_fallback, _byte_token),
    "scores": _score,
    "unknown_score": "gives an unknown character the score {}",
    "sums": {
        "float32": "adds scores in 32 bits",
        "mixed": "adds scores in 64 bits and stores them in 32",
        "float64": "adds scores in 64 bits",
    },
    "bytes_by_run": _either("falls back on bytes for a whole run of unknown text", "falls back on bytes by character"),
    "on_unknown": {
        "fuse": "gives one unknown token for a run of characters that have no token",
        "each": "gives an unknown token for each character that has none",
        "drop": "drops a character that has no token",
        "fail": "aborts on a character that has no token",
    },
    "frozen": "keeps {} whole while it merges",
    "unused": "splits {} up again after merging",
    "merges": _merge,
    "Bpe.separator": "parts the halves of a merge with {}",
    "whole_words": {
        "no": "builds every word by merging",
        "newlines": "takes a run of newlines whole if it is a token",
        "all": "takes a word whole if it is a token",
    },
    "last_merge_wins": _either(
        "ranks a merge that is listed twice by its last place", "ranks such a merge by its first place"
    ),
    "unknown_merges": _either("lets a character that has no token take part in a merge"),
    "Bpe.continuation": "writes {} before a piece that continues a word",
    "word_end": "writes {} after a piece that ends a word",
    "WordPiece.tokens": (_word_marks, _spelling),
    "word_start": _word_marks,
    "WordPiece.continuation": _word_marks,
    "max_word_chars": "treats a word of over {} characters as unknown",
    "segment": _either("sets tags and runs of a character apart first"),
    # The post-processor
    "single": _layout("single", "a text"),
    "pair": _layout("pair", "a pair of texts"),
    "trim_offsets": _trimming,
    "missing": "fails for want of a token for {}",
    # Decoders
    "types": _type,
    "spelling": {
        "marks": "decodes U+2581 as a space",
        "letters": "decodes the byte alphabet",
        "plain": "decodes a token as it is spelt",
        "rwkv": "decodes backslash escapes",
        "plamo": "decodes a token as PLaMo does",
        "test": "decodes a token as its id",
    },
    "LlamaPieces.strip_space": {
        "no": "keeps a space at the start of decoded text",
        "first": "drops a space from the start of the first token",
        "shown": "drops a space from the start of the first token that it shows",
    },
    "strip_space": _either("drops a space from the start of decoded text"),
    "strip_all_spaces": _either("drops every space from the start of decoded text"),
    "unk_surface": "decodes the unknown token as {}",
    "charsmap": _rules("charsmap", "rewrites decoded text"),
    "drop_first": _either("drops the spaces of the first decoded token"),
    "cleanup": _CLEANING,
    "on": _CLEANING,
}
