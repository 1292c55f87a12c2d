"""Version 2.0 of tokenizer.json, which tokenizers 1.0 saves, rewritten as the version 1.0 that says the same.

Version 2.0 takes apart the two pre-tokenizers that both rewrite text and cut it, and this module puts them together:

| Version 2.0 | Version 1.0 |
|---|---|
| The piece normalizer `Metaspace`, and a `Split` before each mark | `Metaspace` |
| The same with `"whitespace_match": "any_unicode"` | `WhitespaceSplit` and `Metaspace` |
| `"byte_level": true` in the model, and the piece normalizer `PrefixSpace` | `ByteLevel` |

Where tokenizers 1.0 runs the same step in another way than 0.23 does, see `dialects/hf.py`.
"""

import json
import re

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import from_letters
from ggufvocab.formats.files import object_under
from ggufvocab.formats.hf import rows
from ggufvocab.formats.hf.rows import (
    Json,
    PipelinePart,
    UnsupportedStepError,
    as_tokenizers_reads,
    count,
    flag,
    require_known,
    text,
)
from ggufvocab.formats.hf.writer import byte_level, dumps, split_entry
from ggufvocab.patterns.known import GPT2
from ggufvocab.patterns.tree import PatternError

# The fields that version 2.0 may leave out, and version 1.0 may not.
_DEFAULTS: dict[str, Json] = {
    "Split": {"behavior": "Isolated", "invert": False},
    "Digits": {"individual_digits": False},
}
_NO_LIMIT = 1 << 60


def is_version_2(content: str | bytes) -> bool:
    """Takes the text of a tokenizer.json, and does not parse it: no string in it can hold a bare quote."""
    pattern = r'"version"\s*:\s*"2\.0"'
    return bool(re.search(pattern, content) if isinstance(content, str) else re.search(pattern.encode(), content))


def roles_in(content: str) -> dict[str, str]:
    """Returns the `role_to_token` of a valid tokenizer.json, such as {"eos": "</s>"}."""
    named = object_under("role_to_token", content) or {}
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
        has_own_pattern = splitters[-1:] == [split_entry({"Regex": GPT2}, "Isolated")]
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
    splits = splitters[:1] == [split_entry({"String": mark}, "MergedWithNext")]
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


def _metaspace(mark: str, scheme: str, *, splits: bool) -> Json:
    return {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme, "split": splits}


def _sequence(section: PipelinePart, entries: list[Json]) -> Json:
    return {"type": "Sequence", section.parts_key: entries}


