from hypothesis import given
from hypothesis import strategies as st

from ggufvocab.audit.alignment import columns, shown_text
from ggufvocab.audit.shrink import shrink


@given(st.text("abc", max_size=60), st.text("abc", max_size=60))
def test_only_what_is_needed_is_left(before, after):
    assert shrink(f"{before}x{after}y", lambda text: "x" in text and text.endswith("y")) == "xy"


def test_the_budget_holds():
    calls = []
    assert shrink("abcdefgh" * 50, lambda text: bool(calls.append(text)), budget=10) == "abcdefgh" * 50
    assert len(calls) == 10


def test_columns_set_the_unequal_run_apart():
    found = columns([1, 2, 3, 9], "abcz", [1, 7, 9], "axz", most=9)
    rows = [(column.equal, [cell.id for cell in column.upper], [cell.id for cell in column.lower]) for column in found]
    assert rows == [(True, [1], [1]), (False, [2, 3], [7]), (True, [9], [9])]


def test_a_long_run_is_cut_and_the_difference_kept():
    start, differing = columns([5] * 7000 + [1], "a" * 7001, [5] * 7000 + [2], "a" * 7001, most=9)
    assert [cell.piece for cell in start.upper] == ["a", "… 6,998 more", "a"]
    assert (differing.upper[0].id, differing.lower[0].id) == (1, 2)


def test_decomposed_text_does_not_look_composed():
    assert [shown_text(text) for text in ("é", "e\u0301", "कि", "\x1b")] == ['"é"', '"e\\u0301"', '"कि"', '"\\x1b"']
