"""The stages before the model, against the real tokenizers, and fused against unfused."""

import random
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pytest
from parity import EXHAUSTIVE, FRAGMENTS
from support import FIXTURES
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

import ggufvocab
from ggufvocab.base.limits import MAX_STEPS
from ggufvocab.base.spelling import to_letters
from ggufvocab.engine.build import observer, text_stages
from ggufvocab.engine.offsets import OffsetEncoder
from ggufvocab.engine.python_stages import PythonStage
from ggufvocab.engine.stage import link
from ggufvocab.errors import InputError, LimitError, VocabError
from ggufvocab.recipe import Recipe, normalize, split
from ggufvocab.recipe.model import Bpe, Unigram, WordLevel, WordPiece
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8, Special
from ggufvocab.recipe.step import Pattern
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenOptions

TOKENS = Strings.of(["<unk>", "ing", "a b", "▁the", "##ing", "C++"])
PIECES = np.ones(len(TOKENS), bool)
WORDS = WordLevel(TOKENS, PIECES)
UNIGRAM = Unigram(TOKENS, PIECES, np.zeros(len(TOKENS), np.float32), 0.0)
BPE = Bpe(TOKENS, PIECES, Strings.of([]), whole_words="all")
MARKS = "\u0301\u0316\u0323\u0344\u0345\u0f73\u05b0\u093c\u3099\u302e\U0001d165"
PARTS = [*FRAGMENTS, *MARKS, *"ﬁİΣ각각ｶﾞ中あ豈ǆ㈱\u212b\ufdfa\u200b\u200c\ufffd\x01\U000e0080", "<s>", "<s>", "Fi"]


@cache
def charsmap():
    return ggufvocab.read(FIXTURES / "unigram.gguf").charsmap


@cache
def normalizer_pairs():
    pairs = [
        (normalize.Nfc(), normalizers.NFC()),
        (normalize.Nfd(), normalizers.NFD()),
        (normalize.Nfkc(), normalizers.NFKC()),
        (normalize.Nfkd(), normalizers.NFKD()),
        (normalize.Lowercase(), normalizers.Lowercase()),
        (normalize.StripAccents(), normalizers.StripAccents()),
        (normalize.Nmt(), normalizers.Nmt()),
        (normalize.ByteLetters(), normalizers.ByteLevel()),
        (normalize.Charsmap(charsmap(), by_grapheme=True), normalizers.Precompiled(charsmap())),
    ]
    pairs += [
        (normalize.Strip(*ends), normalizers.Strip(*ends)) for ends in [(True, True), (True, False), (False, True)]
    ]
    pairs += [(normalize.Prepend(text), normalizers.Prepend(text)) for text in ("▁", "a ")]
    for text, content in [(" ", "▁"), ("fi", "F"), ("'", ""), ("e", "é e")]:
        pairs.append((normalize.Replace(Pattern(text, False), content), normalizers.Replace(text, content)))
    for text, content in [(" {2,}", " "), (r"\s+", ""), (r"(?<=\d)", "-")]:
        pairs.append((normalize.Replace(Pattern(text), content), normalizers.Replace(Regex(text), content)))
    for flags in [
        (True, True, True, True),
        (False, False, True, False),
        (True, False, False, True),
        (False, True, False, False),
    ]:
        clean, pad, strip, lower = flags
        ours = normalize.BertNormalizer(clean, pad, lower, "full" if strip else "no", "nonspacing" if strip else "none")
        pairs.append((ours, normalizers.BertNormalizer(*flags)))
    return pairs


