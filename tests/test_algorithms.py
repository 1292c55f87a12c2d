"""Each algorithm on an example worked by hand, then against a plain oracle on random vocabularies."""

import math
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parity import assert_same

import ggufvocab
from ggufvocab.base.spelling import LETTERS
from ggufvocab.upstream import newest

WORDS = st.text("ab▁é日本", min_size=1, max_size=4)
# Few values, so that ties are common.
SCORES = st.dictionaries(WORDS, st.sampled_from([-1.0, -2.0, -3.0, -0.5]), min_size=1, max_size=25)
TEXTS = st.lists(st.text("ab é日本", max_size=60), max_size=6)


def tokenizer_of(tokens, **settings):
    types = [2] + [1] * len(tokens)
    vocab = ggufvocab.Vocab().replace(tokens=["<unk>", *tokens], types=types, special_ids={"unk": 0})
    if isinstance(tokens, dict):
        vocab = vocab.replace(scores=[0, *tokens.values()])
    return ggufvocab.Tokenizer(vocab.replace(**settings))


def pieces_of(tok, text):
    # Twice over, so that the second answer comes from the cache.
    first, again = tok.encode_batch([text, text], add_special=False).tolist()
    assert first == again
    distinct = sorted(set(first))  # a test may have millions of ids
    pieces = {token: piece.decode() for token, piece in zip(distinct, tok.pieces(distinct), strict=True)}
    return [pieces[token] for token in first]


def spell(tokens, text, **settings):
    return pieces_of(tokenizer_of(tokens, **settings), text)


def test_unigram_takes_the_best_sum_not_the_longest_piece():
    # abc + d sums to -6, ab + cd to -4.
    assert spell({"abc": -1, "d": -5, "ab": -2, "cd": -2}, "abcdxyab", model="t5") == ["ab", "cd", "<unk>", "ab"]


def test_spm_merges_the_best_score_first():
    # bc beats ab, after which only bc + d can merge.
    scores = {"▁": -9, "a": -9, "b": -9, "c": -9, "d": -9, "ab": -2, "bc": -1, "bcd": -3}
    assert spell(scores, "abcd", model="llama") == ["▁", "a", "bcd"]


def test_bpe_merges_the_earliest_pair_first_and_the_leftmost_on_a_tie():
    tokens, merges = ["a", "b", "Ġ", "aa", "ab", "Ġaa"], ["a a", "a b", "Ġ aa"]
    assert spell(tokens, "aaab aab", model="gpt2", pre="gpt-2", merges=merges) == ["aa", "ab", "Ġaa", "b"]


def test_wordpiece_takes_the_longest_piece_or_gives_up_the_word():
    tokens = ["▁un", "▁una", "ff", "able", "▁!"]
    assert spell(tokens, "Unáffable! unx", model="bert") == ["▁una", "ff", "able", "▁!", "<unk>"]


def test_the_examples_that_open_the_four_modules():
    letters = {"a": -2, "b": -2, "c": -2}
    assert spell(letters | {"ab": -3, "bc": -2.5}, "abc", model="t5") == ["a", "bc"]
    assert spell(letters | {"▁": -9, "bc": -1, "ab": -2, "abc": -3}, "abcab", model="llama") == ["▁", "abc", "ab"]
    tokens, merges = [*letters, "bc", "ab", "abc"], ["b c", "a b", "ab c"]
    assert spell(tokens, "abcab", model="gpt2", pre="gpt-2", merges=merges) == ["a", "bc", "ab"]
    assert spell(["▁un", "a", "able"], "unable unables", model="bert") == ["▁un", "able", "<unk>"]


def plain_viterbi(scores, text):
    best = [(0.0, [])] + [None] * len(text)
    for start in range(len(text)):
        total, path = best[start]
        options = [(piece, piece, score) for piece, score in scores.items() if text.startswith(piece, start)]
        if text[start] not in scores:
            options.append((text[start], "<unk>", min(scores.values()) - 10))
        for piece, name, score in options:
            end = start + len(piece)
            if best[end] is None or total + score > best[end][0]:
                best[end] = total + score, path if path[-1:] == [name] == ["<unk>"] else [*path, name]
    return best[-1][1]


def plain_merges(rank, symbols):
    while candidates := [(rank(*pair), at) for at, pair in enumerate(pairwise(symbols)) if rank(*pair) is not None]:
        at = min(candidates)[1]
        symbols[at : at + 2] = ["".join(symbols[at : at + 2])]
    return symbols


@given(SCORES, TEXTS)
def test_unigram_equals_plain_viterbi(scores, texts):
    for text in texts:
        assert spell(scores, text, model="t5") == plain_viterbi(scores, text.replace(" ", "▁"))


