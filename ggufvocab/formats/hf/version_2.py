"""Version 2.0 of tokenizer.json, which tokenizers 1.0 saves, rewritten as the version 1.0 that says the same.

Version 2.0 takes apart the two pre-tokenizers that both rewrite text and cut it, and this module puts them together:

| Version 2.0 | Version 1.0 |
|---|---|
| The piece normalizer `Metaspace`, and a `Split` before each mark | `Metaspace` |
| The same with `"whitespace_match": "any_unicode"` | `WhitespaceSplit` and `Metaspace` |
| `"byte_level": true` in the model, and the piece normalizer `PrefixSpace` | `ByteLevel` |

Where tokenizers 1.0 runs the same step in another way than 0.23 does, see `recipe/tokenizers_1.py`.
"""

import json
import re

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import from_letters
from ggufvocab.formats.hf import rows
from ggufvocab.formats.hf.rows import Json, Section, UnsupportedStepError, count, flag, text
from ggufvocab.formats.hf.scores import as_tokenizers_reads
from ggufvocab.formats.hf.writer import byte_level, dumps
from ggufvocab.formats.tokenizer_json.fancy_regex import in_oniguruma
from ggufvocab.formats.tokenizer_json.known_fields import require_known
from ggufvocab.patterns.known import GPT2
from ggufvocab.patterns.tree import PatternError

# The fields that version 2.0 may leave out, and version 1.0 may not.
_DEFAULTS: dict[str, Json] = {
    "Split": {"behavior": "Isolated", "invert": False},
    "Digits": {"individual_digits": False},
}
_NO_LIMIT = 1 << 60


def is_version_2(content: str) -> bool:
    """Takes the text of a tokenizer.json, and does not parse it: no string in it can hold a bare quote."""
    return bool(re.search(r'"version"\s*:\s*"2\.0"', content))


def roles_in(content: str) -> dict[str, str]:
    """Returns the `role_to_token` of a valid tokenizer.json, such as {"eos": "</s>"}."""
    found = re.search(r'"role_to_token"\s*:\s*(?=\{)', content)
    named = json.JSONDecoder().raw_decode(content, found.end())[0] if found else {}
    return {role.removesuffix("_token"): token for role, token in named.items() if isinstance(token, str)}


def in_version_1(content: str, source: str) -> str:
    """Returns the text of the version 1.0 file. An unknown field is handed on, for the reader to refuse."""
    # The library writes each number out again and reads it a second time before it runs.
    document = json.loads(content, parse_float=lambda number: as_tokenizers_reads(repr(as_tokenizers_reads(number))))
    model = document["model"]
    is_byte_level = model["type"] == "BPE" and flag(model.pop("byte_level"))
    added = document.get("added_tokens") or []
    normalizers, splitters, decoders = (
        [_step(entry, source) for entry in section.entries(document)]
        for section in (rows.NORMALIZER, rows.PRE_TOKENIZER, rows.DECODER)
    )
    for entry in splitters:
        if entry["type"] in ("Metaspace", "ByteLevel"):
            raise _not_of_version_2("pre-tokenizer", entry, source)
    if is_byte_level:
        _require_byte_alphabet(model, added, source)
        model["byte_fallback"] = False
        has_own_pattern = splitters[-1:] == [_split({"Regex": GPT2}, "Isolated")]
        splitters[len(splitters) - has_own_pattern :] = [byte_level(False, True, has_own_pattern)]
    if model["type"] == "WordPiece" and model["max_input_chars_per_word"] is None:
        model["max_input_chars_per_word"] = _NO_LIMIT
    if piece := document.pop("piece_normalizer", None):
        more, splitters = _piece_normalizer(piece, splitters, document, source)
        normalizers += more

    document["version"] = "1.0"
    document["normalizer"] = _sequence(rows.NORMALIZER, normalizers)
    document["pre_tokenizer"] = _sequence(rows.PRE_TOKENIZER, splitters)
    if document.get("post_processor"):
        document["post_processor"] = _template(document["post_processor"], source)
    if is_byte_level:  # such a model decodes by itself, whatever decoder the file names
        document["decoder"] = byte_level(True, True, True)
    elif document.get("decoder"):
        document["decoder"] = _sequence(rows.DECODER, decoders)
    return dumps(document)


