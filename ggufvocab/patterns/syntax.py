"""Reads a pattern as Oniguruma 6.9 does with its default syntax, which is how tokenizers calls it.

What is not known here to mean the same is refused, even where Oniguruma would make something of it.
The last part says which characters the named classes hold, and what ignoring case adds to a set.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, groupby

import numpy as np

from ggufvocab.patterns.tree import (
    Atomic,
    Backreference,
    Capture,
    Chars,
    Choice,
    Look,
    Node,
    PatternError,
    Repeat,
    Series,
    can_be_empty,
    is_always_empty,
    literal,
    walk,
)
from ggufvocab.unicode import CODE_POINTS, WHITESPACE, ranges
from ggufvocab.unicode.ranges import EVERYTHING, Ranges, complement, intersection, loose, of_categories, of_codes, union

MOST_CHARACTERS = 100_000
MOST_RANGES = 500_000  # in all of a pattern's classes
_FOLDING_COST = 1_000  # the ranges that a class counts for where case is ignored, since each cased letter is tried
MOST_DEPTH = 50
MOST_REPEATS = 100_000  # Oniguruma's own limit

_ANY, _NEWLINE = Chars(EVERYTHING), Chars(of_codes(b"\n"))
_NOT_NEWLINE = Chars(complement(_NEWLINE.members))
_START = Look(_ANY, "behind", negated=True)
_END = Look(_ANY, "ahead", negated=True)
# No line starts after a newline that ends the text.
_LINE_START = Look(Choice((_START, Series((Look(_NEWLINE, "behind"), Look(_ANY, "ahead"))))), "ahead")
_LINE_END = Look(_NOT_NEWLINE, "ahead", negated=True)
_FIXED: dict[str, Node] = {
    "A": _START,
    "z": _END,
    "Z": Look(Series((Repeat(_NEWLINE, 0, 1), _END)), "ahead"),
    "N": _NOT_NEWLINE,
    "O": _ANY,
    "R": Atomic(Choice((literal("\r\n"), Chars(of_codes((*b"\n\v\f\r\x85", 0x2028, 0x2029)))))),
}
_CONTROLS = dict(zip("tnvfraeb", b"\t\n\v\f\r\a\x1b\b", strict=True))
_SHORTHANDS = {"d": "digit", "h": "xdigit", "s": "space", "w": "word"}
_COUNTS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_INTERVAL = r"\{(?!,?\})([0-9]*)(,?)([0-9]*)\}"


@lru_cache(maxsize=256)
def parse(pattern: str, version: str) -> Node:
    """The tree of `pattern`, with the classes of that version of Unicode. Raises PatternError."""
    if len(pattern) > MOST_CHARACTERS:
        raise PatternError(f"it is longer than {MOST_CHARACTERS:,} characters")
    parser = _Parser(pattern, version)
    tree = parser.choice("")
    if parser.at < len(pattern):
        raise PatternError("a closing parenthesis has no opening one")
    if parser.names and parser.refers_by_number:
        raise PatternError("it refers to a group by number although some groups have names")
    if _condition_before_dots(tree):
        raise PatternError("an anchor, a lookaround or an atomic group before an opening .* or .+ is not supported")
    return tree


class _Parser:
    """Each method reads one construct. `options` holds the letters of the options that are on."""

    def __init__(self, pattern: str, version: str) -> None:
        self.pattern, self.version = pattern, version
        self.at = self.depth = self.ranges = self.groups = 0
        self.closed: dict[int, Backreference] = {}
        self.names: dict[str, int] = {}
        self.refers_by_number = False
        # The letters without case that Oniguruma may join into one string: those since the last class or `|`.
        self.letters: list[int] = []

    def take(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def read(self, form: str) -> re.Match[str] | None:
        if found := re.compile(form).match(self.pattern, self.at):
            self.at = found.end()
        return found

    def peek(self) -> str:
        return self.pattern[self.at : self.at + 1]

    def descend(self, levels: int) -> None:
        self.depth += levels
        if self.depth > MOST_DEPTH:
            raise PatternError(f"it is nested more than {MOST_DEPTH} deep")

    def counted(self, members: Ranges) -> Ranges:
        self.ranges += len(members) // 2
        if self.ranges > MOST_RANGES:
            raise PatternError(f"its classes have more than {MOST_RANGES:,} ranges")
        return members

    def skip_comments(self, options: str) -> None:
        while self.peek() in "( \t\n\r\f#" and (
            self.read(r"(?s)\(\?#(?:\\.|[^\\)])*\)") or ("x" in options and self.read(r"[ \t\n\r\f]+|#[^\n]*"))
        ):
            pass

    def choice(self, options: str) -> Node:
        self.descend(1)
        branches = [self.series(options)]
        while self.take("|"):
            self.letters = []
            branches.append(self.series(options))
        self.descend(-1)
        parts: list[Node] = []
        for kind, run in groupby(branches, type):
            alike = list(run)
            parts += (
                [Chars(union(*(chars.members for chars in alike if isinstance(chars, Chars))))]
                if kind is Chars and len(alike) > 1
                else alike
            )
        return parts[0] if len(parts) == 1 else Choice(tuple(parts))

    def series(self, options: str) -> Node:
        parts = []
        self.skip_comments(options)
        while self.peek() not in "|)":
            parts.append(self.repeated(self.atom(options), options))
        return parts[0] if len(parts) == 1 else Series(tuple(parts))

    def repeated(self, node: Node, options: str) -> Node:
        levels, once = 0, False
        while True:
            self.skip_comments(options)
            if (sign := self.peek()) in _COUNTS:
                self.at += 1
                least, most = _COUNTS[sign]
                lazy = self.take("?")
                possessive = not lazy and self.take("+")
            elif sign == "{" and (found := self.read(_INTERVAL)):
                least, most, possessive = _interval(found)
                # After braces a plus repeats again, and so does a question mark after a fixed count.
                lazy = bool(found[2]) and not possessive and self.take("?")
            else:
                self.descend(-levels)
                return node
            if _may_be_anchor(node):
                raise PatternError("it repeats an anchor or a lookaround")
            if once:
                raise PatternError("a repeat of a group that is followed by {1} is not supported")
            if can_be_empty(node) and (least > 1 or (most or 0) > 1):
                raise PatternError("a counted repeat of something that can be empty is not supported")
            once = least == most == 1 and not isinstance(node, Chars)
            node = Repeat(node, least, most, lazy)
            node = Atomic(node) if possessive else node
            levels += 1
            self.descend(1)

    def atom(self, options: str) -> Node:
        if self.peek() in _COUNTS or (self.peek() == "{" and self.read(_INTERVAL)):
            raise PatternError("a repeat has nothing before it")
        char = self.peek()
        self.at += 1
        found: Node | int
        match char:
            case "(":
                return self.group(options)
            case "[":
                members, negated = self.brackets()
                self.letters = []
                if "i" in options:
                    self.ranges += _FOLDING_COST
                    self.counted(members)
                    return class_in_any_case(members, negated=negated)
                return Chars(complement(members) if negated else members)
            case "\\":
                found = self.escape(options)
            case _:
                dot = _ANY if "m" in options else _NOT_NEWLINE
                signs: dict[str, Node] = {".": dot, "^": _LINE_START, "$": _LINE_END}
                found = signs.get(char, ord(char))
        if not isinstance(found, int):
            self.letters = []
            return found
        if "i" not in options:
            return Chars((found, found + 1))
        self.letters = [*self.letters[-2:], found]
        require_simple_folding(self.letters)
        return any_case(found)

    def group(self, options: str) -> Node:
        node: Node
        if found := self.read(r"\?(?=[-imx:])([imx]*)(?:-([imx]*))?([:)])"):
            options = "".join(set(options + found[1]) - set(found[2] or ""))
            node = self.choice(options)
            if found[3] == ")":  # It holds to the end of the group round it, and takes in the later alternatives.
                return node
        elif found := self.read(r"\?(<?)([=!])"):
            start = self.at
            node = Look(self.choice(options), "behind" if found[1] else "ahead", found[2] == "!")
            if found[1]:
                _require_plain_lookbehind(node.body, self.pattern[start : self.at])
        elif self.take("?>"):
            node = Atomic(self.choice(options))
        elif (found := self.read(r"(?a)\?(?:<([^\W\d]\w*)>|'([^\W\d]\w*)')")) or self.peek() not in ("?", "*"):
            number = self.groups = self.groups + 1
            if found:
                name = found[1] or found[2]
                self.names[name] = 0 if name in self.names else number  # A shared name cannot be referred to.
            node = Capture(self.choice(options), number)
            self.closed[number] = Backreference(number, can_be_empty(node))
        else:
            raise PatternError(
                f"the group that starts with {self.pattern[self.at - 1 : self.at + 2]!a} is not supported"
            )
        if not self.take(")"):
            raise PatternError("a parenthesis is never closed")
        return node

    def escape(self, options: str) -> Node | int:
        """What follows a backslash outside brackets."""
        if (char := self.peek()) in _FIXED:
            self.at += 1
            return _FIXED[char]
        if char in ("b", "B"):
            self.at += 1
            word = Chars(self.counted(bare_word(self.version)))
            after, before = Look(word, "behind"), Look(word, "ahead")
            ends = Series((after, before._replace(negated=True)))
            starts = Series((after._replace(negated=True), before))
            return Look(Choice((ends, starts)), "ahead", negated=char == "B")
        if found := self.read(r"(?a)([1-9])(?!\d)|k<([1-9])>|k<([^\W\d]\w*)>"):
            self.refers_by_number |= not found[3]
            number = self.names.get(found[3], 0) if found[3] else int(found[1] or found[2])
            if number not in self.closed or "i" in options:
                raise PatternError("a backreference must follow its one group, and heed case")
            return self.closed[number]
        members = self.named_class(bare=True)
        return self.escaped_char() if members is None else Chars(members)

    def named_class(self, *, bare: bool) -> Ranges | None:
        if (char := self.peek()) in tuple("dDhHsSwW"):
            self.at += 1
            name, negated = _SHORTHANDS[char.lower()], char.isupper()
        elif char in ("p", "P") and (found := self.read(r".\{(\^?)([^{}]*)\}")):
            name, negated = found[2], (char == "P") != bool(found[1])
        else:
            return None
        is_word = bare and loose(name) == "word"
        members = bare_word(self.version) if is_word else named_class(name, self.version)
        return self.counted(complement(members) if negated else members)

    def escaped_char(self) -> int:
        char = self.peek()
        if char in _CONTROLS or (char and not (char.isascii() and char.isalnum())):
            self.at += 1
            return _CONTROLS.get(char, ord(char))
        if found := self.read(r"x\{([0-9a-fA-F]{1,8})\}|u([0-9a-fA-F]{4})|x([0-7][0-9a-fA-F])"):
            if (code := int(found[1] or found[2] or found[3], 16)) < CODE_POINTS:
                return code
            raise PatternError("it names a code point above U+10FFFF")
        if found := self.read("0[0-7]{0,2}"):
            return int(found[0], 8)
        if not char:
            raise PatternError("it ends with a backslash")
        if found := self.read("x[89a-fA-F][0-9a-fA-F]"):
            raise PatternError(f"the escape \\{found[0]}, which stands for a byte, is not supported")
        raise PatternError(f"the escape \\{char} is not supported")

    def brackets(self) -> tuple[Ranges, bool]:
        """What follows `[`: the members, and whether they are negated."""
        self.descend(1)
        negated, start = self.take("^"), self.at
        sides: list[list[Ranges]] = [[]]
        while self.at == start or not self.take("]"):
            if self.take("&&"):
                sides.append([])
            else:
                sides[-1].append(self.bracket_item())
        if not all(sides):
            raise PatternError("&& with nothing on one side is not supported")
        self.descend(-1)
        members = [union(*side) for side in sides]
        return members[0] if len(members) == 1 else intersection(*members), negated

    def bracket_item(self) -> Ranges:
        nested = self.peek() == "[" and not self.pattern.startswith("[:", self.at)
        first = self.bracket_value()
        if nested or self.peek() != "-" or not self.read(r"-(?!\]|&&)"):
            if nested and self.read(r"--"):
                raise PatternError("a range that starts with a hyphen after a class is not supported")
            return (first, first + 1) if isinstance(first, int) else first
        last = self.bracket_value()
        if not isinstance(first, int) or not isinstance(last, int) or first > last:
            raise PatternError("a range does not run from one character up to another")
        if self.read("--"):
            raise PatternError("a range that starts with a hyphen after another range is not supported")
        return (first, last + 1)

    def bracket_value(self) -> Ranges | int:
        if not (char := self.peek()):
            raise PatternError("a bracket is never closed")
        self.at += 1
        if char == "\\":
            members = self.named_class(bare=False)
            return self.escaped_char() if members is None else members
        if char != "[":
            return ord(char)
        if found := self.read(r":(\^?)([^\]:]*):\]"):
            members, negated = posix_class(found[2], self.version), bool(found[1])
        else:
            members, negated = self.brackets()
        return self.counted(complement(members) if negated else members)


def _interval(found: re.Match[str]) -> tuple[int, int | None, bool]:
    """The least and the most repeats, and whether they are possessive, which counts in falling order ask for."""
    if any(len(count) > 9 or int(count or 0) > MOST_REPEATS for count in (found[1], found[3])):
        raise PatternError(f"a count is above {MOST_REPEATS:,}")
    least = int(found[1] or 0)
    if not found[3]:
        return least, None if found[2] else least, False
    most = int(found[3])
    return min(least, most), max(least, most), least > most


def _condition_before_dots(node: Node, condition: bool = False) -> bool | None:
    """Whether a condition stands before a run of dots that opens every alternative, or None if there is no such run.

    Oniguruma tries such a pattern only where a line or the search starts, and so misses matches if there is one.
    """
    match node:
        case Repeat(body, least, most, lazy):
            while isinstance(body, Repeat):  # Oniguruma makes one repeat of two.
                most, lazy, body = most and body.most, lazy and body.lazy, body.body
            if most is None and not lazy and (body is _ANY or body is _NOT_NEWLINE):
                return condition
            return _condition_before_dots(node.body, condition) if least else None
        case Series(parts):
            spans_lines = any(isinstance(below, Repeat) and below.body is _ANY for below in walk(node))
            for part in parts:
                if not is_always_empty(part):
                    return _condition_before_dots(part, condition)
                condition |= part is not _START and (part is not _LINE_START or spans_lines)
        case Choice(parts):
            found = [_condition_before_dots(part, condition) for part in parts]
            return None if None in found else any(found)
        case Atomic(body):
            return _condition_before_dots(body, condition or not isinstance(body, Repeat))
        case Capture(body):
            return _condition_before_dots(body, condition)
    return None


def _may_be_anchor(node: Node) -> bool:
    return isinstance(node, Look) or (isinstance(node, Choice) and any(map(_may_be_anchor, node.parts)))


def _require_plain_lookbehind(body: Node, text: str) -> None:
    if any(isinstance(node, Atomic | Capture | Backreference) for node in walk(body)) or re.search(
        r"\(\?[=!]|\\[zZ]", text
    ):
        raise PatternError("a lookbehind with a lookahead, a capture or an atomic group in it is not supported")


POSIX = (
    *("alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph"),
    *("lower", "print", "punct", "space", "upper", "word", "xdigit"),
)


@cache
def named_class(name: str, version: str) -> Ranges:
    """What `\\p{name}` matches between brackets."""
    match loose(name):
        case "any":
            return EVERYTHING
        case "ascii":
            return (0, 0x80)
        case "assigned":
            return complement(of_categories(version, "Cn"))
        case "alnum":
            return union(named_class("alpha", version), named_class("digit", version))
        case "blank":
            return union(of_categories(version, "Zs"), of_codes(b"\t"))
        case "digit":
            return of_categories(version, "Nd")
        case "graph":
            return complement(union(of_codes(WHITESPACE), of_categories(version, "Cc", "Cn", "Cs")))
        case "print":
            return union(named_class("graph", version), of_categories(version, "Zs"))
        case "space":
            return of_codes(WHITESPACE)
        case "word":
            return union(named_class("alpha", version), of_categories(version, "M", "Nd", "Pc"))
        case "xdigit":
            return of_codes(b"0123456789ABCDEFabcdef")
    if not name.isascii() or (members := ranges.of_property(version, name)) is None:
        raise PatternError(f"the property {name!a} is not supported")
    return members


def posix_class(name: str, version: str) -> Ranges:
    if name not in POSIX:
        raise PatternError(f"there is no POSIX class {name!a}")
    return of_categories(version, "P", "S") if name == "punct" else named_class(name, version)


@cache
def bare_word(version: str) -> Ranges:
    """Outside brackets, `\\w` and `\\b` use a table of their own for Latin-1, which has six numbers more."""
    return union(named_class("word", version), of_codes(map(ord, "²³¹¼½¾")))


@cache
def _by_folding() -> dict[tuple[int, ...], list[int]]:
    """The characters that fold to each text, the text itself included if it is one character."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for code, folded in ranges.case_folding().items():
        groups.setdefault(folded, [*folded] if len(folded) == 1 else []).append(code)
    return groups