@given(SCORES, TEXTS)
def test_spm_equals_plain_merging(scores, texts):
    scores = dict.fromkeys("ab▁é日本", -9.0) | scores
    for text in texts:
        expected = plain_merges(
            lambda left, right: -scores[left + right] if left + right in scores else None, list(text.replace(" ", "▁"))
        )
        assert spell(scores, text, model="llama", add_space_prefix=False) == expected


@given(st.lists(st.tuples(WORDS, WORDS), unique=True, max_size=40), TEXTS)
def test_bpe_equals_plain_merging(pairs, texts):
    tokens = list(dict.fromkeys([*"ab▁é日本", *map("".join, pairs)]))
    ranks = {pair: rank for rank, pair in enumerate(pairs)}
    for text in texts:
        expected = plain_merges(lambda *pair: ranks.get(pair), list(text.replace(" ", "▁")))
        assert spell(tokens, text, model="gemma4", merges=map(" ".join, pairs)) == expected


@pytest.mark.parametrize("seed", range(60))
def test_byte_level_bpe_equals_plain_merging_where_merges_cross_characters(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("日本語éa", k=rng.randrange(30))) for _ in range(20)]
    spelt = [[LETTERS[byte] for byte in text.encode()] for text in texts]
    ranks = {}
    for symbols in rng.choices(spelt, k=25):
        if pairs := list(pairwise(plain_merges(lambda *pair: ranks.get(pair), list(symbols)))):
            ranks[rng.choice(pairs)] = len(ranks)
    tokens = list(dict.fromkeys([*LETTERS, *map("".join, ranks)]))
    tok = tokenizer_of(tokens, model="gpt2", pre="gpt-2", merges=map(" ".join, ranks))
    for text, symbols in zip(texts, spelt, strict=True):
        assert pieces_of(tok, text) == plain_merges(lambda *pair: ranks.get(pair), symbols)


@pytest.mark.parametrize("seed", range(40))
def test_many_new_words_at_once_equal_hugging_face_in_any_order_of_merges(seed):
    """Some tokens are made twice or never, some words are whole tokens, and one byte may have no token."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    rng = random.Random(seed)
    tokens = [LETTERS[byte] for byte in dict.fromkeys(" abcé日".encode())]
    tokens, merges = tokens[: len(tokens) - seed % 2], []
    for _ in range(rng.choice([5, 60, 700])):
        merges.append((rng.choice(tokens[:40]), rng.choice(tokens[: rng.choice([8, 40])])))
        tokens = list(dict.fromkeys([*tokens, "".join(merges[-1])]))
    merges = rng.sample(sorted(set(merges)), len(set(merges)) * 9 // 10)
    row = newest().pretokenizers[pre := "llama-bpe" if seed % 4 < 2 else "dbrx"]
    ids = {text: token for token, text in enumerate(tokens)}
    real = Tokenizer(models.BPE(ids, merges, ignore_merges=row.ignore_merges))
    real.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(row.published[0]), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    vocab = ggufvocab.Vocab().replace(model="gpt2", pre=pre, tokens=tokens, merges=map(" ".join, merges))
    text = " ".join("".join(rng.choices("aaabbcé日", k=rng.choice([1, 2, 3, 5, 12, 22, 31]))) for _ in range(1500))
    assert ggufvocab.Tokenizer(vocab, dialect="hf").encode(text, add_special=False).tolist() == real.encode(text).ids


def test_a_merge_reaches_over_a_byte_that_hugging_face_drops():
    from tokenizers import Tokenizer, models, pre_tokenizers

    first, _, third, lead = (LETTERS[byte] for byte in "日本".encode()[:4])  # the second byte gets no token
    merges = [(first, third), (first + third, lead)]
    tokens = list(dict.fromkeys([first, third, *map("".join, merges)]))
    real = Tokenizer(models.BPE({text: token for token, text in enumerate(tokens)}, merges))
    real.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocab = ggufvocab.Vocab().replace(model="gpt2", pre="gpt-2", tokens=tokens, merges=map(" ".join, merges))
    assert ggufvocab.Tokenizer(vocab, dialect="hf").encode("日本").tolist() == real.encode("日本").ids == [3]


@given(SCORES, TEXTS)
def test_unigram_by_word_equals_hugging_face(scores, texts):
    """Pieces may hold a U+2581 anywhere, and the vocabulary may lack the mark itself."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    pieces = {"<unk>": 0.0} | {text: score / 3 for text, score in scores.items()}
    vocab = ggufvocab.Vocab().replace(
        model="t5", tokens=list(pieces), scores=list(pieces.values()), types=[2] + [1] * len(scores)
    )
    real = Tokenizer(models.Unigram(list(zip(pieces, vocab.scores.tolist(), strict=True)), 0))
    real.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    ours = ggufvocab.Tokenizer(vocab, dialect="hf").encode_batch(texts * 2, add_special=False)
    assert ours.tolist() == [real.encode(text).ids for text in texts * 2]


