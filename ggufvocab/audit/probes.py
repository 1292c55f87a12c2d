"""Texts on which tokenizers are apt to part: some fixed, some made from the vocabulary, and each cut short."""

import random
import string
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product

import numpy as np

from ggufvocab.audit.delta import Table
from ggufvocab.audit.session import Session
from ggufvocab.base.spelling import MARK, byte_of, from_letters
from ggufvocab.chat.samples import PLAIN as PLAIN_CHAT
from ggufvocab.chat.samples import WITH_RESULT
from ggufvocab.chat.sandbox import MAX_AUDIT_TEMPLATES
from ggufvocab.chat.transformers import Transformers
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

PLAIN = ("Hello world", "The quick brown fox jumps over the lazy dog.")
_PROSE = (
    *PLAIN,
    "I'm sure they'll say it isn't Bob's; WE'VE SEEN IT'S TRUE.",
    "Well , is n't it ? It 's a ' b ' c ! We 're done .",
    'def f(x):\n    if x != y:\n\t\treturn {"a": [1, 2]}  # done\n',
    "https://example.com/a_b?c=1&d=%20#e user@example.com",
    "camelCaseName snake_case_name HTTPServer x86_64 $HOME/.bashrc",
    "“Quoted” — ‘text’… (see §3) ±5° €9.99 ©®™",
)
_SCRIPTS = (
    "Größe, café, naïve, señor, Ångström, İstanbul ıI, ǅ, ẞ",
    "Tiếng Việt rất đẹp",
    "Привет, мир! Ёлка й",
    "ΟΔΟΣ Καλημέρα κόσμε",
    "שָׁלוֹם עולם",
    "مَرْحَبًا بالعالم ١٢٣",
    "नमस्ते दुनिया कि क़",
    "বাংলা কো",
    "தமிழ் கோ",
    "สวัสดีครับ น้ำ",
    "ភាសាខ្មែរ",
    "ქართული Հայերեն አማርኛ",
    "你好，世界。汉字123abc",
    "こんにちは、カタカナ ｶﾞｷﾞ がぎ",
    "안녕하세요 한국어",
    "🙂 👩‍👩‍👧 👍🏽 🇯🇵 ❤️",
)
_CHARACTERS = (
    *("a", "cafe\u0301", "Vie\u0323\u0302t", "\u1112\u1161\u11ab", "か\u3099", "\u0301a", "a \u0301", "ﬁ\u0301"),
    *("ﬁne ① Ａｂｃ ½ ㎏ x² ſ Ⅳ", "a \U00013000\U00013000 b", "\U0001fae8", "a\ue000b", "a\ufffdb", "\U0010ffff"),
    *("\ufeffa", "\na", "a\n", "\ta", "a\x00"),  # what readers of text strip from its ends
    *("\u1c89's", "a\u2e55b", "a\u08e2b", "\U00011f50\U0001e4f0", "a▁b", "a▁", "▁a", "▁ ▁", "aĠb", "##ing a##b"),
    *("1234567", "1 22 333 4444 55555", "3.14159 1,000,000 2026-01-31", "a1b22c333", "1234567 I'M here.\n\n"),
    *("", " ", "  ", "\n", " a", "a ", "  a  ", "a  b", "a   b", "a    b", "a\n\nb", "a \n b", "a\r\n\r\nb", ".\n\n"),
    *("a" * 100, "a" * 101, "pneumono" * 40, " " * 70 + "a", "\n" * 20, "\t" * 9),
)
_SEPARATORS = "\x00\x01\t\n\x0b\x0c\r\x1c\x1f\x7f\x85\xa0\xad\u1680\u2003\u200b\u200d\u2028\u202f\u2060\u3000\ufeff"
# A run of one character can be cut into the same pieces in several orders, whose scores tie.
_REPEATED = "-=.*_#0wa!"
_CHAT_CHARACTERS = 20_000
_ADDED_ALONE = 300
_ADDED_IN_A_TEXT = 40
_KINDS_OF_ADDED = 200
_ORDINARY_SAMPLE = 1500
_IDS_PER_DIFFERENCE = 40
_RIVALS = 200


def probes(session: Session, vocab: Vocab) -> list[str]:
    """The texts with which to test a vocabulary. The same one always gives the same texts."""
    texts = [*_PROSE, *_SCRIPTS, *_CHARACTERS, *(f"a{separator}b" for separator in _SEPARATORS)]
    texts += [char * length for char in _REPEATED for length in (*range(2, 13), 17, 33)]
    texts += [*_chat(session, vocab), *_added(vocab), *_ordinary(vocab)]
    return list(dict.fromkeys(texts))


def long_probe() -> str:
    """Over 8,192 words, for an engine that cuts its input short or encodes it in blocks."""
    words = " ".join((*_PROSE, *_SCRIPTS)).split()
    return " ".join(random.Random(0).choices(words, k=8200))


def probes_for(vocab: Vocab, ids: Iterable[int]) -> Iterator[str]:
    """Texts that are likely to produce the first few of these tokens."""
    for token in list(ids)[:_IDS_PER_DIFFERENCE]:
        if text := token_text(vocab, token):
            yield from (text, text.lstrip(" "), f"a{text}b", f"a {text} b", f"({text})", text * 2, text * 3)