@cache
def splitter_pairs():
    pairs = [
        ([split.WhitespaceSplit()], pre_tokenizers.WhitespaceSplit()),
        ([split.Whitespace()], pre_tokenizers.Whitespace()),
        ([split.Digits()], pre_tokenizers.Digits()),
        ([split.Digits(True)], pre_tokenizers.Digits(True)),
        ([split.Punctuation()], pre_tokenizers.Punctuation()),
        ([split.UnicodeScripts()], pre_tokenizers.UnicodeScripts()),
        ([split.BertPreTokenizer()], pre_tokenizers.BertPreTokenizer()),
        ([split.CharDelimiterSplit("a")], pre_tokenizers.CharDelimiterSplit("a")),
        ([split.FixedLength(3)], pre_tokenizers.FixedLength(3)),
        ([split.ByteLevel()], pre_tokenizers.ByteLevel(False, use_regex=False)),
        ([split.AddSpace(), split.ByteLevel()], pre_tokenizers.ByteLevel(True, use_regex=False)),
        ([split.Split(Pattern(r"\p{N}{1,3}"))], pre_tokenizers.Split(Regex(r"\p{N}{1,3}"), "isolated")),
    ]
    pairs += [
        ([split.Punctuation(keep)], pre_tokenizers.Punctuation(keep.replace("-", "_")))
        for keep in get_args(split.Keep)[1:]
    ]
    for mark, scheme, cuts in [
        *(("▁", scheme, cuts) for scheme in ("always", "first", "never") for cuts in (False, True)),
        *(("_", "first", True), (" ", "always", True), ("🙂", "first", False)),
    ]:
        ours = split.Metaspace(prefix=scheme != "never", after_special=scheme != "first", split=cuts, replacement=mark)
        pairs.append(([ours], pre_tokenizers.Metaspace(mark, scheme, cuts)))
    return pairs


def random_text(rng):
    return "".join(rng.choices(PARTS, k=rng.choice((1, 2, 3, 5, 8, 30))))


def words_of(recipe, never_split=(), **options):
    """A function from a text to its ids and words, with whatever is left to the model done here."""
    built = text_stages(recipe, never_split, **options)
    observe = observer([*built.special_tokens, *built.normalize, *built.pre_tokenize])

    def words(text):
        for part in observe(text, True):
            if isinstance(part, int):
                yield part
            elif built.restarts:
                first, *rest = part.split("▁".encode())
                yield from filter(None, [first, *("▁".encode() + word for word in rest)])
            else:
                yield to_letters(part) if built.byte_level else part

    return lambda text: list(words(text))


def random_pipeline(rng):
    """A recipe, and a real tokenizer whose model makes one unknown token of each word."""
    first = rng.choices(normalizer_pairs(), k=rng.randrange(4))
    second = rng.choices(splitter_pairs(), k=rng.randrange(4))
    real = Tokenizer(models.Unigram([("\U0010fffd", 0.0)], 0))
    real.normalizer = normalizers.Sequence([theirs for _, theirs in first])
    real.pre_tokenizer = pre_tokenizers.Sequence([theirs for _, theirs in second])
    specials = []
    for text in rng.sample(["<s>", "ing", "Fi", "f"], rng.randrange(3)):
        options = TokenOptions(*(rng.random() < 0.4 for _ in range(4)))
        real.add_tokens([AddedToken(text, **options._asdict())])
        specials.append(Special(real.token_to_id(text), text.encode(), False, options))
    recipe = Recipe(
        specials=MatchSpecials(tuple(specials)),
        normalize=tuple(ours for ours, _ in first),
        split=tuple(step for ours, _ in second for step in ours),
        model=rng.choice([WORDS, UNIGRAM, BPE]),
    )
    return recipe, real


def test_any_steps_in_any_order_give_the_words_of_tokenizers():
    for seed in range(5000 if EXHAUSTIVE else 250):
        rng = random.Random(seed)
        recipe, real = random_pipeline(rng)
        words = words_of(recipe)
        for text in (random_text(rng) for _ in range(30)):
            encoding = real.encode(text)
            expected = [token or word.encode() for token, word in zip(encoding.ids, encoding.tokens, strict=True)]
            assert words(text) == expected, (seed, text)


@pytest.mark.parametrize("options", [TokenOptions(True, True), TokenOptions(False, True)])
def test_a_token_of_spaces_may_lie_in_the_spaces_that_another_stripped(options):
    real = Tokenizer(models.Unigram([("\U0010fffd", 0.0)], 0))
    real.add_tokens([AddedToken("\n\n", **options._asdict())])
    words = words_of(Recipe(specials=MatchSpecials((Special(1, b"\n\n", False, options),)), model=WORDS))
    for text in "a\n\n\n\nb", "\n\n \n\n\n\n":
        assert [part if part == 1 else 0 for part in words(text)] == real.encode(text).ids


