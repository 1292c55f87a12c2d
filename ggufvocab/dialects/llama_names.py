"""What llama.cpp concludes from the spelling of tokens and from the model's name, as data."""

from typing import NamedTuple

# Roles that llama.cpp reads from the file. The last three keys are deprecated, but read last.
ROLES = (
    "bos",
    "eos",
    "eot",
    "eom",
    "unk",
    "sep",
    "pad",
    "mask",
    "fim_pre",
    "fim_suf",
    "fim_mid",
    "fim_pad",
    "fim_rep",
    "fim_sep",
)
OLD_ROLES = {"prefix": "fim_pre", "suffix": "fim_suf", "middle": "fim_mid"}


def _fill_in(word: str, short: str, deepseek: str) -> tuple[str, ...]:
    spellings = f"<|fim_{word}|> <fim-{word}> <fim_{word}> <｜fim▁{deepseek}｜> <{short}> ▁<{short}>"
    return (*spellings.split(), f"<|code_{word}|>", f"<|{word}|>", f"<|plamo:fim_{word}|>")


# A role that the file leaves unset goes to a token so spelt, which becomes a control token. Among several,
# llama.cpp's choice follows the order of a hash map; ours is the first listed.
ROLE_SPELLINGS = {
    "eot": (
        *("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"),
        *("<EOT>", "_<EOT>", "[EOT]", "<｜end▁of▁sentence｜>", "<end_of_utterance>"),
    ),
    "eom": ("<|eom_id|>",),
    "fim_pre": _fill_in("prefix", "PRE", "begin"),
    "fim_suf": _fill_in("suffix", "SUF", "hole"),
    "fim_mid": _fill_in("middle", "MID", "end"),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<|plamo:file_separator|>"),
}

STOP_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
# These stop generation, and become control tokens.
STOP_SPELLINGS = (
    *ROLE_SPELLINGS["eot"],
    *("<|eom_id|>", "<|eot|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "</s>", "[EOS]", "<eos>"),
    *("<turn|>", "<|tool_response>", "[e~[", "<|ifm|im_end|>"),
)
USER_DEFINED_SPELLINGS = ("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>")


class StopException(NamedTuple):
    """`token` is no stop token after all, and takes `type`, if each group has a member that is one."""

    token: str
    type: str
    groups: tuple[tuple[str, ...], ...] = ()
    present: str | None = None  # a token that need only exist


STOP_EXCEPTIONS = (
    StopException("<|end|>", "USER_DEFINED", (("<|call|>", "<|calls|>"), ("<|return|>", "<|flush|>"))),
    StopException("</s>", "NORMAL", (("<|tool_response>", "<|plamo:eos|>"),)),
    StopException("</s>", "NORMAL", present='<rfl:parameter name="'),
)


class Stripping(NamedTuple):
    """Applies if a setting holds one of its `triggers`. Only the first rule that applies counts."""

    triggers: dict[str, tuple[str, ...]]
    left: str | None = None
    all_right_except: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # llama.cpp fails to load without these


STRIPPING = (
    Stripping(
        {
            "pre": ("jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert"),
            "architecture": ("nomic-bert-moe", "jina-bert-v3"),
        },
        left="<mask>",
    ),
    Stripping(
        {"name": ("phi-3", "phi3")},
        all_right_except=("<unk>", "<s>", "<|endoftext|>"),
        needs=("</s>", "<unk>", "<s>", "<|endoftext|>"),
    ),
    Stripping({"name": ("modern-bert",)}, left="[MASK]"),
)
