"""Byte-level BPE on many short words at once, with one merge of each word in a round.

One word's merges wait for memory one after another, since each decides which pairs are looked up next. Here a round
first asks for the pairs of all its words and then reads the answers, so those waits overlap.

Without it, GPT-2's first pass runs at 0.88 of its speed on English, 0.83 on code and 0.95 on CJK. That is the least
gain for its size of any trick here. `BpeStage` works without it, if `encodes_many` is false.
"""

# Lockstep has its attributes declared in lockstep.pxd, where mypy cannot see them.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import Bytes, byte_pair, highest_bit, items_of, load8, lowest_bit, prefetch
from cython.cimports.ggufvocab.engine.cache import LONGEST_NEW, NEW_AT_ONCE, WAITING, NewWord
from cython.cimports.ggufvocab.engine.lockstep import (
    LOWEST,
    MOST_QUESTIONS,
    NEVER,
    NO_SYMBOL,
    ONE_RANK,
    PLACES,
    Answer,
    Question,
    Row,
)
from cython.cimports.ggufvocab.engine.merge_table import LINE_PAIRS, MergeTable, Pair, find_pair, hash_pair
from cython.cimports.libc.stdint import int32_t, uint64_t
from cython.cimports.libc.string import memcpy


@cython.final
@cython.cclass
class Lockstep:
    def __init__(self, table: MergeTable) -> None:
        self.tables = np.empty((256 * 256, 2), np.int32)
        self.first_answers = cython.cast(cython.pointer[Answer], items_of(self.tables))
        for byte in range(256):
            self.byte_symbols[byte] = (table.char_symbols[table.letters[byte]] or NO_SYMBOL + 1) - 1
        for both in range(256 * 256):
            pair = find_pair(table, self.byte_symbols[both & 255], self.byte_symbols[both >> 8])
            self.first_answers[both] = Answer(LOWEST + pair.rank * ONE_RANK, pair.merged) if pair else Answer(NEVER, 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def merge(self, table: MergeTable, words: cython.pointer[NewWord], count: cython.Py_ssize_t) -> cython.void:
        """Encodes the words that are waiting, but leaves out any that has a part with no token."""
        rows = cython.declare(Row[NEW_AT_ONCE])
        merging = cython.declare(cython.pointer[Row][NEW_AT_ONCE])
        questions = cython.declare(Question[MOST_QUESTIONS])
        row: cython.pointer[Row]
        active: cython.Py_ssize_t = 0
        place: cython.Py_ssize_t
        for word in range(count):
            if words[word].count == WAITING:
                spell(self, words[word].text, words[word].size, rows + word)
                merging[active], active = rows + word, active + 1

        while active:
            total, active = active, 0
            for word in range(total):
                row = merging[word]
                row.best = least_priority(row)
                merging[active] = row
                active += row.best < NEVER
            for word in range(active):
                row = merging[word]
                place = row.best & ONE_RANK - 1
                right = place + 1 + lowest_bit(row.places >> place + 1)
                row.places ^= cython.cast(uint64_t, 1) << right
                row.symbol_ids[place], row.priorities[right] = row.merged[place], NEVER
                ask(table, row, highest_bit(row.places << 64 - place) - 64 + place, place, questions + 2 * word)
                ask(table, row, place, right + lowest_bit(row.places >> right), questions + 2 * word + 1)
            for word in range(2 * active):
                answer(table, questions + word)

        for word in range(count):
            if words[word].count == WAITING:
                take_ids(table, rows + word, words + word)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def spell(tables: Lockstep, text: Bytes, size: cython.Py_ssize_t, row: cython.pointer[Row]) -> cython.void:
    """Fills `row` with a symbol for each byte of a word, and the merge of each with the next."""
    for at in range(PLACES):
        row.priorities[at] = NEVER
    for at in range(size):
        first = tables.first_answers[byte_pair(text + at)]
        row.symbol_ids[at + 1] = tables.byte_symbols[text[at]]
        row.priorities[at + 1], row.merged[at + 1] = first.priority + at + 1, first.merged
    row.priorities[size] = NEVER
    row.symbol_ids[0] = row.symbol_ids[size + 1] = NO_SYMBOL
    row.places = (cython.cast(uint64_t, 4) << size) - 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def ask(
    table: MergeTable,
    row: cython.pointer[Row],
    left: cython.Py_ssize_t,
    right: cython.Py_ssize_t,
    question: cython.pointer[Question],
) -> cython.void:
    """Notes the pair of symbols at `left` and `right` in `question`, and starts to fetch its line of the table."""
    first, second = row.symbol_ids[left], row.symbol_ids[right]
    line = table.pairs + (hash_pair(table, first, second) & table.pair_mask & -LINE_PAIRS)
    prefetch(line)
    question.row, question.line, question.place = row, line, left
    question.symbol_ids[0], question.symbol_ids[1] = first, second


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def answer(table: MergeTable, question: cython.pointer[Question]) -> cython.void:
    """Writes the merge of a question's pair to its row. Arithmetic picks the slot, as a branch would mispredict."""
    line, wanted = question.line, load8(cython.cast(Bytes, question.symbol_ids))
    slot: cython.int = 0
    for index in range(1, LINE_PAIRS):
        slot += index * (symbols_of(line + index) == wanted)
    pair: cython.pointer[Pair] = line + slot
    missing: int32_t = symbols_of(pair) != wanted
    if missing & (line[LINE_PAIRS - 1].left >= 0):
        further = find_pair(table, question.symbol_ids[0], question.symbol_ids[1])
        pair, missing = further if further else pair, not further
    priority: int32_t = LOWEST + pair.rank * ONE_RANK + question.place
    question.row.priorities[question.place] = priority ^ (priority ^ NEVER) & -missing
    question.row.merged[question.place] = pair.merged


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def least_priority(row: cython.pointer[Row]) -> int32_t:
    """The priority of the row's next merge, or NEVER if it has none."""
    priorities = cython.cast(cython.p_float, row.priorities)
    least = cython.declare(cython.float[4])
    memcpy(least, priorities, 16)
    for group in range(4, LONGEST_NEW, 4):
        for lane in range(4):
            least[lane] = min(least[lane], priorities[group + lane])
    bits = cython.cast(cython.pointer[int32_t], least)
    return min(min(bits[0], bits[1]), min(bits[2], bits[3]))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def symbols_of(pair: cython.pointer[Pair]) -> uint64_t:
    return load8(cython.cast(Bytes, pair))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def take_ids(table: MergeTable, row: cython.pointer[Row], word: cython.pointer[NewWord]) -> cython.void:
    """Copies the symbols of a finished row to `word`, unless one of them is not a token."""
    places: uint64_t = row.places - 1
    count: cython.int = 0
    while places & places - 1:
        symbol_id = row.symbol_ids[lowest_bit(places)]
        if not 0 <= symbol_id < table.token_count:
            return
        word.ids[count], count, places = symbol_id, count + 1, places & places - 1
    word.count, word.margin = count, 1