def word_offset_encoder(recipe):
    return OffsetEncoder(replace(recipe, model=WORDS), (), link([PythonStage(lambda word: [0])]), to_next=False)


def test_any_steps_in_any_order_keep_the_offsets_of_tokenizers():
    for seed in range(5000 if EXHAUSTIVE else 250):
        rng = random.Random(seed)
        recipe, real = random_pipeline(rng)
        offset_encoder = word_offset_encoder(recipe)
        for text in (random_text(rng) for _ in range(30)):
            encoding = real.encode(text)
            expected = [[*span, word] for span, word in zip(encoding.offsets, encoding.word_ids, strict=True)]
            assert offset_encoder.place([text], True).places[:, :3].tolist() == expected, (seed, text)


def every_character(between):
    codes = [*range(0xD800), *range(0xE000, 0x110000)]
    if not EXHAUSTIVE:
        codes = [*range(0x600), *codes[0x600:0x20000:23], *codes[0x20000::997]]
    return [between.join(map(chr, codes[at : at + 4096])) for at in range(0, len(codes), 4096)]


@pytest.mark.parametrize("index", [*range(7), 9, -4, -3, -2, -1])
def test_normalizers_have_the_unicode_versions_of_tokenizers(index):
    ours, theirs = normalizer_pairs()[index]
    words = words_of(Recipe(normalize=(ours,), model=WORDS))
    for text in every_character("\u0323a"):
        assert b"".join(words(text)).decode() == theirs.normalize_str(text)


@pytest.mark.parametrize("index", range(7))
def test_pre_tokenizers_have_the_unicode_versions_of_tokenizers(index):
    ours, theirs = splitter_pairs()[index]
    words = words_of(Recipe(split=tuple(ours), model=WORDS))
    for text in [*every_character("a"), *every_character("")]:
        assert words(text) == [word.encode() for word, _ in theirs.pre_tokenize_str(text)]


def random_mixture(rng):
    """Steps of all the dialects, mixed as `verify` may mix them."""

    def flip():
        return rng.random() < 0.5

    marking = split.Metaspace(*(rng.random() < odds for odds in (0.8, 0.8, 0.4, 0.6, 0.3, 0.15, 0.5)))
    bert = normalize.BertNormalizer(flip(), flip(), flip(), rng.choice(["no", "first", "full"]))
    first = [
        (0.1, normalize.Nfc("16.0")),
        (0.1, normalize.Rewrite(rng.choice(["soprano", "drop-zwnj"]))),
        (0.2, normalize.Shield((b"a b", "ﬁ".encode(), b"\xe2"), flip())),
        (0.4, normalize.Charsmap(charsmap(), flip())),
        (0.4, normalize.CollapseSpaces(flip())),
        (0.2, bert),
    ]
    second = [
        (0.2, split.BertPreTokenizer()),
        (0.05, split.Dna(TOKENS)),
        (0.4, split.WhitespaceSplit()),
        (0.7, marking),
        (0.1, split.MarkLines()),
        (0.2, split.KeepWhole(rng.choice([(b"ing", "▁the".encode()), (b"ing", b"\x96")]))),
        (0.1, split.ByteLevel()),
    ]
    return Recipe(
        read=ReadUtf8(rng.choice(["replace", "allow-surrogates", "keep"])),
        specials=MatchSpecials((Special(9, b"<s>", True, TokenOptions(normalized=flip())),) * flip()),
        normalize=tuple(step for odds, step in first if rng.random() < odds),
        split=tuple(step for odds, step in second if rng.random() < odds),
        model=rng.choice([WORDS, UNIGRAM, BPE]),
    )


