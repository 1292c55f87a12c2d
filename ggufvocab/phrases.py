"""Counts and lists as messages put them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def all_of(number: int, noun: str) -> str:
    return f"both {noun}s" if number == 2 else f"all {counted(number, noun)}"


def first_few(items: Sequence[T], show: Callable[[T], str], *, most: int = 3) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(show, items[:most])) + more
