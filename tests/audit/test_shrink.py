from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from ggufvocab.audit.alignment import Side, columns, marked_text, shown_text
from ggufvocab.audit.probes import shrink


@given(st.text("abc", max_size=60), st.text("abc", max_size=60))
def test_only_what_is_needed_is_left(before, after):
    assert shrink(f"{before}x{after}y", lambda text: "x" in text and text.endswith("y")) == "xy"


def test_the_budget_holds():
    calls = []
    assert shrink("abcdefgh" * 50, lambda text: bool(calls.append(text)), budget=10) == "abcdefgh" * 50
    assert len(calls) == 10


def test_columns_set_the_unequal_run_apart():
    found = columns(Side("", (1, 2, 3, 9), "abcz"), Side("", (1, 7, 9), "axz"), most=9)
    rows = [(column.equal, [cell.id for cell in column.upper], [cell.id for cell in column.lower]) for column in found]
    assert rows == [(True, [1], [1]), (False, [2, 3], [7]), (True, [9], [9])]


def side(*tokens):
    """Each token is its id and its text."""
    ends = list(accumulate(len(text) for _, text in tokens))
    return Side("", *zip(*tokens, strict=True), tuple(pairwise([0, *ends])))


def test_offsets_line_up_the_tokens_between_two_differences():
    upper = side((1, "x"), (2, "ab"), (3, "c"), (4, "d"), (2, "ab"), (3, "c"))
    lower = side((1, "x"), (5, "a"), (6, "b"), (3, "c"), (4, "d"), (5, "a"), (7, "bc"))
    rows = [
        (one.equal, [cell.id for cell in one.upper], [cell.id for cell in one.lower])
        for one in columns(upper, lower, most=9)
    ]
    assert rows == [(True, [1], [1]), (False, [2], [5, 6]), (True, [3, 4], [3, 4]), (False, [2, 3], [5, 7])]
    assert marked_text("xabcdabc", upper, lower) == ('"x', "ab", 'cdabc"')


def test_the_mark_survives_escaping_and_cutting():
    text = "\x1b" + "a" * 99 + "e\u0301" + "b" * 99
    shared, rest = (1, text[:100]), (2, "b" * 99)
    before, inside, after = marked_text(text, side(shared, (3, "e\u0301"), rest), side(shared, (4, "e\u0301"), rest))
    assert (before[:7], inside, after[-20:]) == ('"\\x1baa', "e\\u0301", 'bb" (201 characters)')
    assert marked_text("ab", side((1, "ab")), side((2, "a"), (3, "b"))) == ('"ab"', "", "")


def test_a_long_run_is_cut_and_the_difference_kept():
    start, differing = columns(*(Side("", (*[5] * 7000, last), "a" * 7001) for last in (1, 2)), most=9)
    assert [cell.piece for cell in start.upper] == ["a", "… 6,998 more", "a"]
    assert (differing.upper[0].id, differing.lower[0].id) == (1, 2)


def test_decomposed_text_does_not_look_composed():
    assert [shown_text(text) for text in ("é", "e\u0301", "कि", "\x1b")] == ['"é"', '"e\\u0301"', '"कि"', '"\\x1b"']
