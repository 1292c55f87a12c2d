"""Random tokenizers, built and trained with the tokenizers library from every step that it has."""

import json
import random
from functools import cache

from parity import random_texts
from support import FIXTURES
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import ggufvocab

KINDS = ("bpe", "unigram", "wordpiece", "wordlevel")
SPECIALS = ("<unk>", "<s>", "</s>", "<pad>")
ADDED = ("<x>", "Model", "ab c", "É", "the", "<|end|>", "\n\n")
WORDS = (
    *("the quick brown fox", "jumps over", "lazy dogs", "Hello World", "it's 2026", "café naïve", "x = y + 10"),
    *("tokens are made of pieces", "wwwwwww", "-------", "you do not", "日本語の本", "привет мир", "a.b, c!"),
)
PATTERNS = (
    *(r"\p{N}{1,2}", r"\s+", r"\d", r"[aeiou]", r"\p{L}+", r" ?\w+", r"[^\s\p{L}]+", r" {2,}", r"(?i:the|a)"),
    *(r"\s+(?!\S)|\s", r"^\w", r"\p{Lu}\p{Ll}*", r"e*", r"[\r\n]+|\p{P}", r"\b", r"..", r"\A | \z"),
)
LITERALS = (" ", "a", "the", "▁", "-", "\n", "é", "  ", ".")
BEHAVIORS = ("removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous")
SCHEMES = ("always", "first", "never")


@cache
def corpus():
    return random_texts(250, *WORDS, *WORDS, seed=1) + list(WORDS) * 8


def texts(seed, count=60):
    return [*WORDS[:6], *random_texts(count, *WORDS, *SPECIALS, *ADDED, "a\x85b", seed=seed)]


def _pattern(rng):
    return Regex(rng.choice(PATTERNS)) if rng.random() < 0.6 else rng.choice(LITERALS)


def _flip(rng):
    return rng.random() < 0.5


@cache
def _charsmap():
    return ggufvocab.read(FIXTURES / "unigram.gguf").charsmap


def _normalizer(rng):
    n = normalizers
    return rng.choice(
        (
            *(n.NFC, n.NFD, n.NFKC, n.NFKD, n.Lowercase, n.StripAccents, n.Nmt, n.ByteLevel),
            lambda: n.BertNormalizer(_flip(rng), _flip(rng), rng.choice((None, True, False)), _flip(rng)),
            lambda: n.Strip(_flip(rng), _flip(rng)),
            lambda: n.Prepend(rng.choice(("▁", " ", "ab"))),
            # The library panics on some texts where a pattern that can match nothing is replaced.
            lambda: n.Replace(Regex(rng.choice(PATTERNS[:11])), rng.choice(("", " ", "▁", "xy"))),
            lambda: n.Replace(rng.choice(LITERALS), rng.choice(("", " ", "▁", "xy"))),
            lambda: n.Replace(" ", "▁"),
            lambda: n.Precompiled(_charsmap()),
        )
    )()


def _pre_tokenizer(rng):
    p = pre_tokenizers
    return rng.choice(
        (
            *(p.Whitespace, p.WhitespaceSplit, p.BertPreTokenizer, p.UnicodeScripts),
            *[lambda: p.ByteLevel(add_prefix_space=_flip(rng), use_regex=_flip(rng))] * 2,
            *[lambda: p.Metaspace(rng.choice("▁▁▁_"), rng.choice(SCHEMES), _flip(rng))] * 3,
            *[lambda: p.Split(_pattern(rng), rng.choice(BEHAVIORS), rng.random() < 0.2)] * 3,
            lambda: p.Digits(_flip(rng)),
            lambda: p.Punctuation(rng.choice(BEHAVIORS)),
            lambda: p.CharDelimiterSplit(rng.choice(" -é")),
            lambda: p.FixedLength(rng.randint(1, 7)),
        )
    )()


def _decoder(rng):
    d = decoders
    return rng.choice(
        (
            *(d.ByteLevel, d.ByteFallback, d.Fuse),
            lambda: d.Metaspace(rng.choice("▁▁_"), rng.choice(SCHEMES)),
            lambda: d.WordPiece(rng.choice(("##", "@@")), _flip(rng)),
            lambda: d.BPEDecoder("</w>"),
            lambda: d.CTC("<pad>", rng.choice("|▁"), _flip(rng)),
            lambda: d.Replace(_pattern(rng), rng.choice(("", " ", "xy"))),
            lambda: d.Replace("▁", " "),
            lambda: d.Strip(rng.choice(" a▁"), rng.randrange(3), 0),
        )
    )()


