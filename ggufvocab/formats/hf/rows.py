"""How tokenizer.json spells things: a row for each step, the fields that are known, and Unigram's scores."""

import base64
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import CONTINUATION
from ggufvocab.errors import VocabError
from ggufvocab.recipe import decode, normalize, split
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.tokens import TokenOptions

Json = dict[str, Any]
_REQUIRED = object()


class UnsupportedStepError(VocabError):
    def __init__(self, source: str, cause: str, step: str = "Take that step out of the tokenizer.json.") -> None:
        super().__init__(f"{source} cannot be run exactly: {cause}.\n{step}")
        self.cause = cause


def _of_type(kind: Any) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if type(value) is not kind or (kind is int and value < 0):
            raise TypeError(f"{value!r} is not a usable {kind.__name__}")
        return value.encode().decode() if kind is str else value  # JSON can spell a lone surrogate, and UTF-8 cannot

    return checked


flag, count, text = _of_type(bool), _of_type(int), _of_type(str)


def _character(value: Any) -> str:
    if len(text(value)) != 1:
        raise ValueError(f"{value!r} is not one character")
    return str(value)


def _length(value: Any) -> int:
    if not count(value):
        raise ValueError("a length cannot be 0")
    return int(value)


class Setting(NamedTuple):
    """A step's setting under its name in the file."""

    name: str
    read: Callable[[Any], Any]
    write: Callable[[Any], Any] = lambda value: value
    default: Any = _REQUIRED


class Row(NamedTuple):
    name: str
    step: type[Step]
    keys: Mapping[str, Setting] = MappingProxyType({})  # by the step's field
    # For the few steps whose settings do not match the file's keys one for one.
    read_rest: Callable[[Json], Json] = lambda entry: {}
    write_rest: Callable[[Any], Json] = lambda step: {}

    def read(self, entry: Json) -> Step:
        values = {
            field: key.read(entry[key.name] if key.default is _REQUIRED else entry.get(key.name, key.default))
            for field, key in self.keys.items()
        }
        return self.step(**values, **self.read_rest(entry))

    def write(self, step: Step) -> Json:
        values = {key.name: key.write(getattr(step, field)) for field, key in self.keys.items()}
        return {"type": self.name, **values, **self.write_rest(step)}


_BEHAVIORS = {
    "Isolated": "isolated",
    "Removed": "removed",
    "MergedWithPrevious": "merged-with-previous",
    "MergedWithNext": "merged-with-next",
    "Contiguous": "contiguous",
}
_KEEP = Setting("behavior", _BEHAVIORS.__getitem__, {keep: name for name, keep in _BEHAVIORS.items()}.get, "Isolated")
_PATTERN = Setting(
    "pattern",
    lambda found: Pattern(text(found["Regex"])) if "Regex" in found else Pattern(text(found["String"]), False),
    lambda pattern: {"Regex" if pattern.is_regex else "String": pattern.text},
)
_CONTENT = Setting("content", text)
_REPLACEMENT = Setting("replacement", _character)
_CLEANUP = Setting("cleanup", flag, default=True)


def _scheme(entry: Json) -> str:
    scheme = entry.get("prepend_scheme", "always") if entry.get("add_prefix_space") is not False else "never"
    if scheme not in ("always", "first", "never"):
        raise ValueError(f"{scheme!r} is no prepend scheme")
    return str(scheme)


def prepend_scheme_of(step: split.Metaspace) -> str:
    return "never" if not step.prefix else "always" if step.after_special else "first"


def _accents(entry: Json) -> Json:
    strips = flag(entry["lowercase"] if entry.get("strip_accents") is None else entry["strip_accents"])
    return {} if strips else {"decompose": "no", "drop_marks": "none"}


NORMALIZERS = (
    Row("NFC", normalize.Nfc),
    Row("NFD", normalize.Nfd),
    Row("NFKC", normalize.Nfkc),
    Row("NFKD", normalize.Nfkd),
    Row("Lowercase", normalize.Lowercase),
    Row("StripAccents", normalize.StripAccents),
    Row("Nmt", normalize.Nmt),
    Row("ByteLevel", normalize.ByteLetters),
    Row("Strip", normalize.Strip, {"left": Setting("strip_left", flag), "right": Setting("strip_right", flag)}),
    Row("Prepend", normalize.Prepend, {"text": Setting("prepend", text)}),
    Row("Replace", normalize.Replace, {"pattern": _PATTERN, "content": _CONTENT}),
    Row(
        "BertNormalizer",
        normalize.BertNormalizer,
        {
            "clean": Setting("clean_text", flag),
            "pad_ideographs": Setting("handle_chinese_chars", flag),
            "lowercase": Setting("lowercase", flag),
        },
        _accents,
        lambda step: {"strip_accents": step.drop_marks != "none"},
    ),
    Row(
        "Precompiled",
        normalize.Charsmap,
        {
            "blob": Setting(
                "precompiled_charsmap",
                lambda encoded: base64.b64decode(encoded or ""),
                lambda blob: base64.b64encode(blob).decode(),
            )
        },
        lambda entry: {"by_grapheme": True},
    ),
)