_PROPERTY = r"\\[pP](?:\{[^{}]*\}|[A-Za-z])"
_ESCAPE = rf"{_PROPERTY}|\\x\{{[0-9a-fA-F]+\}}|\\x[0-9a-fA-F]{{2}}|\\u[0-9a-fA-F]{{4}}|\\."
_REPEAT = re.compile(r"([?*+]|\{[0-9]+(?:,[0-9]*)?\})([?+]?)")
_PART = re.compile(rf"{_ESCAPE}|\(\?(?:i:|[:=!>]|<[=!]|<[A-Za-z_]\w*>)|\(\?|{_REPEAT.pattern}|.", re.DOTALL)
_PART_IN_BRACKETS = re.compile(rf"{_ESCAPE}|\[:[a-z]+:\]|\[\^?\]?|--|~~|.", re.DOTALL)
# Oniguruma's \w lacks the two zero-width joiners, and outside brackets it has six numbers more.
_WORD = r"[\w\x{200C}\x{200D}]"
_FANCY_MEANINGS = {
    "^": r"\A",
    "$": r"\z",
    r"\w": _WORD,
    r"\W": f"[^{_WORD}]",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_SAME_ESCAPES = "AzbBdDsSwWhHtnrfva"
_OTHER_PROPERTIES = ("alnum", "blank", "graph", "print", "word", "xdigit", "punct", "cntrl")


def in_oniguruma(pattern: str, *, is_fancy: bool) -> str:
    """Rewrites a pattern of tokenizers 1.0, which runs it on Rust's fancy-regex, in the syntax of Oniguruma.

    Most patterns mean the same to both and stay as they are. One with no known equivalent raises PatternError.
    Without `is_fancy`, the pattern is marked as Oniguruma's, which fancy-regex imitates in `^`, `$`, `\\w` and `\\b`.
    """
    meanings = _FANCY_MEANINGS if is_fancy else {}
    ignores_case = pattern.startswith("(?i)")
    at = len("(?i)") if ignores_case else 0
    parts = [pattern[:at]]
    groups: list[tuple[int, bool]] = []  # where each open group starts in `parts`, and `ignores_case` outside it
    was_repeat = False
    while found := _PART.match(pattern, at):
        part, at = found[0], found.end()
        if repeat := _REPEAT.fullmatch(part):
            if was_repeat:
                raise PatternError("a repeat of a repeat is not supported")
            parts.append(_repeated(parts.pop(), repeat[1], repeat[2], is_fancy=is_fancy))
        elif part == "(?":
            raise PatternError(f"the group that starts with {pattern[at - 2 : at + 1]!a} is not supported")
        elif part.startswith("("):
            groups.append((len(parts), ignores_case))
            ignores_case |= part == "(?i:"
            parts.append(part)
        elif part == ")" and groups:
            start, ignores_case = groups.pop()
            parts[start:] = ["".join(parts[start:]) + part]
        elif part == "{" and re.match(r"[\s,0-9]", pattern[at : at + 1]):
            raise PatternError("a count that is not written as {n}, {n,} or {n,m} is not supported")
        else:
            if part == "[":
                part, at = _brackets(pattern, at - 1, meanings)
            else:
                part = meanings.get(part) or _escaped(part)
            # The two libraries extend a class to other cases in different ways.
            if ignores_case and re.match(r"\\[pP]|\[.*(?:\\[pPwWSDHxu]|\[|[^\0-\x7f])", part, re.DOTALL):
                raise PatternError("ignoring the case of a class that reaches beyond ASCII is not supported")
            parts.append(part)
        was_repeat = bool(repeat)
    return "".join(parts)


def _repeated(atom: str, count: str, manner: str, *, is_fancy: bool) -> str:
    """After braces, Oniguruma takes a plus for a further repeat, and so a question mark after a fixed count."""
    if not count.startswith("{"):
        return atom + count + manner
    least, comma, most = count[1:-1].partition(",")
    if most and int(least) > int(most):
        raise PatternError("counts in falling order are not supported")
    if manner == "+" and is_fancy:
        return f"(?>{atom}{count})"
    return atom + count + ("" if manner == "?" and not comma else manner)


def _brackets(pattern: str, at: int, meanings: dict[str, str]) -> tuple[str, int]:
    """Returns the class that starts at `at`, and where it ends."""
    parts, depth = [], 0
    while found := _PART_IN_BRACKETS.match(pattern, at):
        part, at = found[0], found.end()
        if part in ("--", "~~") or pattern.startswith("[:^", found.start()):
            raise PatternError(f"{pattern[found.start() :][:3]!a} between brackets is not supported")
        if part.startswith("[:"):  # in Rust, a POSIX class holds only ASCII
            part = rf"[{part}&&\p{{ASCII}}]"
        elif part.startswith("["):
            depth += 1
        elif part == "]":
            depth -= 1
        elif part in (r"\w", r"\W"):
            part = meanings.get(part, part)
        else:
            part = _escaped(part)
        parts.append(part)
        if not depth:
            break
    return "".join(parts), at


def _escaped(part: str) -> str:
    """Takes one character or one escape."""
    if re.fullmatch(_PROPERTY, part):
        name = part[2:].strip("{}")
        if re.sub(r"[\^\s_-]", "", name).lower() in _OTHER_PROPERTIES:
            raise PatternError(f"the property {name!a} is not supported")
        return f"{part[:2]}{{{name}}}"
    if re.fullmatch(r"\\x[89a-fA-F].", part):  # a code point here, and a byte to Oniguruma
        return rf"\x{{{part[2:]}}}"
    if len(part) == 2 and part[1] not in _SAME_ESCAPES and (part[1].isalnum() or part[1] in "<>"):
        raise PatternError(f"the escape {part} is not supported")
    return part
