from hypothesis import given
from hypothesis import strategies as st

from ggufvocab.engine.trie import Trie
from ggufvocab.strings import Strings

KEYS = st.lists(st.sampled_from([0, 1, 97, 255]) | st.integers(0, 255), min_size=1, max_size=5).map(bytes)


@given(st.lists(KEYS, max_size=60), KEYS)
def test_finds_the_longest_key(keys, tail):
    trie, ids = Trie(Strings.of(keys)), {key: index for index, key in enumerate(keys)}
    for text in (key + tail for key in [b"", *keys]):
        longest = max((key for key in keys if text.startswith(key)), key=len, default=b"")
        assert trie.longest(text) == (ids.get(longest, -1), len(longest))


@given(st.lists(st.binary(max_size=20), max_size=60), st.binary(max_size=20))
def test_strings_find_the_first_of_equals(items, other):
    strings = Strings.of(items)
    assert list(strings) == items
    for item in *items, other:
        assert strings.find(item) == (items.index(item) if item in items else None)
