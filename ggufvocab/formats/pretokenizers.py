"""llama.cpp's pre-tokenizer names, as data. A new model is a new name, or a new row, in `_ROWS`.

Each pattern subdivides the pieces of the one before, and text that a pattern does not match is a piece too.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from ggufvocab.patterns.known import (
    ASCII_CASES,
    CASES,
    CONTRACTION,
    DEEPSEEK3,
    DEEPSEEK_WORD,
    DIGIT,
    FOLDED_CONTRACTION,
    GPT2,
    HAN,
    KANA_HAN,
    LEAD,
    LINES,
    LLAMA3,
    NO_CASES,
    QWEN2,
    QWEN35,
    SLASH_TAIL,
    SPACES,
    SYMBOLS,
    THREE_DIGITS,
    cased,
)

_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\x\{([0-9a-f]+)\}")


@dataclass(frozen=True)
class Pretokenizer:
    patterns: tuple[str, ...]  # what llama.cpp does, which is not always what its own patterns say
    published: tuple[str, ...]  # what the family's tokenizer.json says
    add_bos: bool = False
    force_bos: bool = False  # even against the file's flag
    default_bos: bool = True
    clean_spaces: bool = True
    ignore_merges: bool = False
    whole_newlines: bool = False  # a run of newlines that is a token skips merging
    byte_level: bool = True
    escape_spaces: bool = False
    lowercase: bool = True  # the default, for the one model that reads it
    rewrite: Literal["soprano", "drop-zwnj", "mark-lines"] | None = None
    unknown_token: bool = False  # text with no token becomes the unknown token rather than vanishing
    stop_names: tuple[str, ...] = ()
    nfc: bool = False  # in Hugging Face; llama.cpp leaves it out


def _split(*patterns: str, published: tuple[str, ...] | None = None) -> Pretokenizer:
    published = published or tuple(one.replace(CONTRACTION, FOLDED_CONTRACTION) for one in patterns)
    # Escapes keep this file safe from editors that normalize Unicode. The published patterns have the characters.
    return Pretokenizer(
        patterns, tuple(_ESCAPE.sub(lambda match: chr(int(match[1] or match[2], 16)), one) for one in published)
    )


def _by_case(
    *before: str, ending: str, tail: str, published: tuple[str, ...] = (), ascii_case: bool = True
) -> Pretokenizer:
    """llama.cpp tells case apart in ASCII only, or not at all."""
    ours = cased(ASCII_CASES if ascii_case else NO_CASES, ending)
    theirs = cased(CASES, ending.replace(CONTRACTION, FOLDED_CONTRACTION))
    return _split(*before, f"{ours}|{tail}", published=(*(published or before), f"{theirs}|{tail}"))


_ENDING = CONTRACTION + "?"
# Groups of three counted from the right.
_THOUSANDS = r"(?<=\p{N})\p{N}{3}|\p{N}{1,3}(?=(?:\p{N}{3})*+(?!\p{N}))"
# llama.cpp's own splitter for them leaves the text before a number joined to its first group.
_JOINED_THOUSANDS = rf"\P{{N}}*+(?:{_THOUSANDS}|\z)"
_PUBLISHED_THOUSANDS = r"\d{1,3}(?=(?:\d{3})*\b)"
_WORD = rf"{LEAD}\p{{L}}+"
_BLOOM = r" ?[^(\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
_DEEPSEEK_LETTERS = (
    r"\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4"
    r"-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-"
    r"\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-"
    r"\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-"
    r"\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6"
    r"-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a"
    r"-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee"
    r"\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13"
    r"-\ufb17\uff21-\uff3a\uff41-\uff5a\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}\x{118a0}"
    r"-\x{118df}\x{1e900}-\x{1e943}]+"
)
_DEEPSEEK_PUNCTUATION = r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
_DEEPSEEK_CJK = r"[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
# llama.cpp hides whitespace from literal ranges.
_DEEPSEEK_CJK_NO_SPACE = rf"(?:(?!\s){_DEEPSEEK_CJK[:-1]})+"
_ASIAN_SCRIPTS = (
    r"[\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u309f\u30a0-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-"
    r"\u0e7f\u0e80-\u0eff\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
_YOUTU_SCRIPTS = (
    r"[\uac00-\ud7a3\u3131-\u318e]+|[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f"
    r"\ufe30-\ufe4f]+|[\u3105-\u312f]+|[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]"
    r"+"
)
_JAIS2_SPACES = "".join(rf"\s{{{2**power}}}(?!\S)|" for power in range(9, 1, -1)) + r"\s{1,2}(?!\S)|\s{1}"

_GPT2, _LLAMA3, _QWEN2, _STARCODER = _split(GPT2), _split(LLAMA3), _split(QWEN2), _split(DIGIT, GPT2)
_TEKKEN = _by_case(ending="", tail=rf"\p{{N}}|{SLASH_TAIL}")
_GPT4O = _by_case(ending=_ENDING, tail=f"{THREE_DIGITS}|{SLASH_TAIL}")
_RAW = Pretokenizer((LINES,), (), byte_level=False, escape_spaces=True)


def _exact(row: Pretokenizer) -> Pretokenizer:
    """The row, with decoding that keeps every space."""
    return replace(row, clean_spaces=False)


def _with_bos(row: Pretokenizer) -> Pretokenizer:
    return replace(row, add_bos=True, ignore_merges=True)


_ROWS = {
    "default": _split(r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"),
    "gpt-2 mpt phi-2 jina-es jina-de gigachat jina-v2-es jina-v2-de a.x-4.0 mellum modern-bert": _GPT2,
    "jina-v1-en jina-v2-code roberta-bpe olmo jais": _GPT2,
    "exaone4 trillion granite-docling": _exact(_GPT2),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 jina-v5-nano": _with_bos(_LLAMA3),
    "lfm2": _exact(_with_bos(_LLAMA3)),
    "dbrx": _exact(_LLAMA3),
    "smaug-bpe": _LLAMA3,
    "chatglm-bpe": replace(_exact(_LLAMA3), default_bos=False),
    "glm4 glm5": replace(_exact(_LLAMA3), default_bos=False, ignore_merges=True),
    "qwen2 deepseek-r1-qwen": replace(_exact(_QWEN2), nfc=True),
    "kormo f2llmv2 domyn-edge hunyuan grok-2 solar-open": _exact(_QWEN2),
    "stablelm2 megrez": _QWEN2,
    "qwen35": replace(_exact(_split(QWEN35)), nfc=True),
    "starcoder refact codeshell exaone minerva-7b": _STARCODER,
    "smollm command-r mellum2": _exact(_STARCODER),
    "gpt-4o llama4 kanana2 talkie minimax-m2": _exact(_GPT4O),
    "inkling2": replace(_exact(_GPT4O), default_bos=False, ignore_merges=True),
    "granite-embed-multi-97m": replace(_exact(_GPT4O), ignore_merges=True),
    "tekken pixtral": _exact(_with_bos(_TEKKEN)),
    "nemotron-3.5-embed": replace(_with_bos(_TEKKEN), rewrite="drop-zwnj"),
    "tekken-num3": replace(
        _exact(_with_bos(_by_case(ending="", tail=f"{_THOUSANDS}|{SLASH_TAIL}"))),
        published=_by_case(ending="", tail=r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|" + SLASH_TAIL).published,
    ),
    "gemma4 granite-embed-multi-311m": replace(_exact(_RAW), force_bos=True, whole_newlines=True),
    "mmbert": replace(
        _RAW, patterns=(r"\n+|▁[^\n▁]*",), published=(r"\n+|▁[^\n▁]*",), whole_newlines=True, rewrite="mark-lines"
    ),
    "sarvam-moe": _exact(_RAW),
    "domyn-small": _RAW,
    "deepseek-v3 hunyuan-dense hy_v4 joyai-llm": _exact(_split(THREE_DIGITS, KANA_HAN, DEEPSEEK3)),
    "spark2_5": _exact(_split(THREE_DIGITS, KANA_HAN, DEEPSEEK_WORD + r"| ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+", DIGIT)),
    "deepseek-llm": _exact(
        _split(
            r"[\r\n]",
            _DEEPSEEK_LETTERS,
            _DEEPSEEK_PUNCTUATION.replace("3000", "3001"),
            r"\s+\z",
            _DEEPSEEK_CJK_NO_SPACE,
            r"\p{N}+",
            published=(r"[\r\n]", _DEEPSEEK_LETTERS, _DEEPSEEK_PUNCTUATION, r"\s+$", _DEEPSEEK_CJK, r"\p{N}+"),
        )
    ),
    "deepseek-coder": _exact(
        _split(
            r"[\r\n]",
            r"\s?\p{L}+",
            r"\s?\p{P}+",
            _DEEPSEEK_CJK_NO_SPACE,
            DIGIT,
            published=(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_CJK, DIGIT),
        )
    ),
    "bloom gpt3-finnish": _split(_BLOOM),
    "poro-chat": _exact(_split(_BLOOM)),
    "viking": _exact(_split(_BLOOM, DIGIT)),
    "bailingmoe bailingmoe2 llada-moe": _exact(
        _split(
            # It cuts as QWEN2 does. But llama.cpp spells it otherwise, and so runs it in std::regex.
            QWEN2.replace(CONTRACTION, "'(?:[sSdDmMtT]|[lL][lL]|[vV][eE]|[rR][eE])"),
            published=(
                rf"'(?i:[sdmt]|ll|ve|re)|{LEAD}+\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]++[\r\n]*"
                r"|\s*[\r\n]|\s+(?!\S)|\s+",
            ),
        )
    ),
    "tiny_aya cohere2moe": _exact(
        _by_case(
            _JOINED_THOUSANDS,
            ending=_ENDING,
            tail=f"{THREE_DIGITS}|{SLASH_TAIL}",
            published=(_PUBLISHED_THOUSANDS,),
            ascii_case=False,
        )
    ),
    "flint": replace(
        _exact(
            _by_case(
                THREE_DIGITS, KANA_HAN, ending=_ENDING, tail=rf" ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}", ascii_case=False
            )
        ),
        stop_names=("<|user|>", "<|observation|>"),
    ),
    "youtu": replace(
        _exact(_by_case(_YOUTU_SCRIPTS, ending=_ENDING, tail=rf"\p{{N}}|{SLASH_TAIL}", ascii_case=False)),
        ignore_merges=True,
    ),
    "minicpm5": replace(_exact(_split(THREE_DIGITS, LLAMA3.replace("{1,3}", "+"))), ignore_merges=True),
    "falcon": _split(r"[\p{P}\$\+<=>\^~\|`]+", GPT2, "[0-9][0-9][0-9]"),
    "jais-2": _split(LLAMA3.replace(SPACES, rf"\s*[\r\n]+|{_JAIS2_SPACES}")),
    "whitespace": replace(_split(r"\S+"), byte_level=False, lowercase=False),
    "exaone-moe": _split(
        rf"{CONTRACTION}|{LEAD}(?:\p{{L}}\p{{M}}*(?: \p{{L}}\p{{M}}*)*)+|\p{{N}}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
    ),
    "chameleon": replace(
        _exact(
            _split(
                "<sentinel:[0-9]+>",
                "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z",
                r"([\t\n]|    |  )",
                DIGIT,
                r"[\p{P}!-/:-@\[-`{-~]",
                GPT2,
            )
        ),
        add_bos=True,
    ),
    "superbpe": _exact(
        _split(
            r"\p{N}+",
            r"(?=(?:[0-9]{3})+(?![0-9]))",
            published=(r"\p{N}+", r"(?=(\d{3})+(?!\d))"),
        )
    ),
    "seed-coder": _exact(_split(rf"{CONTRACTION}|{_WORD}|\p{{N}}{{1}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{SPACES}")),
    "kimi-k2": _exact(
        _split(
            rf"{HAN}+|{LEAD}(?:(?!{HAN})\p{{L}})+{_ENDING}|{THREE_DIGITS}|{SYMBOLS}|{SPACES}",
            published=(
                r"[\p{Han}]+|"
                + cased([rf"(?:(?!\p{{Han}}){case})" for case in CASES], FOLDED_CONTRACTION + "?")
                + f"|{THREE_DIGITS}|{SYMBOLS}|{SPACES}",
            ),
        )
    ),
    "ufakzeka": _exact(_split(rf"{_WORD}|\p{{N}}|{SYMBOLS}|{SPACES}")),
    "afmoe": _exact(
        _split(_JOINED_THOUSANDS, _ASIAN_SCRIPTS, DEEPSEEK3, published=(_THOUSANDS, _ASIAN_SCRIPTS, DEEPSEEK3))
    ),
    "laguna": _exact(_split(LINES, QWEN2)),
    "k2-horizon": _exact(
        _split(rf"{FOLDED_CONTRACTION}|{LEAD}(?:\p{{L}}|\p{{M}}|\u200C|\u200D)+|{THREE_DIGITS}|{SYMBOLS}|{SPACES}")
    ),
    "soprano": replace(
        _split(DIGIT, r"\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+"), byte_level=False, rewrite="soprano", unknown_token=True
    ),
    "zonos3": _exact(_split(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)")),
}

PRETOKENIZERS = {name: row for names, row in _ROWS.items() for name in names.split()}