def _folded(code: int) -> tuple[int, ...]:
    return ranges.case_folding().get(code, (code,))


def any_case(code: int) -> Chars:
    return Chars(of_codes(_by_folding().get(_folded(code), [code])))


def class_in_any_case(members: Ranges, *, negated: bool) -> Node:
    """A class in brackets also matches the longer texts that its members fold to, such as "ss" for U+00DF."""
    codes = np.fromiter(chain.from_iterable(_by_folding().values()), int)
    foldings = sorted(set(map(_folded, codes[ranges.holds(members, codes)].tolist())), key=len)
    members = union(members, of_codes(code for folded in foldings for code in _by_folding()[folded]))
    if negated:
        return Chars(complement(members))
    longer = [Series(tuple(map(any_case, folded))) for folded in foldings if len(folded) > 1]
    return Choice((Chars(members), *longer)) if longer else Chars(members)


def require_simple_folding(codes: Sequence[int]) -> None:
    """Whether "ss" matches U+00DF, or the reverse, depends on how Oniguruma happens to join the pattern's letters."""
    folded = tuple(chain.from_iterable(map(_folded, codes)))
    parts: Iterable[tuple[int, ...]] = (folded[at : at + size] for size in (2, 3) for at in range(len(folded)))
    if longer := next((part for part in parts if len(part) > 1 and part in _by_folding()), None):
        text = "".join(map(chr, longer))
        raise PatternError(f"ignoring the case of {text!a}, which one character can stand for, is not supported")