# ByteLevel is up to three steps, so the reader and the writer see to it themselves.
PRE_TOKENIZERS = (
    Row("Split", split.Split, {"pattern": _PATTERN, "keep": _KEEP, "invert": Setting("invert", flag, default=False)}),
    Row("WhitespaceSplit", split.WhitespaceSplit),
    Row("Whitespace", split.Whitespace),
    Row("Digits", split.Digits, {"individual": Setting("individual_digits", flag)}),
    Row("Punctuation", split.Punctuation, {"keep": _KEEP}),
    Row("CharDelimiterSplit", split.CharDelimiterSplit, {"delimiter": Setting("delimiter", _character)}),
    Row("UnicodeScripts", split.UnicodeScripts),
    Row("FixedLength", split.FixedLength, {"length": Setting("length", _length, default=5)}),
    Row("BertPreTokenizer", split.BertPreTokenizer),
    Row(
        "Metaspace",
        split.Metaspace,
        {
            "replacement": _REPLACEMENT,
            "split": Setting("split", lambda value: value is None or flag(value), default=True),
        },
        lambda entry: {"prefix": _scheme(entry) != "never", "after_special": _scheme(entry) == "always"},
        lambda step: {"prepend_scheme": prepend_scheme_of(step)},
    ),
)

DECODERS = (
    Row("Fuse", decode.Join),
    Row("ByteFallback", decode.DecodeByteFallback),
    Row(
        "ByteLevel",
        decode.DecodeByteLevel,
        write_rest=lambda step: {"add_prefix_space": True, "trim_offsets": True, "use_regex": True},
    ),
    Row(
        "Metaspace",
        decode.DecodeMetaspace,
        {"replacement": _REPLACEMENT},
        lambda entry: {"drop_first": _scheme(entry) != "never"},
        lambda step: {"prepend_scheme": "always" if step.drop_first else "never", "split": True},
    ),
    Row(
        "WordPiece",
        decode.DecodeWordPiece,
        {"prefix": Setting("prefix", text, default=CONTINUATION.decode()), "cleanup": _CLEANUP},
    ),
    Row("BPEDecoder", decode.DecodeBpe, {"suffix": Setting("suffix", text)}),
    Row(
        "CTC",
        decode.DecodeCtc,
        {"pad": Setting("pad_token", text), "delimiter": Setting("word_delimiter_token", text), "cleanup": _CLEANUP},
    ),
    Row("Replace", decode.DecodeReplace, {"pattern": _PATTERN, "content": _CONTENT}),
    Row(
        "Strip",
        decode.DecodeStrip,
        {"content": Setting("content", _character), "start": Setting("start", count), "stop": Setting("stop", count)},
    ),
)


class PipelinePart(NamedTuple):
    key: str
    parts_key: str  # of a Sequence
    noun: str
    rows: tuple[Row, ...] = ()

    def entries(self, document: Json) -> list[Json]:
        """The document's steps of this section, with each Sequence taken apart."""

        def flattened(entry: Json | None) -> Iterator[Json]:
            if entry and entry["type"] == "Sequence":
                for part in entry[self.parts_key]:
                    yield from flattened(part)
            elif entry:
                yield entry

        return list(flattened(document.get(self.key)))


NORMALIZER = PipelinePart("normalizer", "normalizers", "normalizer", NORMALIZERS)
PRE_TOKENIZER = PipelinePart("pre_tokenizer", "pretokenizers", "pre-tokenizer", PRE_TOKENIZERS)
POST_PROCESSOR = PipelinePart("post_processor", "processors", "post-processor")
DECODER = PipelinePart("decoder", "decoders", "decoder", DECODERS)


