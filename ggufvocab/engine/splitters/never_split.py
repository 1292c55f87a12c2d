"""Words that WordPiece must keep whole, sorted by the earliest stage that would break them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ggufvocab.engine.normalizers import bert_rules
from ggufvocab.unicode.normal_forms import nfd


class KeptGroup(NamedTuple):
    ids: dict[bytes, int]
    trigger_bytes: set[int]  # each word has one of these bytes


class NeverSplit(NamedTuple):
    before_normalizing: KeptGroup
    before_splitting: KeptGroup
    in_model: dict[bytes, int]


def sort_words(words: Iterable[str], rules: bert_rules.BertRules, id_of: Callable[[bytes], int]) -> NeverSplit:
    actions, kinds = bert_rules.actions(rules)[0], bert_rules.kinds(rules.unicode)
    groups = NeverSplit(KeptGroup({}, set()), KeptGroup({}, set()), {})
    for word in words:
        token = id_of(word.encode())
        # BertTokenizerLegacy composes the text before it looks, so the decomposed spelling counts too.
        for spelling in {word} if word.isascii() else {word, "".join(map(chr, nfd(map(ord, word), "16.0")))}:
            changed = [char for char in spelling if actions[ord(char)] not in (bert_rules.KEEP, bert_rules.PAD)]
            breaking = changed or [char for char in spelling if kinds[ord(char)] == bert_rules.PUNCTUATION]
            if not changed:
                groups.in_model[spelling.encode()] = token
            if breaking:
                group = groups.before_normalizing if changed else groups.before_splitting
                group.ids[spelling.encode()] = token
                group.trigger_bytes.add(breaking[0].encode()[0])
    return groups