def _step(entry: Json, source: str) -> Json:
    """Returns a normalizer, a pre-tokenizer or a decoder with its defaults filled in, and its pattern rewritten."""
    entry = _DEFAULTS.get(entry["type"], {}) | {name: value for name, value in entry.items() if value is not None}
    if regex := entry.get("pattern", {}).get("Regex"):
        require_known(regex, ("pattern", "syntax"), "pattern", source)
        pattern, syntax = text(regex["pattern"]), text(regex["syntax"])
        try:
            if syntax not in ("fancy_regex", "oniguruma"):
                raise PatternError(f"the syntax {quoted(syntax)} is not supported")
            entry["pattern"] = {"Regex": in_oniguruma(pattern, is_fancy=syntax == "fancy_regex")}
        except PatternError as error:
            raise UnsupportedStepError(source, f"its pattern {quoted(pattern)} has a problem: {error}") from None
    return entry


def _piece_normalizer(piece: Json, splitters: list[Json], document: Json, source: str) -> tuple[list[Json], list[Json]]:
    """Returns the normalizers that must run last, and all the pre-tokenizers."""
    if piece["type"] == "PrefixSpace":
        require_known(piece, ("type",), "piece normalizer", source)
        if splitters and splitters[0]["type"] == "ByteLevel":
            return [], [splitters[0] | {"add_prefix_space": True}]
        return [], [_metaspace(" ", "always", splits=False), *splitters]
    if piece["type"] != "Metaspace":
        raise _not_of_version_2("piece normalizer", piece, source)

    require_known(piece, ("type", "replacement", "prepend", "whitespace_match"), "piece normalizer", source)
    mark, scheme, whitespace = text(piece["replacement"]), piece["prepend"], piece["whitespace_match"]
    splits = splitters[:1] == [_split({"String": mark}, "MergedWithNext")]
    splitters = [_metaspace(mark, scheme, splits=splits), *(splitters[1:] if splits else splitters)]
    if whitespace == "only_space":
        return [], splitters
    if whitespace != "any_unicode":
        raise UnsupportedStepError(source, f"its whitespace_match {quoted(str(whitespace))} is not known")
    if splits and scheme == "always":
        return [], [{"type": "WhitespaceSplit"}, *splitters]
    # Version 1.0 has no pre-tokenizer for this. Normalizers do the same, unless a token is looked for after them.
    if any(token["normalized"] for token in document.get("added_tokens") or ()):
        cause = 'its piece normalizer "Metaspace" joins runs of whitespace after normalized added tokens are cut out'
        raise UnsupportedStepError(source, cause)
    if document["model"]["type"] == "WordLevel" and not document.get("pre_tokenizer"):
        raise UnsupportedStepError(source, 'its piece normalizer "Metaspace" can hand an empty word to WordLevel')
    stripping = {"type": "Strip", "strip_left": True, "strip_right": True}
    joining = {"type": "Replace", "pattern": {"Regex": rf"\s+\x{{{ord(mark):x}}}?"}, "content": mark}
    return [stripping, joining], splitters


def _template(processor: Json, source: str) -> Json:
    """Version 1.0 names each special token and looks the name up in a table. Here the id is its name."""
    if processor["type"] != "TemplateProcessing":
        raise _not_of_version_2("post-processor", processor, source)
    shapes: Json = {"single": [], "pair": [], "special_tokens": {}}
    for shape in "single", "pair":
        for piece in processor[shape]:
            require_known(piece, ("seq", "ids", "type_id"), "template", source)
            type_id = piece.get("type_id") or 0
            if piece.get("seq"):
                shapes[shape].append({"Sequence": {"id": piece["seq"], "type_id": type_id}})
                continue
            for token in piece["ids"]:
                name = str(count(token))
                shapes[shape].append({"SpecialToken": {"id": name, "type_id": type_id}})
                shapes["special_tokens"][name] = {"id": name, "ids": [token], "tokens": [name]}
    return processor | shapes


def _require_byte_alphabet(model: Json, added: list[Json], source: str) -> None:
    """tokenizers 1.0 takes a letter outside the alphabet for its own bytes, where 0.23 does not."""
    cut_out = {token["content"] for token in added}
    for token in model["vocab"]:
        # A longer token in ASCII decodes alike in both, and only `ignore_merges` lets a word match it.
        matters = model.get("ignore_merges") or len(token) == 1 or not token.isascii()
        if matters and token not in cut_out and from_letters(token.encode()) is None:
            cause = f"its model is byte-level, and its token {quoted(token)} is not spelt in the byte alphabet"
            raise UnsupportedStepError(source, cause, "Spell that token as the others are, or make it an added token.")


def _not_of_version_2(noun: str, entry: Json, source: str) -> UnsupportedStepError:
    return UnsupportedStepError(source, f"its {noun} {quoted(str(entry['type']))} is not one of version 2.0")


def _split(pattern: Json, behavior: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def _metaspace(mark: str, scheme: str, *, splits: bool) -> Json:
    return {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme, "split": splits}


def _sequence(section: Section, entries: list[Json]) -> Json:
    return {"type": "Sequence", section.parts_key: entries}
