"""A pattern as a tree. Classes, case and anchors are spelt out, so that nothing in it depends on an engine."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ggufvocab.unicode.ranges import Ranges


class PatternError(ValueError):
    """The message is a clause that names a syntax error, or a feature that ggufvocab lacks."""


class Chars(NamedTuple):
    members: Ranges


class Series(NamedTuple):
    parts: tuple[Node, ...]


class Choice(NamedTuple):
    """The first part with which the rest of the pattern matches."""

    parts: tuple[Node, ...]


class Repeat(NamedTuple):
    body: Node
    least: int
    most: int | None
    lazy: bool = False


class Look(NamedTuple):
    body: Node
    side: Literal["ahead", "behind"]
    negated: bool = False


class Atomic(NamedTuple):
    body: Node


class Capture(NamedTuple):
    body: Node
    number: int


class Backreference(NamedTuple):
    number: int
    group_can_be_empty: bool


Node = Chars | Series | Choice | Repeat | Look | Atomic | Capture | Backreference


def literal(text: str) -> Node:
    return Series(tuple(Chars((ord(char), ord(char) + 1)) for char in text))


def walk(node: Node) -> list[Node]:
    """The node and all that lie below it."""
    found = [node]
    for below in found:
        if isinstance(below, Series | Choice):
            found += below.parts
        elif not isinstance(below, Chars | Backreference):
            found.append(below.body)
    return found


def can_be_empty(node: Node) -> bool:
    match node:
        case Chars():
            return False
        case Series(parts):
            return all(map(can_be_empty, parts))
        case Choice(parts):
            return any(map(can_be_empty, parts))
        case Repeat(body, least):
            return not least or can_be_empty(body)
        case Atomic(body) | Capture(body):
            return can_be_empty(body)
        case Backreference():
            return node.group_can_be_empty
    return True


def is_always_empty(node: Node) -> bool:
    match node:
        case Series(parts) | Choice(parts):
            return all(map(is_always_empty, parts))
        case Repeat(body, _, most):
            return most == 0 or is_always_empty(body)
        case Atomic(body) | Capture(body):
            return is_always_empty(body)
    return isinstance(node, Look)