def overlapping_probes(vocab: Vocab, ids: Iterable[int]) -> Iterator[str]:
    """Texts in which each of these tokens lies inside another token, or shares an end with one."""
    for token in ids:
        middle = vocab.tokens[token]
        rivals = (other for other, text in enumerate(vocab.tokens) if middle in text)
        yield from filter(None, (token_text(vocab, other) for other in islice(rivals, _RIVALS)))
        if text := token_text(vocab, token):
            for letter in string.ascii_lowercase:
                yield from (text + letter, letter + text, f"{text.lstrip(' ')}{letter}e", f"{letter}e{text}")


def token_text(vocab: Vocab, token: int) -> str | None:
    """The text that a token stands for, if that is whole characters."""
    if not 0 <= token < len(vocab):
        return None
    with suppress(UnicodeDecodeError):
        text = vocab.tokens[token].decode()
        kind = vocab.types[token] if vocab.types is not None and token < len(vocab.types) else TokenType.NORMAL
        if kind == TokenType.BYTE and (byte := byte_of(vocab.tokens[token])) is not None:
            return chr(byte)
        if kind != TokenType.NORMAL:
            return text.removeprefix(MARK) if vocab.model == "bert" else text
        if vocab.model in ("gpt2", "hybriddna") and (data := from_letters(vocab.tokens[token])):
            return data.decode()
        return text.replace(MARK, " ")
    return None


def _added(vocab: Vocab) -> Iterator[str]:
    table = Table(vocab)
    added = np.flatnonzero(~np.isin(table.types, (TokenType.NORMAL, TokenType.BYTE))).tolist()
    by_id = {token: text for token in added if token not in table.padding and (text := token_text(vocab, token))}
    texts = list(by_id.values())
    kinds = {(table.types[token], vocab.token_options.get(token), text[-1]): text for token, text in by_id.items()}
    examples = list(islice(kinds.values(), _KINDS_OF_ADDED))
    # Gemma has thousands, and a text for each would take longer than all the rest.
    many = texts[_ADDED_ALONE // 2 : -_ADDED_ALONE // 2]
    for text in (*texts[: _ADDED_ALONE // 2], *texts[-_ADDED_ALONE // 2 :], *examples):
        yield from (text, f"a{text}b", f"a {text} b")
    for start in range(0, len(many), _ADDED_IN_A_TEXT):
        yield "".join(f"{text}a {text} b" for text in many[start : start + _ADDED_IN_A_TEXT])
    # The rarer neighbours are tried on a few tokens from each end.
    few = list(dict.fromkeys([*texts[:8], *texts[-8:]]))
    for text, following in zip(few, [*few[1:], *few[:1]], strict=True):
        wide = "".join(chr(ord(char) + 0xFEE0) if "!" <= char <= "~" else char for char in text)
        yield from (f" {text}\n", f"{text}  a", text + following, f"{text} {following}", wide, text.swapcase())
        yield from (text[:-1], f"{text[:2]}\u0301", f"{text}\u0301", f"{text[:1]}\x01{text[1:]}")
    # A mark can join a token's last character, as U+0338 joins ">", if the token is matched after normalizing.
    yield from (text + mark for text in examples for mark in "\u0301\u0338")
    # llama.cpp makes control tokens of some ordinary ones, by their spelling.
    bracketed = vocab.tokens.starting_with(b"<") | vocab.tokens.starting_with(b"[")
    for token in np.flatnonzero(bracketed & (table.types == TokenType.NORMAL) & (vocab.tokens.lengths > 3)).tolist():
        if (text := token_text(vocab, token)) and text.endswith((">", "]")):
            yield f"a {text} b"


def _ordinary(vocab: Vocab) -> Iterator[str]:
    normal = np.flatnonzero(Table(vocab).types == TokenType.NORMAL).tolist()
    chosen = random.Random(0).sample(normal, min(len(normal), _ORDINARY_SAMPLE))
    texts = [text for token in chosen if (text := token_text(vocab, token))]
    yield from (text.lstrip(" ") or text for text in texts[::3])
    yield from ("".join(texts[at : at + 5]).lstrip(" ") for at in range(0, len(texts), 5))


def _chat(session: Session, vocab: Vocab) -> Iterator[str]:
    renderer = Transformers(vocab, session.load(vocab), session.sandbox)
    for name, sample in product(list(vocab.chat_templates)[:MAX_AUDIT_TEMPLATES], (PLAIN_CHAT, WITH_RESULT)):
        # `check` reports a template that does not render.
        prompt = renderer.render(replace(sample.request, template=name)).prompt or ""
        yield as_bytes(prompt[:_CHAT_CHARACTERS]).decode(errors="replace")


def shrink(text: str, holds: Callable[[str], bool], *, budget: int = 2000) -> str:
    """A part of `text` for which `holds` is still true, and from which no character can go, if the budget lasts."""
    seen: dict[str, bool] = {}

    def test(candidate: str) -> bool:
        if candidate not in seen:
            seen[candidate] = len(seen) < budget and holds(candidate)
        return seen[candidate]

    before = None
    while text != before and len(seen) < budget:
        before, size = text, len(text)
        while size and len(seen) < budget:
            at = 0
            while at < len(text):
                if test(shorter := text[:at] + text[at + size :]):
                    text = shorter
                else:
                    at += size if size > 4 else 1  # short cuts are tried at every offset
            size = size // 2 if size > 4 else size - 1
    return text
