"""Says which of two tokenizers does what, where their recipes differ."""

from collections.abc import Mapping, Sequence

from ggufvocab.escape import quoted
from ggufvocab.phrases import first_few
from ggufvocab.recipe.compare import StepDifference
from ggufvocab.recipe.step import Step


def _either(does: str, otherwise: str = "") -> Mapping[object, str]:
    return {True: does, False: otherwise}


# By the name of a step's setting: what each value does, or a phrase that takes the value.
_SETTINGS: Mapping[str, Mapping[object, str] | str] = {
    "after_special": _either("puts a space after a special token"),
    "before_space": _either("puts a space before a text that starts with one already"),
    "by_grapheme": _either("normalizes a letter and its marks as one", "normalizes the longest match at each place"),
    "by_piece": _either("keeps the spaces inside one replacement and drops a final U+2581"),
    "decompose": {
        "no": "leaves accented characters whole",
        "first": "keeps only the first part of a decomposed character",
        "full": "keeps every part of a decomposed character",
    },
    "drop_control_spaces": _either("deletes U+000B, U+000C and U+0085", "ends a word at U+000B, U+000C and U+0085"),
    "drop_marks": {
        "none": "keeps combining marks",
        "nonspacing": "drops only the combining marks that take no room",
        "all": "drops all combining marks",
    },
    "last_merge_wins": _either("ranks a merge that is listed twice by its last place", "ranks it by its first"),
    "lowercase": _either("lower-cases the text"),
    "max_word_chars": "treats a word of over {} characters as unknown",
    "on": _either("drops the space before punctuation when it decodes"),
    "on_blank": _either("puts a space before a text that is all spaces"),
    "on_unknown": {
        "fuse": "gives one unknown token for a run of characters that have no token",
        "each": "gives an unknown token for each character that has none",
        "drop": "drops a character that has no token",
        "fail": "aborts on a character that has no token",
    },
    "order": {
        "leftmost": "takes the first of two special tokens that overlap",
        "longest": "takes the longer of two special tokens that overlap",
    },
    "prefix": _either("puts a space before the text"),
    "prefixes": _either("leaves even the start of a user-defined token unnormalized"),
    "sums": {
        "float32": "adds scores in 32 bits",
        "mixed": "adds scores in 64 bits and stores them in 32",
        "float64": "adds scores in 64 bits",
    },
    "unicode": "knows the characters of Unicode {}",
    "unknown_merges": _either("lets a character that has no token take part in a merge"),
    "unused": _either("splits unused tokens up again"),
    "frozen": _either("keeps user-defined tokens whole while it merges"),
    "whole_words": {
        "no": "builds every word by merging",
        "newlines": "takes a run of newlines whole if it is a token",
        "all": "takes a word whole if it is a token",
    },
}
# By the name of a step: what having it does.
_STEPS = {
    "NFC": "composes accents and other marks (NFC)",
    "NFKC": "applies NFKC",
    "Charsmap": "normalizes text by the charsmap",
    "CollapseSpaces": "collapses runs of spaces",
    "KeepWhole": "keeps user-defined tokens whole while it merges",
    "Shield": "leaves user-defined tokens unnormalized",
    "WhitespaceSplit": "ends a word at any Unicode whitespace",
    "SPM": "merges pieces in the order of their scores",
    "BPE": "merges pieces by a list of pairs",
}


def contrast(differences: Sequence[StepDifference], first: str, second: str) -> str:
    """A sentence for each difference that can be told side by side, and one for all the rest."""
    sentences: dict[str, str] = {}
    for one in differences:
        if ways := _ways(one):
            # The side that does something is named first, so that "does not" has something to refer to.
            (who, does), (other, instead) = sorted(zip((first, second), ways, strict=True), key=lambda way: not way[1])
            effect = ", so they break ties differently" if one.setting == "sums" else ""
            sentences.setdefault(one.name, f"{who} {does}, and {other} {instead or 'does not'}{effect}.")
    topics = dict.fromkeys(one.topic for one in differences if one.name not in sentences)
    rest = [f"{first} and {second} differ in {'; and in '.join(topics)}."] if topics else []
    return " ".join([*sentences.values(), *rest])


def _ways(difference: StepDifference) -> tuple[str, ...] | None:
    """What each side does. The empty string is for one that merely does not."""
    if difference.setting is None:
        ways = tuple(_having(step) for step in (difference.first, difference.second))
    elif (difference.stage, difference.setting) == ("specials", "tokens"):
        ours, theirs = ({special.text for special in tokens} for tokens in difference.values)
        ways = _matching(ours - theirs), _matching(theirs - ours)
    elif words := _SETTINGS.get(difference.setting):
        ways = tuple(_with_value(words, value) for value in difference.values)
    else:
        return None
    return ways if ways[0] != ways[1] else None


def _matching(texts: set[bytes]) -> str:
    return f"takes {first_few(sorted(texts), quoted, most=2)} for a special token" if texts else ""


def _having(step: Step | None) -> str:
    return "" if step is None else _STEPS.get(step.name(), f"runs the {step.describe()}")


def _with_value(words: Mapping[object, str] | str, value: object) -> str:
    if isinstance(words, str):
        return "" if value is None else words.format(value)
    return words.get(value if isinstance(value, str) else bool(value), "")