def _post_processor(rng, tokenizer):
    bos, eos = ((text, tokenizer.token_to_id(text)) for text in ("<s>", "</s>"))
    single = rng.choice(("$A", "<s> $A", "$A </s>", "<s> $A </s>", "<s> <s> $A </s>", "</s> $A <s>"))
    pair = rng.choice(("$A $B:1", "<s> $A </s> $B:1 </s>:1", "$B </s> $A:1", "<s> $A <s>:1 $B:1"))
    adding = rng.choice(
        (
            None,
            processors.BertProcessing(eos, bos),
            processors.RobertaProcessing(eos, bos, _flip(rng), _flip(rng)),
            *[processors.TemplateProcessing(single, pair, [bos, eos])] * 2,
        )
    )
    if rng.random() < 0.7:
        return adding
    return processors.Sequence([processors.ByteLevel(trim_offsets=_flip(rng)), *filter(None, [adding])])


def _some(rng, make, sequence, counts):
    steps = [make(rng) for _ in range(rng.choice(counts))]
    return sequence(steps) if len(steps) > 1 else next(iter(steps), None)


def _model(rng, kind):
    common = {"vocab_size": rng.randrange(300, 500), "special_tokens": list(SPECIALS), "show_progress": False}
    if kind == "unigram":
        return models.Unigram(), trainers.UnigramTrainer(**common, unk_token="<unk>")
    if kind == "wordlevel":
        return models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(**common)
    if kind == "wordpiece":
        prefix = {"continuing_subword_prefix": rng.choice(("##", "##", "@@"))}
        model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=rng.choice((100, 100, 8)), **prefix)
        return model, trainers.WordPieceTrainer(**common, **prefix)
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    affixes = {name: text for name, text in affixes.items() if rng.random() < 0.15}
    unknown = {"unk_token": "<unk>", "fuse_unk": _flip(rng)} if rng.random() < 0.7 else {}
    return models.BPE(ignore_merges=_flip(rng), **unknown, **affixes), trainers.BpeTrainer(**common, **affixes)


def _with_byte_tokens(rng, tokenizer):
    document = json.loads(tokenizer.to_str())
    model = document["model"]
    texts = [f"<0x{byte:02X}>" for byte in range(rng.choice((256, 256, 0xE0)))]
    if model["type"] == "Unigram":
        model["vocab"] += [[text, 0.0] for text in texts]
    else:
        model["vocab"] |= {text: token for token, text in enumerate(texts, len(model["vocab"]))}
    model["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(document))


def random_pipeline(seed):
    """The text of a tokenizer.json. The seed fixes its steps; the trainers break ties as they please."""
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    model, trainer = _model(rng, kind)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = _some(rng, _normalizer, normalizers.Sequence, (0, 1, 1, 2, 3))
    tokenizer.pre_tokenizer = _some(rng, _pre_tokenizer, pre_tokenizers.Sequence, (0, 1, 1, 1, 2, 2, 3))
    tokenizer.decoder = _some(rng, _decoder, decoders.Sequence, (0, 1, 1, 2, 3, 4))
    tokenizer.train_from_iterator(corpus(), trainer)
    if kind in ("bpe", "unigram") and rng.random() < 0.3:
        tokenizer = _with_byte_tokens(rng, tokenizer)
    tokenizer.post_processor = _post_processor(rng, tokenizer)
    for text in rng.sample(ADDED, rng.randrange(4)):
        options = {name: rng.random() < 0.3 for name in ("lstrip", "rstrip", "single_word", "normalized", "special")}
        # The library can loop for ever on a token that normalizes to nothing.
        options["normalized"] &= not tokenizer.normalizer or bool(tokenizer.normalizer.normalize_str(text))
        tokenizer.add_tokens([AddedToken(text, **options)])
    return tokenizer.to_str()


def answer(function, *arguments, **options):
    """None where the library panics, as it does on some texts."""
    try:
        return function(*arguments, **options)
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        return None


def with_version_2_steps(saved, seed):
    """Changes a file that tokenizers 1.0 saved in ways that only version 2.0 can spell."""
    rng, document = random.Random(seed), json.loads(saved)
    metaspace = {
        "type": "Metaspace",
        "replacement": rng.choice("▁▁▁_ "),
        "prepend": rng.choice(SCHEMES),
        "whitespace_match": rng.choice(("only_space", "any_unicode")),
    }
    document["piece_normalizer"] = rng.choice((metaspace, metaspace, {"type": "PrefixSpace"}))
    return json.dumps(document).replace('"syntax": "oniguruma"', '"syntax": "fancy_regex"')
