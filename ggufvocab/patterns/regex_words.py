"""Runs on the `regex` package the few patterns that have no automaton, and says which patterns cannot run at all.

`regex` gets the parsed pattern with every class written out, so its own syntax and version of Unicode play no part.
"""

from collections.abc import Iterator
from functools import lru_cache
from time import thread_time
from typing import Any

from ggufvocab.base.messages import quoted
from ggufvocab.errors import InputError
from ggufvocab.patterns.automaton import automaton_for
from ggufvocab.patterns.syntax import parse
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
    walk,
)
from ggufvocab.unicode import ranges

SECONDS_ALLOWED = 10.0  # of CPU time for one pattern on a short text, and as much again for each 500,000 characters
MOST_WEIGHT = 200_000  # ranges, with counted repeats written out, as `regex` writes them
_VERSION = "16.0"  # of Unicode, in tokenizers' Oniguruma


def pattern_problem(pattern: str) -> str | None:
    """Returns a clause that names the syntax error or the missing feature, or None if the pattern runs exactly."""
    try:
        tree = parse(pattern, _VERSION)
        if (problem := _beyond_regex(tree)) and automaton_for((pattern, True), _VERSION) is None:
            return problem
    except PatternError as error:
        return str(error)
    return None


def substitute(pattern: tuple[str, bool], content: str, text: str) -> str:
    """Returns what tokenizers' `Replace` makes of `text`. `pattern` is a recipe's `Pattern`."""
    wanted, is_regex = pattern
    if not is_regex:
        return text.replace(wanted, content) if text else ""
    automaton = automaton_for(pattern, _VERSION)
    found = automaton.spans(text) if automaton else spans(wanted, _VERSION, text)
    bounds = [0, *(bound for span in found for bound in span), len(text)]
    return content.join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))


def spans(pattern: str, version: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each match. Like tokenizers, it skips an empty match where the last one ended."""
    compiled, at, last_end = _compiled(pattern, version), 0, -1
    seconds_left = SECONDS_ALLOWED * (1 + len(text) / 500_000)
    while text and at <= len(text):
        match, spent = _search(compiled, text, at, seconds_left)
        if spent >= seconds_left:
            raise InputError(
                f"The pattern {quoted(pattern)} takes too long on {quoted(text)}.\n"
                "Encode shorter texts, or use the llama.cpp dialect."
            )
        seconds_left -= spent
        if match is None:
            return
        if match.end() == last_end:
            at += 1
        else:
            at = last_end = match.end()
            yield match.span()


def _search(compiled: Any, text: str, at: int, seconds: float) -> tuple[Any, float]:
    """Returns the next match or None, and this thread's CPU time for the search. It gives up after `seconds` of that.

    `regex` times a search by C's clock(), which counts the CPU time of all threads, and on Windows the wall clock. A
    search that it cuts short too early is run again with a longer timeout, and the lost attempt is not counted.
    """
    timeout = 1.1 * seconds
    while True:
        started = thread_time()
        try:
            return compiled.search(text, at, timeout=timeout), thread_time() - started
        except TimeoutError:
            if (spent := thread_time() - started) >= seconds:
                return None, spent
            timeout *= 2


@lru_cache(maxsize=256)
def _compiled(pattern: str, version: str) -> Any:
    import regex

    tree = parse(pattern, version)
    if problem := _beyond_regex(tree):
        raise PatternError(problem)
    return regex.compile(_written(tree))


def _beyond_regex(tree: Node) -> str | None:
    """Returns a clause that says why `regex` cannot run the pattern exactly, or None if it can."""
    if _weight(tree) > MOST_WEIGHT:
        return "it is too large once its counted repeats are written out"
    # Engines differ in what follows an empty turn of a loop.
    if any(isinstance(node, Repeat) and node.most != 1 and can_be_empty(node.body) for node in walk(tree)):
        return "a repeat of something that can be empty is not supported in a pattern as complex as this"
    return None


def _weight(node: Node) -> int:
    match node:
        case Chars(members):
            return 1 + len(members) // 2
        case Series(parts) | Choice(parts):
            return 1 + sum(map(_weight, parts))
        case Repeat(body, least):
            return (least + 1) * _weight(body)
        case Backreference():
            return 1
    return _weight(node.body)


def _written(node: Node) -> str:
    """Returns the pattern in the syntax of `regex`."""
    match node:
        case Chars(members):
            listed = "".join(f"\\U{start:08x}-\\U{stop - 1:08x}" for start, stop in ranges.spans(members))
            return f"[{listed}]" if listed else "(?!)"
        case Series(parts):
            return "".join(map(_written, parts))
        case Choice(parts):
            return f"(?:{'|'.join(map(_written, parts))})"
        case Repeat(body, least, most, lazy):
            return f"(?:{_written(body)}){{{least},{'' if most is None else most}}}{'?' if lazy else ''}"
        case Look(body, side, negated):
            return f"(?{'<' if side == 'behind' else ''}{'!' if negated else '='}{_written(body)})"
        case Atomic(body):
            return f"(?>{_written(body)})"
        case Capture(body):
            return f"({_written(body)})"
    return f"\\g<{node.number}>"