def test_fusing_changes_no_word_even_in_invalid_utf8():
    def spelt(parts):
        return [TOKENS[part] if part in range(len(TOKENS)) else part for part in parts]

    for seed in range(5000 if EXHAUSTIVE else 250):
        rng = random.Random(seed)
        recipe = random_mixture(rng)
        fused, unfused, offset_encoder = words_of(recipe), words_of(recipe, fuse=False), word_offset_encoder(recipe)
        for _ in range(30):
            text = random_text(rng).encode()
            if rng.random() < 0.3:
                at = rng.randint(0, len(text))
                text = text[:at] + rng.choice([b"\xe2", b"\x96", b"\xf0\x9f", b"\xed\xa0\x80", b""]) + text[at + 1 :]
            assert spelt(fused(text)) == spelt(unfused(text)), (seed, text)
            spans = offset_encoder.place([text], True).places[:, :2]
            assert len(spans) == len(unfused(text)) and ((spans >= 0) & (spans <= len(text))).all(), (seed, text)


def stage_names(**steps):
    built = text_stages(Recipe(**steps))
    return [[type(stage).__name__ for stage in group] for group in built[1:3]], built.byte_level, built.restarts


def test_real_models_get_the_tuned_stages():
    rules, collapse = normalize.Charsmap(charsmap()), normalize.CollapseSpaces()
    by_piece = (normalize.Shield((b"a",)), rules, replace(collapse, by_piece=True))
    spaced, marking = (split.WhitespaceSplit(), split.Metaspace(split=True)), (split.Metaspace(before_space=True),)
    frozen = (split.Metaspace(after_special=False), split.KeepWhole((b"ing",)))
    for first, second, model, expected in [
        (by_piece, marking, UNIGRAM, ([["PrefixCharsmap", "MetaspaceStage"], []], False, False)),
        ((rules, collapse), marking, UNIGRAM, ([["PrefixCharsmap", "CollapseAndMarkStage"], []], False, False)),
        (
            (replace(rules, by_grapheme=True),),
            spaced,
            UNIGRAM,
            ([["ReadUtf8Stage", "GraphemeCharsmap", "ReadUtf8Stage", "CollapseAndMarkStage"], []], False, True),
        ),
        ((), frozen, BPE, ([["ReadUtf8Stage", "MetaspaceStage"], ["LeftmostFirst"]], False, False)),
        ((), (split.ByteLevel(),), BPE, ([["ReadUtf8Stage"], []], True, False)),
    ]:
        assert stage_names(normalize=first, split=second, model=model) == expected


def test_never_split_looks_words_up_in_the_models_own_spelling():
    model = WordPiece(TOKENS, PIECES, unknown_id=0, continuation=b"##")
    recipe = Recipe(normalize=(normalize.BertNormalizer(),), split=(split.BertPreTokenizer(),), model=model)
    assert words_of(recipe, ["C++", "##ing", "x-y"])("C++ ##ing x-y c++") == [5, 4, 0, b"c", b"+", b"+"]
    with pytest.raises(InputError, match="BERT's normalizer and pre-tokenizer only"):
        text_stages(replace(recipe, normalize=()), ["C++"])


def test_the_longest_chain_runs_and_a_longer_one_is_refused():
    steps = (normalize.BertNormalizer(),) * (MAX_STEPS - 1)
    recipe = Recipe(normalize=steps, split=(split.Metaspace(after_special=False),), model=WORDS)
    assert words_of(recipe)("É b") == ["▁e▁b".encode()]
    with pytest.raises(LimitError, match=f"the limit is {MAX_STEPS}"):
        text_stages(replace(recipe, split=recipe.split * 2))


def test_steps_that_blow_a_text_up_are_stopped():
    doubling = normalize.Replace(Pattern("a", False), "aa")
    assert words_of(Recipe(normalize=(doubling,) * 4, model=WORDS))("a") == [b"a" * 16]
    with pytest.raises(InputError, match="over 256 times as long"):
        words_of(Recipe(normalize=(doubling,) * MAX_STEPS, model=WORDS))("a")


@pytest.mark.parametrize(
    "step", [split.FixedLength(0), split.Metaspace(replacement=""), split.Metaspace(replacement="\ud800")]
)
def test_a_step_that_cannot_run_is_named(step):
    with pytest.raises(VocabError, match=step.name()):
        text_stages(Recipe(split=(step,), model=WORDS))
