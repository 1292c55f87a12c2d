"""A chain's automaton as the tables that `DfaSplitter` runs, in which a step reads a fixed number of bytes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.patterns.automaton import Automaton, Table
from ggufvocab.patterns.chains import CUT, JOIN

MOST_PAIR_ENTRIES = 1 << 19  # in one table. An eighth of it must fit a symbol's 16 bits.


class Strides(NamedTuple):
    """A character's first byte has its class, and each later byte the class `within`, on which both passes stand still.

    A step's symbol is the class of its first byte, plus `within + 1` times that of its second if it has one. The two
    passes are by state and symbol. An entry is the next state and what the step writes. A state is given as the place
    of its row, which spares a multiplication.
    """

    by_pairs: bool
    within: int
    symbol_of: NDArray[np.uint16]  # by two bytes, as if all outside ASCII were within a character
    backward: NDArray[np.uint32]  # it writes the symbols of the forward pass
    forward: NDArray[np.uint32]  # it writes a bit for each byte at which a word starts
    settled: NDArray[np.int32]  # by symbol: the backward state that it leads to from every state, or -1


def validate(automaton: Automaton) -> None:
    """Raises ValueError if an entry of the tables is out of range, since the loops that run them check no bounds."""
    (states, aheads), classes = automaton.forward.shape, automaton.backward.shape[1]
    limits = (automaton.alphabet.classes, classes), (automaton.backward, aheads), (automaton.forward, states)
    if not (
        automaton.alphabet.starts[0] == 0
        and len(automaton.backward) == aheads
        and max(states, aheads) < 1 << 16
        and all(0 <= table.min() <= table.max() < limit for table, limit in limits)
    ):
        raise ValueError("the automaton's tables do not fit each other")


def strides_of(automaton: Automaton) -> Strides:
    """The tables of an automaton from `chain` that drops no text. A step reads two bytes if they stay small enough."""
    validate(automaton)
    if not JOIN <= automaton.output.min() <= automaton.output.max() == automaton.output[0].min() == CUT:
        raise ValueError("the automaton drops text, or starts no word at the first character")
    (aheads, within), states = automaton.backward.shape, len(automaton.forward)
    backward = np.vstack([automaton.backward.T, np.arange(aheads)])
    written = np.vstack([automaton.backward.T, np.full(aheads, aheads)])
    forward = np.vstack([automaton.forward.T, np.arange(states)], dtype=np.int32)
    cuts = np.vstack([automaton.output.T, np.full(states, JOIN)], dtype=np.int32)
    class_of = np.append(automaton.alphabet.of(np.arange(128)), np.full(128, within)).astype(np.uint16)

    by_pairs = max((within + 1) ** 2 * max(aheads, 8), (aheads + 1) ** 2 * max(states, 8)) <= MOST_PAIR_ENTRIES
    if by_pairs:
        # The second byte is read first, and its axis comes first.
        both = written[:, backward].swapaxes(0, 1) + (aheads + 1) * written[:, None]
        backward = backward[:, backward].swapaxes(0, 1).reshape(-1, aheads)
        occurs = np.bincount(both.ravel()) > 0
        written = (np.cumsum(occurs) - 1)[both].reshape(-1, aheads)
        second, first = np.divmod(np.flatnonzero(occurs), aheads + 1)
        between = second[:, None], forward[first]
        forward, cuts = forward[between], cuts[first] | cuts[between] << 1
    symbol_of = (class_of + class_of[:, None] * np.uint16(within + 1 if by_pairs else 0)).ravel()
    settled = np.where((backward == backward[:, :1]).all(1), backward[:, 0] * len(backward), -1).astype(np.int32)
    return Strides(by_pairs, within, symbol_of, _moves(backward, written), _moves(forward, cuts), settled)


def _moves(states: Table, written: Table) -> NDArray[np.uint32]:
    return np.ascontiguousarray(np.stack([states.T.astype(np.uint32) * len(states), written.T], axis=2), np.uint32)
