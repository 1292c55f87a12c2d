"""The first build of llama.cpp that knows each name, key and spelling, from its history up to b10470.

The history starts in August 2025. What is not listed was known by then, or came after the newest release listed here.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

START = "August 2025"


class FirstBuild(NamedTuple):
    number: int
    at_least: bool = False  # earlier builds are known to lack it, but it may have come later

    @property
    def builds_before(self) -> str:
        """The builds that lack it, as the start of a sentence."""
        if self.at_least:
            return f"Builds up to b{self.number - 1}, and perhaps later ones,"
        return f"Builds before b{self.number}"


def after(build: int) -> FirstBuild:
    """For something that `build` is known to lack, and that came at an unknown time after it."""
    return FirstBuild(build + 1, at_least=True)


_LATER = after(10470)


def _table(dated: str, later: str = "") -> Mapping[str, FirstBuild]:
    """`dated` has each name followed by its build, and `later` the names that came after the history ends."""
    words = dated.split()
    builds = {name: FirstBuild(int(build)) for name, build in zip(words[::2], words[1::2], strict=True)}
    return MappingProxyType(builds | dict.fromkeys(later.split(), _LATER))


# An older build refuses a file that has one of these.
ARCHITECTURES = _table(
    """
    seed_oss 6257 jina-bert-v3 6309 nemotron_h 6315 gemma-embedding 6384 llada-moe 6483 grovemoe 6586 apertus 6671
    lfm2moe 6709 bailingmoe2 6810 cogvlm 6885 qwen3vl 6887 qwen3vlmoe 6887 minimax-m2 6906 pangu-embedded 6955
    afmoe 7061 rnd1 7140 qwen3next 7186 mistral3 7216 nemotron_h_moe 7418 modern-bert 7515 llama-embed 7531 mimo2 7534
    plamo3 7563 maincoder 7614 exaone-moe 7727 kimi-linear 7957 step35 7964 qwen35 7990 qwen35moe 7990 glm-dsa 8036
    jais2 8106 paddleocr 8110 eurobert 8160 mistral4 8388 deepseek2-ocr 8530 gemma4 8637 hunyuan_vl 8885 talkie 9337
    deepseek32 9411 mellum 9482 gemma4-assistant 9549 eagle3 9606 cohere2moe 9626 dflash 9831 deepseek4 9840 hy_v3 9993
    laguna 10087 minimax-m3 10135 nanbeige 10153 qwen3tts 10270 graniteswitch 10342 muse-glimmer 10349 pockettts 10369
    minimax-01 10437 kimi-k3 10448 bailingmoe3 10460
    """,
    later="""
    beam clef clover_moe deepseek41 domynedge dots3note flint gemma-embedding2 glm5-next granite_swa hrm_text hy_v4
    inkling2 inkling2_loop k2-horizon kimi-k31 kokoro kolibri1 lfm3 limite maion-coder maple metis16 mistral-large4
    moshi muse-spark qwen4exp ricursive sensenova_u1 spark2_5 tiny-voca vllm-decision2 xing4_0 zaya1 zonos3
    """,
)
PRETOKENIZERS = _table(
    """
    grok-2 6475 llada-moe 6483 granite-docling 6692 bailingmoe2 6810 minimax-m2 6906 afmoe 7061 kormo 7414
    modern-bert 7515 solar-open 7603 youtu 7607 exaone-moe 7727 qwen35 7990 tiny_aya 8073 joyai-llm 8077 jais-2 8106
    kanana2 8128 jina-v5-nano 8160 f2llmv2 8526 gemma4 8647 sarvam-moe 9093 talkie 9337 minicpm5 9354 whitespace 9442
    granite-embed-multi-311m 9481 granite-embed-multi-97m 9481 mellum2 9482 cohere2moe 9630 laguna 10087
    """,
    later="""
    domyn-edge domyn-small flint glm5 hy_v4 inkling2 k2-horizon mmbert nemotron-3.5-embed soprano spark2_5 tekken-num3
    ufakzeka zonos3
    """,
)
MODELS = _table("gemma4 8637 hybriddna 9270 whitespace 9442", later="plamo3 test")
TENSOR_TYPES = _table("40 8297 41 8682 42 9913", later="43")  # NVFP4, Q1_0, Q2_0 and F8_E4M3

# An older build ignores these without a word. Settings have the names that `Vocab.get` takes.
SETTINGS = _table(
    "lowercase 9442 suppress_tokens 9493 strip_accents 9594", later="clean_spaces dna_auto_tags prepend_scheme nfc"
)
STOP_SPELLINGS = _table(
    """
    <|calls|> 7603 <|flush|> 7603 [EOS] 7957 [EOT] 7957 </s> 8110 <｜end▁of▁sentence｜> 8530 <turn|> 8637
    <|tool_response> 8665 <eos> 8717 [e~[ 10135
    """,
    later="<|eot|> <|ifm|im_end|>",
)
ROLE_SPELLINGS = _table("[EOT] 7957 [PAD] 7957")

# The history does not show what changed under an old name. Each bound below is the last build that is known, from its
# source or by running it, to have the old behaviour.
CHANGED_PRETOKENIZERS = MappingProxyType(
    {
        "tiny_aya": after(8073),  # digits are grouped by a splitter of its own
        "gemma4": after(8646),  # runs of newlines, byte fallback and BOS
        **dict.fromkeys(("gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"), _LATER),  # marks stay in words
        **dict.fromkeys(("deepseek-v3", "hunyuan-dense", "joyai-llm", "afmoe"), after(10448)),  # ~ is a symbol
        "glm4": after(10448),  # a word that is a token skips the merges
        **dict.fromkeys(("tekken", "pixtral"), _LATER),  # marks stay in words, and pixtral takes tekken's pattern
    }
)
INTEGER_SCORES = after(10448)  # older builds read their bits as floats
# With the key strip_accents, WordPiece began to drop combining marks, and to follow the key lowercase.
WORDPIECE_OPTIONS = SETTINGS["strip_accents"]
