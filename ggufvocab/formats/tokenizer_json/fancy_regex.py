"""Rewrites a pattern of tokenizers 1.0, which runs it on Rust's fancy-regex, in the syntax of Oniguruma."""

import re

from ggufvocab.patterns.tree import PatternError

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
