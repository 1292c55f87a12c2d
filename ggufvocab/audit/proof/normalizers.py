"""Whether two recipes normalize every text alike. Steps that act on single characters are tried on every one.

Recipes that apply the same charsmap, collapse spaces and mark them with U+2581 have a comparison of their own, since
llama.cpp, SentencePiece and Hugging Face each do this with other steps. All turn " a  b " into "▁a▁b". They differ
where the charsmap's output has U+2581, two spaces from one rule, or other whitespace. Hugging Face also reads the rules
by grapheme cluster, and the other two by longest prefix.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ggufvocab import unicode
from ggufvocab.audit.proof.report import Caveat, ExcludedCharacters, ExcludedTexts, Obstacle
from ggufvocab.audit.proof.words import SEPARATOR, Words, every_character
from ggufvocab.base.spelling import MARK
from ggufvocab.engine.build import normalizer
from ggufvocab.formats.charsmap import parse_charsmap
from ggufvocab.patterns.syntax import parse
from ggufvocab.patterns.tree import Chars
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.normalize import Charsmap, CollapseSpaces, Lowercase, Nfc, Nmt, Normalizer, Replace, StripAccents
from ggufvocab.recipe.split import Metaspace, WhitespaceSplit
from ggufvocab.unicode import normal_forms, ranges

_MOST_STEPS = 1_000_000  # in reading a charsmap's trie; the standard one takes under a tenth of that
_LATER_JAMO = range(0x1160, 0x1200)  # the vowels and final consonants of Hangul


class NormalizerComparison(NamedTuple):
    caveats: list[Caveat]
    # What both recipes make of each character that they change, apart from the excluded. None if that is not known.
    changes: dict[int, str] | None


def compare_normalizers(first: Sequence[Normalizer], second: Sequence[Normalizer]) -> NormalizerComparison:
    """Returns the caveats of two lists of normalizers, and what both do to the characters that are left."""
    caveats: list[Caveat] = []
    rests = []
    for steps in first, second:
        if steps and type(form := steps[0]) is Nfc and form == Nfc(unicode=form.unicode):
            entries = normal_forms.form_tables(form.unicode, compose=True, compatibility=False).entries
            touched = entries & (normal_forms.MAY_CHANGE | 0xFF) != 0  # The low byte is the combining class.
            caveats.append(ExcludedCharacters(ranges.of_table(touched), "that NFC can change or move"))
            steps = steps[1:]
        rests.append(tuple(steps))
    tables = [_changes(steps) for steps in dict.fromkeys(rests)]
    ours, theirs = tables[0], tables[-1]
    if ours is None or theirs is None:
        if rests[0] == rests[1]:
            return NormalizerComparison([] if tuple(first) == tuple(second) else caveats, None)
        steps = [step for step in rests[0] + rests[1] if not _acts_on_characters(step)] or [*rests[0], *rests[1]]
        step = next((step for step in steps if (step in rests[0]) != (step in rests[1])), steps[0])
        return NormalizerComparison(
            [Obstacle(step.describe(), "it differs, and acts on more than single characters")], None
        )
    if unequal := {code for code in ours.keys() | theirs.keys() if ours.get(code) != theirs.get(code)}:
        caveats.append(ExcludedCharacters(ranges.of_codes(unequal), "that are normalized differently"))
    return NormalizerComparison(caveats, {code: text for code, text in ours.items() if code not in unequal})


def _acts_on_characters(step: Normalizer) -> bool:
    """Whether the step changes each character by itself, whatever stands beside it."""
    if type(step) is Replace:
        wanted, is_regex = step.pattern
        return isinstance(parse(wanted, "16.0"), Chars) if is_regex else len(wanted) == 1
    return type(step) in (Lowercase, Nmt, StripAccents)


def _changes(steps: tuple[Normalizer, ...]) -> dict[int, str] | None:
    """Returns what the steps make of each character that they change, or None unless they act on each by itself."""
    if not steps:
        return {}
    if not all(map(_acts_on_characters, steps)) or any(len(getattr(step, "content", "")) > 8 for step in steps):
        return None
    run = normalizer(steps)

    def normalized(text: str) -> str:
        return run(text.encode()).decode()

    if normalized(SEPARATOR) != SEPARATOR:
        return None
    changes: dict[int, str] = {}
    for codes, text in every_character(0x800):
        if (result := normalized(text)) != text:
            parts = result.split(SEPARATOR)[:-1]
            if len(parts) != len(codes):
                return None
            changes |= {code: part for code, part in zip(codes.tolist(), parts, strict=True) if part != chr(code)}
    return changes


class _Edge(NamedTuple):
    """One character of a rule, in the charsmap's trie."""

    char: str
    node: int  # where it leads
    replacement: str | None  # if a rule ends here


def mark_words_alike(first: Recipe, second: Recipe) -> bool:
    """Whether both recipes have the same charsmap or none, and then only put one U+2581 before each word."""
    charsmaps = [recipe.find(Charsmap) for recipe in (first, second)]
    blobs = {charsmap.blob if charsmap else None for charsmap in charsmaps}
    return len(blobs) == 1 and _marks_words(first) and _marks_words(second)


