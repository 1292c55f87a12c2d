"""The vocabularies and texts on which scripts/record_answers.py asks the real tokenizers."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers.pre_tokenizers import ByteLevel

import ggufvocab
from ggufvocab import TokenType

Changes = dict[str, Any]  # as `Vocab.replace` takes them, and fit for JSON
FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
UNIGRAM, SPM, BPE, WORDPIECE = (
    ggufvocab.read(FIXTURES / f"{name}.gguf") for name in ("unigram", "spm", "bpe", "wordpiece")
)
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PARTS = [
    *"the The fox Hello HTTPServer camelCase ÉCOLE éÉ ǅa a I x 's 'T 're 'LL 'ſ n't '".split(),  # noqa: SIM905
    *". , ! ? / // _ - $ + ` ^ (".split(),  # noqa: SIM905
    *"0 12 345 1234567 ٣٤ ½ ① é e\u0301 ﬁ Ａ … 。 ， “ 日本 語 かな カナ 한국 ไทย कि привет 🙂 𓀀 ▁ ## \u1c89".split(),  # noqa: SIM905
    *("</s>", "<|im_end|>", "[SEP]", "IMGIMGABZ", "<sentinel:12>", "[\u200c", "\u200d", "\ufeff", "\ufffd", "\x01"),
    *(*" " * 12, "  ", "    ", " " * 9, "\t", "\n", "\n", "\n\n", "\r\n", "\x0b", "\x85", "\xa0", "\u3000"),
]


def sample_texts() -> list[bytes]:
    chance = random.Random(0)
    texts = ["", " ", "Hello world", "He doesn't think , is n't it ? In 1987 it held 23,456 books.\n\n"]
    texts += ["".join(chance.choices(PARTS, k=chance.randint(2, 12))) for _ in range(200)]
    return [*map(str.encode, texts), b"caf\xe9 ok", b"\xc0\xaf", b"a\xf4\x90\x80\x80", b"\xe2\x96 \xed\xa0\x80"]


def crossing_vocab(texts: list[bytes], *, byte_level: bool) -> Changes:
    """A BPE that merges any two neighbours in the texts, across words too, so a split in the wrong place shows."""
    spell = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    lines = [text.decode(errors="replace") for text in texts if text]
    lines = [spell(line)[0][0] if byte_level else line.replace(" ", "▁") for line in lines]
    letters = sorted({*ByteLevel.alphabet()} if byte_level else {*"".join(lines)} - {"𓀀"})
    pairs = sorted({pair for line in lines for pair in itertools.pairwise(line) if {*pair} <= {*letters}})
    random.Random(0).shuffle(pairs)
    # The last ones have no merge, so only a pre-tokenizer that looks whole words up gives them.
    normal = [*letters, *map("".join, pairs), "Hello", "\n\n\n"]
    return {
        "model": "gpt2",
        "tokens": ["<s>", "</s>", "<unk>", *BYTES, *normal],
        "types": [3, 3, 2, *[6] * 256, *[1] * len(normal)],
        "merges": [*map(" ".join, pairs)],
        "special_ids": {"bos": 0, "eos": 1, "unk": 2},
    }


def with_pieces(vocab: ggufvocab.Vocab, pieces: dict[str, float], kind: int = TokenType.NORMAL) -> Changes:
    assert vocab.types is not None
    changes: Changes = {"tokens": [*(token.decode() for token in vocab.tokens), *pieces]}
    changes["types"] = vocab.types.tolist() + [int(kind)] * len(pieces)
    return changes | ({} if vocab.scores is None else {"scores": [*vocab.scores.tolist(), *pieces.values()]})


def retyped(changes: Changes, old: TokenType, new: TokenType) -> Changes:
    return {"types": [int(new) if kind == old else kind for kind in changes["types"]]}


def algorithms() -> Iterator[tuple[str, str | None, Changes, list[bytes]]]:
    """A name, a fixture, changes to it, and texts for that vocabulary alone."""
    for name in ("unigram", "spm", "bpe", "wordpiece"):
        yield name, name, {}, []
    yield "unigram-plain", "unigram", {"charsmap": None, "remove_extra_whitespaces": False}, []
    yield "unigram-nfc", "unigram", {"charsmap": None, "nfc": True}, []
    yield "spm-no-prefix", "spm", {"add_space_prefix": False, "add_eos": True}, []
    yield "wordpiece-cased", "wordpiece", {"lowercase": False, "strip_accents": False}, []
    yield "whitespace", "bpe", {"model": "whitespace", "lowercase": True}, []
    yield "test", None, {"model": "test", "tokens": [*map(str, range(97))]}, []

    tokens = ["<s>", *(f"\\x{byte:02x}" for byte in range(256)), "the", "fox", "\\n\\n", "\\'s", "\\xe6\\x97"]
    yield "rwkv", None, {"model": "rwkv", "tokens": tokens, "types": [3] + [1] * (len(tokens) - 1)}, [b"<s>the"]

    head = [f"<|plamo:{role}|>" for role in ("unk", "bos", "eos", "pad")]
    pieces = {"the": -2, "th": -1, "e": -1.5, "he": -3, " ": -1, "  ": -1.5, "日本": -2, "日": -4, " the": -2.75}
    plamo = {"tokens": [*head, *BYTES, *pieces], "scores": [0] * 260 + [*pieces.values()]}
    plamo["types"] = [2, 3, 3, 3, *[6] * 256, *[1] * len(pieces)]
    for model in ("plamo2", "plamo3"):
        yield model, None, plamo | {"model": model}, [b"the<|plamo:eos|> theeeee <|plamo:a|>"]

    kmers = ["".join(bases) + "\ue000" for bases in itertools.product("AC", repeat=6)]
    dna = with_pieces(BPE, dict.fromkeys(["<dna>", "</dna>", "<oov>", *kmers], 0)) | {"model": "hybriddna"}
    yield "hybriddna", "bpe", dna, [b"a <dna>ACCAACacaaccAC</dna> b", b"<dna>ACGTNNAAAAAA", b"AAAAAA</dna>"]


@dataclass
class Difference:
    """An input on which llama.cpp and another tokenizer part."""

    kind: str
    fixture: str
    given: str | bytes | list[int]  # text to encode, or ids to decode with special tokens shown
    other: str | None  # the dialect of the other tokenizer; none if it is only builds of llama.cpp that differ
    changes: Changes = field(default_factory=dict)  # to the fixture, for both
    lost: Changes = field(default_factory=dict)  # what llama.cpp's converter then does to the GGUF
    added: dict[str, Any] | None = None  # for `Vocab.add_tokens`, before the changes
    add_special: bool = False
    parse_special: bool = True
    agree: bool = False  # f5e6915 is with the other tokenizer, where older builds were not


def ids(vocab: ggufvocab.Vocab, *tokens: str) -> list[int]:
    return [[*vocab.tokens].index(token.encode()) for token in tokens]


def _padded(token: str, kind: str, given: str | list[int]) -> Difference:
    """The converter turns a token that only Hugging Face has into padding."""
    lost = with_pieces(UNIGRAM, {"[PAD600]": -10000}, TokenType.UNUSED)
    return Difference(kind, "unigram", given, "hf", lost=lost, added={"texts": [token], "special": True})


def _unknown_first() -> Changes:
    """The Unigram fixture with <unk> and </s> swapped, as llama.cpp takes id 2 for a missing unknown id."""
    changes = with_pieces(UNIGRAM, {})
    for items in changes.values():
        items[1], items[2] = items[2], items[1]
    return changes | {"special_ids": {"unk": 1, "eos": 2}}


SP = "sentencepiece"
_SPM_DOC = with_pieces(SPM, {"[DOC]": 0}, TokenType.USER_DEFINED)
_UGM_NEWLINE = with_pieces(UNIGRAM, {"\n": 0}, TokenType.USER_DEFINED)
_UGM_BYTES = with_pieces(UNIGRAM, dict.fromkeys(BYTES, 0), TokenType.BYTE)
_NO_BYTES = with_pieces(SPM, {})
_NO_BYTES["tokens"][3:259] = [f"<{byte}>" for byte in range(256)]
_NO_BYTES |= retyped(_NO_BYTES, TokenType.BYTE, TokenType.NORMAL)
_TO_NORMAL = TokenType.USER_DEFINED, TokenType.NORMAL

DIFFERENCES = [
    Difference("ugm-float32-tie", "unigram", "ω" * 5, SP, with_pieces(UNIGRAM, {"ω": -7.3, "ωω": -9.1})),
    Difference(
        "ugm-float32-drift", "unigram", "x " * 7000 + "αβ", SP, with_pieces(UNIGRAM, {"α": -5, "β": -5, "αβ": -10.001})
    ),
    Difference("ugm-hf-grapheme-drops-marks", "unigram", "e\u0301\u0323", "hf"),
    Difference("ugm-hf-grapheme-not-composed", "unigram", "e\u0301\u0323\u0323", "hf"),
    Difference("ugm-hf-whitespace-split", "unigram", "a\x85b", "hf"),
    Difference("ugm-hf-special-in-trie", "unigram", "a</s>b", "hf", parse_special=False),
    Difference("ugm-hf-special-after-normalizing", "unigram", "＜/s＞", "hf"),
    Difference("ugm-missing-unk-id", "unigram", "𓀀", SP, _unknown_first(), {"special_ids": {"unk": None}}),
    _padded("<extra_id_0>", "conversion-lost-extra-ids", "<extra_id_0>"),
    _padded("<mask>", "conversion-lost-mask", "a <mask> b"),
    Difference(
        "conversion-wrong-remove-extra-whitespaces", "unigram", "a  b", SP, {}, {"remove_extra_whitespaces": False}
    ),
    Difference("conversion-lost-user-defined", "spm", "a[DOC]b", SP, _SPM_DOC, retyped(_SPM_DOC, *_TO_NORMAL)),
    Difference("spm-user-defined-splits-text", "spm", "a[DOC]b", SP, _SPM_DOC),
    Difference(
        "ugm-user-defined-prefix-blocks-normalizer",
        "unigram",
        "<e\u0301",
        SP,
        with_pieces(UNIGRAM, {"<extra>": 0}, TokenType.USER_DEFINED),
    ),
    Difference("special-parsing", "unigram", "a </s> b", SP),
    Difference("add-special", "unigram", "a", SP, add_special=True),
    Difference("spm-hf-leading-space", "spm", " a", "hf"),
    Difference("spm-space-after-special", "spm", "a</s>b", "hf"),
    Difference("spm-invalid-utf8", "spm", b"caf\xe9 ok", SP),
    Difference("invalid-utf8-overlong", "bpe", b"\xc0\xaf", None),
    Difference("invalid-utf8-abort", "bpe", b"\xf4\x90\x80\x80", None),
    Difference("wpm-combining-marks-kept", "wordpiece", "cafe\u0301", "hf", agree=True),
    Difference("wpm-spacing-marks-dropped", "wordpiece", "a\u093f", "hf"),
    Difference("wpm-nfd-first-code-point", "wordpiece", "한", "hf", with_pieces(WORDPIECE, {"▁\u1112": 0})),
    Difference("wpm-whitespace-controls", "wordpiece", "a\x0cb", "hf"),
    Difference("wpm-long-word", "wordpiece", "a" * 101, "hf"),
    Difference("wpm-literal-u2581", "wordpiece", "a▁b", "hf"),
    Difference("wpm-unicode-version", "wordpiece", "a\u2e55b", "hf"),
    Difference("wpm-cased", "wordpiece", "Hello café", "hf", {"lowercase": False, "strip_accents": False}, agree=True),
    Difference("bpe-unicode-version", "bpe", "\u1c89'st", "hf"),
    Difference(
        "conversion-lost-lstrip",
        "bpe",
        "a <mask> b",
        "hf",
        added={"texts": ["<mask>"], "special": True, "lstrip": True},
    ),
    Difference("control-token-by-name", "spm", "<|eot_id|>", SP, with_pieces(SPM, {"<|eot_id|>": -400})),
    Difference("ugm-no-prefix", "unigram", "a", SP, {"add_space_prefix": False}),
    Difference("ugm-byte-fallback", "unigram", "𓀀", SP, _UGM_BYTES),
    Difference("ugm-keep-whitespace", "unigram", " ", SP, {"remove_extra_whitespaces": False}),
    Difference("ugm-trailing-u2581", "unigram", "a▁", SP, {"charsmap": None}),
    Difference(
        "conversion-lost-user-defined-ugm", "unigram", "a\nb", SP, _UGM_NEWLINE, retyped(_UGM_NEWLINE, *_TO_NORMAL)
    ),
    Difference(
        "conversion-lost-spm-normalizer",
        "unigram",
        "Ａ  a",
        SP,
        {"model": "llama"} | _UGM_BYTES,
        {"charsmap": None, "remove_extra_whitespaces": None},
    ),
    Difference("conversion-lost-spm-prefix", "spm", "a", SP, {"add_space_prefix": False}, {"add_space_prefix": None}),
    Difference("conversion-unigram-as-bpe", "unigram", "the fox", SP, {}, {"model": "llama"}),
    Difference("spm-no-byte-tokens-abort", "spm", "𓀀", SP, _NO_BYTES),
    Difference("decode-leading-space-after-bos", "spm", ids(SPM, "<s>", "▁the"), SP),
    Difference("decode-unknown", "unigram", ids(UNIGRAM, "▁the", "<unk>", "e"), SP),
    Difference("decode-control", "unigram", ids(UNIGRAM, "▁the", "</s>"), SP),
    Difference("decode-clean-spaces", "unigram", ids(UNIGRAM, "▁the", "▁", ","), SP, {"clean_spaces": True}),
    Difference("decode-bpe-clean-spaces", "bpe", ids(BPE, "a", "Ġ", ",", "Ġ", "b"), "hf", lost={"clean_spaces": None}),
    Difference("decode-broken-utf8", "spm", ids(SPM, "<0xE2>", "<0x82>", "<0x61>"), "hf"),
    Difference("decode-broken-utf8-bytelevel", "bpe", ids(BPE, "ð", "Ł"), "hf"),
    Difference("decode-leading-spaces", "unigram", ids(UNIGRAM, "▁", "▁", "e"), SP),
    Difference("decode-space-byte", "spm", ids(SPM, "<0x20>", "▁the"), SP),
    Difference("decode-wordpiece-spacing", "wordpiece", ids(WORDPIECE, "[CLS]", "▁hello", "[SEP]"), "hf"),
    Difference("decode-wordpiece-continuation", "wordpiece", ids(WORDPIECE, "ing"), "hf"),
    _padded("<extra_id_0>", "decode-unused", [600]),
]