_TOP_LEVEL = ("version", "truncation", "padding", "role_to_token", "added_tokens", "model")
_OF_TOKEN = ("id", "content", "special", "control", *TokenOptions._fields)
_OF_MODEL = (
    *("type", "vocab", "merges", "unk_token", "unk_id", "dropout", "fuse_unk", "byte_fallback", "ignore_merges"),
    *("continuing_subword_prefix", "end_of_word_suffix", "max_input_chars_per_word", "cache_capacity"),
)
# The fields that no row has as a key. The library passes over one that belongs to another step, and so do we.
_OF_STEP = (
    *("type", "strip_accents", "prepend_scheme", "str_rep", "add_prefix_space", "trim_offsets", "use_regex"),
    *("single", "pair", "special_tokens", "cls", "sep"),
)
_SECTIONS = (NORMALIZER, PRE_TOKENIZER, POST_PROCESSOR, DECODER)


def require_known_version(document: Json, source: str) -> None:
    if (version := document.get("version", "1.0")) not in ("1.0", "2.0"):
        cause = f'its version is {quoted(str(version))}, and ggufvocab reads the versions "1.0" and "2.0"'
        raise UnsupportedStepError(source, cause, "Upgrade ggufvocab, or save the file with tokenizers 0.23 or 1.0.")


def require_known_fields(document: Json, source: str) -> None:
    """Refuses a document of version 1.0 that has an unknown field, since that could change the ids."""
    require_known(document, (*_TOP_LEVEL, *(section.key for section in _SECTIONS)), "top level", source)
    require_known(document["model"], _OF_MODEL, "model", source)
    for token in document.get("added_tokens") or ():
        require_known(token, _OF_TOKEN, "added token", source)
    of_step = {*_OF_STEP, *(key.name for section in _SECTIONS for row in section.rows for key in row.keys.values())}
    for section in _SECTIONS:
        for entry in section.entries(document):
            require_known(entry, of_step, f"{section.noun} {quoted(str(entry['type']))}", source)


def require_known(entry: Json, known: Collection[str], noun: str, source: str) -> None:
    """Refuses an entry that gives a value to any other field than these."""
    for name, value in entry.items():
        if name not in known and value is not None:
            cause = f"its {noun} has the field {quoted(name)}, which is not known here and could change the ids"
            raise UnsupportedStepError(source, cause, "Upgrade ggufvocab, or take the field out if it changes no id.")


_POWERS = [float(f"1e{power}") for power in range(309)]


def as_tokenizers_reads(number: str) -> float:
    """Returns the float that the tokenizers library reads for `number`, which can be one bit off and so break a tie.

    It rounds the digits that fit 64 bits to a double, and then scales that by a power of ten, rounding again.
    """
    whole, _, fraction = number.partition(".")
    if fraction.isdigit() and len(number) <= 20:  # the usual case, in which all the digits fit
        return float(whole + fraction) / _POWERS[len(fraction)]
    mantissa, _, exponent = number.lower().partition("e")
    whole, _, fraction = mantissa.lstrip("-").partition(".")
    digits = (whole + fraction).lstrip("0") or "0"
    kept = digits[:20] if int(digits[:20]) < 1 << 64 else digits[:19]
    power = int(exponent or 0) - len(fraction) + len(digits) - len(kept)
    if abs(power) >= len(_POWERS):
        return float(number)
    value = float(int(kept)) * _POWERS[power] if power >= 0 else float(int(kept)) / _POWERS[-power]
    return -value if number.startswith("-") else value


def score_text(score: float) -> str:
    """A number that the tokenizers library reads as exactly `score`; if possible, one that other readers do too."""
    if as_tokenizers_reads(shortest := repr(score)) == score:
        return shortest
    exact, fitting = Decimal(score), []
    for digits in (17, 18, 19):
        power = exact.adjusted() + 1 - digits
        nearest = int(exact.scaleb(-power).to_integral_value())
        step = max(1, int(math.ulp(nearest)))
        texts = (str(Decimal(nearest + nudge).scaleb(power)) for nudge in (0, step // 2, -step // 2, step, -step))
        for number in texts:
            if as_tokenizers_reads(number) == score:
                if float(number) == score:
                    return number
                fitting.append(number)
    return next(iter(fitting), shortest)


def narrowed(scores: NDArray[Any]) -> NDArray[np.floating[Any]]:
    """Returns the scores as float32 if that rounds none of them, and otherwise unchanged."""
    with np.errstate(over="ignore"):
        single = scores.astype(np.float32)
    return single if np.array_equal(single, scores) else scores