def _marks_words(recipe: Recipe) -> bool:
    steps = [*recipe.normalize, *recipe.split]
    if steps and type(steps[0]) is Charsmap:
        del steps[0]
    if len(steps) != 2 or type(marking := steps[1]) is not Metaspace:
        return False
    # These settings bear only on blank text, which is tried, and on where the model's sums start.
    if replace(marking, before_space=False, on_blank=True, on_deleted=False, split=False) != Metaspace():
        return False
    return type(steps[0]) is CollapseSpaces or (steps[0] == WhitespaceSplit() and marking.split)


def compare_word_marking(first: Recipe, second: Recipe, *, parse_special: bool) -> Iterator[Caveat]:
    """Yields the caveats of the normalizers and splitters of two recipes for which `mark_words_alike` holds."""
    ours, theirs = first.find(Charsmap), second.find(Charsmap)
    trie = _read_trie(ours.blob) if ours else {0: []}
    if trie is None:
        yield Obstacle("charsmap", "it is too large to compare, or its rules are not whole characters")
        return
    single = {edge.char: edge.replacement for edge in next(iter(trie.values())) if edge.replacement is not None}
    deleted = next((char for char, replacement in single.items() if not replacement), "")
    blanks = [" ", "  ", deleted, f" {deleted}", f"{deleted} ", f" {deleted} "]
    sides = Words(first, parse_special), Words(second, parse_special)
    if any(words(blank) for words in sides for blank in blanks):
        yield Obstacle("marking of spaces", "one side makes a word of blank text", blanks)
        return

    odd = {MARK}
    if first.find(WhitespaceSplit) != second.find(WhitespaceSplit):
        odd |= set(map(chr, unicode.WHITESPACE)) - {" "}
    is_odd = re.compile("|".join(["  ", *odd])).search
    sources = odd - single.keys()
    sources |= {edge.char for edges in trie.values() for edge in edges if is_odd(edge.replacement or "")}
    yield ExcludedCharacters(ranges.of_codes(map(ord, sources)), "that only one side takes for a space")

    if ours and theirs and ours.by_grapheme != theirs.by_grapheme:
        joining = ranges.of_codes(map(ord, _in_longer_rules(trie, single)))
        yield ExcludedCharacters(joining, "that the charsmap can join to the one before, such as combining accents")
        ways = [Words(first, parse_special, normalize=(charsmap,), split=()) for charsmap in (ours, theirs)]
        loses_mark = partial(_differ_beyond_spaces, ways[0], ways[1])
        if loses_mark("a\r\nb"):  # This cluster has no mark, and is ordinary text.
            yield Obstacle("charsmap", "only one side reads CR LF as one character", ["a\r\nb"])
        yield ExcludedTexts("a mark that Hugging Face drops after a character that the charsmap replaces", loses_mark)


def _differ_beyond_spaces(first: Words, second: Words, text: str) -> bool:
    """Whether the two normalize `text` differently, other than in the number of spaces between words."""
    ours, theirs = ([word for part in words(text) for word in part.split(" ") if word] for words in (first, second))
    return ours != theirs


def _read_trie(blob: bytes) -> dict[int, list[_Edge]] | None:
    """Returns the edges from each node of a charsmap's trie, the root's first, or None if they cannot be listed."""
    tables = parse_charsmap(blob)
    units = tables.units.tolist()

    def node_at(at: int) -> int:
        return int(at ^ (units[at] >> 10 << (units[at] >> 6 & 8)))

    children = defaultdict(list)
    for at, unit in enumerate(units):
        if unit & 0xFF and not unit >> 31:  # The top bit marks a value, and the low byte is the label.
            children[at ^ (unit & 0xFF)].append(at)
    trie: dict[int, list[_Edge]] = {node_at(0): []}
    waiting = [(node_at(0), node_at(0), b"")]  # where a character starts, the node reached, and its bytes so far
    for _ in range(_MOST_STEPS):
        if not waiting:
            return trie
        start, node, head = waiting.pop()
        for at in children[node]:
            spelt, child, ends_rule = head + bytes([units[at] & 0xFF]), node_at(at), units[at] & 0x100
            size = 1 + (spelt[0] >= 0xC0) + (spelt[0] >= 0xE0) + (spelt[0] >= 0xF0)
            if len(spelt) < size and not ends_rule:
                waiting.append((start, child, spelt))
                continue
            try:
                replacement = None
                if ends_rule:
                    offset = units[child] & 0x7FFFFFFF
                    replacement = tables.replacements[offset : tables.replacements.index(0, offset)].decode()
                trie[start].append(_Edge(spelt.decode(), child, replacement))
            except UnicodeDecodeError:
                return None
            if child not in trie:
                trie[child] = []
                waiting.append((child, child, b""))
    return None


def _in_longer_rules(trie: dict[int, list[_Edge]], single: dict[str, str]) -> set[str]:
    """Returns a set of characters such that every rule of two or more characters has one of them.

    It prefers marks and jamo, since a rule such as the one for "DZ" and a caron also has plain letters.
    """
    marks = unicode.in_categories("16.0", "M")
    found = set()
    seen = {edge.node for edge in next(iter(trie.values()))}
    waiting = list(seen)
    while waiting:
        for edge in trie[waiting.pop()]:
            code = ord((single.get(edge.char) or edge.char)[0])
            if edge.replacement is not None or marks[code] or code in _LATER_JAMO:
                found.add(edge.char)
            elif edge.node not in seen:
                seen.add(edge.node)
                waiting.append(edge.node)
    return found