@pytest.mark.parametrize("scale", [0.1, 37.1, 3001.7])
def test_cached_parts_keep_sentencepieces_rounding_and_rebasing(scale):
    """Runs of one letter tie but for rounding, and the larger scores pass 100,000 again and again."""
    from sentencepiece import SentencePieceProcessor

    from ggufvocab.formats.sentencepiece import to_sentencepiece

    rng = random.Random(0)
    tokens = ["<unk>", "▁", "a", "aa", "aaa", "b", "bb", "▁b", "日", "日日"]
    vocab = ggufvocab.Vocab().replace(
        model="t5",
        tokens=tokens,
        scores=[0] + [-scale * (1 + rng.random()) for _ in tokens[1:]],
        types=[2] + [1] * (len(tokens) - 1),
        special_ids={"unk": 0},
        add_space_prefix=True,
        remove_extra_whitespaces=True,
    )
    text = "".join(rng.choice("ab日本 ") * rng.randrange(1, 8) for _ in range(100_000))
    expected = SentencePieceProcessor(model_proto=to_sentencepiece(vocab)).encode(text)
    assert_same([text], [ggufvocab.Tokenizer(vocab, dialect="sentencepiece").encode(text).tolist()], [expected])


@pytest.mark.parametrize("model", ["t5", "llama"])
def test_more_words_than_the_cache_holds(model):
    words = [f"{number:o}" for number in random.Random(0).sample(range(1 << 24), 400_000)]
    scores = dict.fromkeys("▁01234567", -1.0) | {f"{left}{right}x": -9.0 for left in "01234567" for right in "01234567"}
    text = " ".join(words)
    assert "".join(spell(scores, text, model=model, add_space_prefix=False)) == text.replace(" ", "▁")


def long_word(rng):
    return "".join(rng.choice("ab日") * rng.choice([1, 1, 1, 2, 3, 40]) for _ in range(500))


def merged_by_rounds(rank, symbols):
    """`plain_merges`, but quick enough for long words: only the ranks beside a merge are worked out again."""
    ranks = [rank(*pair) for pair in pairwise(symbols)]
    while (best := min(ranks, default=math.inf)) < math.inf:
        at = ranks.index(best)
        symbols[at : at + 2] = ["".join(symbols[at : at + 2])]
        ranks[max(at - 1, 0) : at + 2] = [rank(*pair) for pair in pairwise(symbols[max(at - 1, 0) : at + 2])]
    return symbols


@pytest.mark.parametrize("seed", range(12))
def test_a_word_of_many_windows_equals_plain_merging_in_any_order_of_merges(seed):
    rng = random.Random(seed)
    tokens, pairs = [*"ab日"], [(left, right) for left in "ab日" for right in "ab日"]  # these leave no seam
    for _ in range(30):
        tokens = list(dict.fromkeys([*tokens, *map("".join, pairs)]))
        pairs.append((rng.choice(tokens), rng.choice(tokens)))
    tokens = list(dict.fromkeys([*tokens, *map("".join, pairs)]))
    pairs = rng.sample(sorted(set(pairs)), len(set(pairs)))
    ranks, scores = {pair: rank for rank, pair in enumerate(pairs)}, {text: -rng.randrange(9) for text in tokens}
    text = long_word(rng)
    expected = merged_by_rounds(lambda *pair: ranks.get(pair, math.inf), list(text))
    assert spell(tokens, text, model="gemma4", merges=map(" ".join, pairs)) == expected
    expected = merged_by_rounds(lambda left, right: -scores.get(left + right, -math.inf), list(text))
    assert spell(scores, text, model="llama", add_space_prefix=False) == expected


@pytest.mark.parametrize("count", [1500, 1501, 3000, 3001])
def test_the_end_of_a_long_word_can_decide_its_start(count):
    """Each pair ranks before the one to its left, so pairs form from the right, and no window is long enough."""
    letters = [chr(0x4E00 + number) for number in range(count)]
    pairs = list(pairwise(letters))[::-1]
    pieces = spell([*letters, *map("".join, pairs)], "".join(letters), model="gemma4", merges=map(" ".join, pairs))
    assert pieces == letters[: count % 2] + [letters[at] + letters[at + 1] for at in range(count % 2, count, 2)]
