"""What all steps share. A step is frozen data that describes itself: what it does, in words and as traits.

    @step
    class Strip(Normalizer):
        does = "strips whitespace from a text"

        left: bool = setting(words=either("strips whitespace from the start of a text"), default=True)

From these words `verify` and `convert` make sentences such as "Hugging Face strips whitespace from the start of a text,
and llama.cpp does not." From the traits the engine plans its stages.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import cache
from inspect import Parameter, Signature
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from ggufvocab.base.messages import quoted
from ggufvocab.diagnostics import Kind, new_kind

T = TypeVar("T")
# The kind of a step that no GGUF key describes. Each such step is reported by itself.
PIPELINE_STEP = new_kind("pipeline-step", "a step of a tokenizer.json for which GGUF has no key")
UNICODE = new_kind("unicode", "the version of Unicode", by_runtime=True)
UNICODE_WORDS = "knows the characters of Unicode {}"

Naming = Callable[[int], str]  # a token by its id, as quoted text
TokenWords = Callable[[Any, int, Naming], str]  # what a step does with one token
# What a setting does, in words that can follow a tokenizer's name. They are a phrase for each value, or a phrase in
# which {} takes the value, or functions of which the first that tells two steps apart is used. An empty phrase is for
# a side that merely does not do what the other does.
Words = Mapping[Any, str] | str | TokenWords | tuple[TokenWords, ...]


def setting(kind: Kind | None = None, *, words: Words, default: Any = MISSING) -> Any:
    """Declares a field of a step. A difference in it is of this `kind`, or else of the step's."""
    return field(default=default, metadata={"kind": kind, "words": words} if kind else {"words": words})


def either(if_true: str, if_false: str = "") -> Words:
    """Returns the words of a flag."""
    return {True: if_true, False: if_false}


def token_spelling(step: Any, token: int, name: Naming) -> str:
    """Words for the text that a step's `tokens` give to `token`."""
    return f"spells token {token} as {quoted(step.tokens[token])}" if token < len(step.tokens) else ""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(setting,))
def step(cls: type[T]) -> type[T]:
    """Makes `cls` a dataclass that shares the methods of `Step`, since generating its own would slow every start."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else one is made from the signature
    return dataclass(init=False, repr=False, eq=False)(cls)


@cache
def _signature(cls: Any) -> Signature:
    parameters = [
        Parameter(
            member.name,
            Parameter.KEYWORD_ONLY if member.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=Parameter.empty if member.default is MISSING else member.default,
        )
        for member in fields(cls)
    ]
    return Signature(sorted(parameters, key=lambda member: member.kind))


@step
class Step:
    """One thing that a tokenizer does. The properties are its traits, which a subclass may set as plain attributes."""

    # The kind of a difference in whether the step is there, or in a field that has no kind of its own.
    kind: ClassVar[Kind] = PIPELINE_STEP
    stage: ClassVar[str]  # such as "normalizer"
    # What having the step does, after a tokenizer's name. A field that it names in braces needs no words of its own.
    does: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        cls: type = type(self)
        bound = _signature(cls).bind(*args, **kwargs)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __repr__(self) -> str:
        settings = (f"{member.name}={getattr(self, member.name)!r}" for member in fields(self))
        return f"{type(self).__name__}({', '.join(settings)})"

    @property
    def cuts_words(self) -> bool:
        """Whether it ends the rewriting of whole texts. A trace shows the steps before it under "normalize"."""
        return True

    @property
    def needs_utf8(self) -> bool:
        """Whether invalid bytes must be repaired before it runs."""
        return True

    @property
    def may_break_utf8(self) -> bool:
        """Whether a table from a file can make it break a character apart."""
        return False

    @property
    def keeps_start(self) -> bool:
        """Whether the first character of its output always comes from the first of its input."""
        return False

    @property
    def keeps_ascii_words(self) -> bool:
        """Whether it always leaves small ASCII letters, and a space between them, as they are."""
        return False

    def describe(self) -> str:
        """Words that can follow "the", such as: normalizer "Replace" of "``"."""
        detail = self.detail()
        return f'{self.stage} "{self.name()}"' + (f" of {quoted(detail)}" if detail else "")

    def name(self) -> str:
        return type(self).__name__

    def detail(self) -> str:
        """What tells this step from others of its name."""
        return ""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            equal(getattr(self, member.name), getattr(other, member.name)) for member in fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))


def equal(first: object, second: object) -> bool:
    """Whether two values of a setting are the same. Either may be an array."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.tobytes() == second.tobytes()  # by bits, so that NaN equals itself
    return first is second or (np.ndarray not in (type(first), type(second)) and first == second)


class Pattern(NamedTuple):
    """What to look for: a regular expression in Oniguruma's syntax, or else the very text."""

    text: str
    is_regex: bool = True


# Where one difference has several kinds, as in `unicode+patterns`, they are joined in this order, which is public.
# The lines follow the stages of a recipe. Any other kind comes last, by its name, so a new one need not be listed.
_KIND_ORDER = """
    algorithm tokens invalid-utf8 specials longest-special-first
    rewrites charsmap charsmap-by-grapheme shielded shield-prefixes
    escape-spaces collapse-spaces collapse-by-piece any-whitespace
    space-prefix prefix-after-special prefix-before-space prefix-blank space-as-suffix
    lowercase decompose drop-marks drop-control-spaces unicode patterns byte-level-prefix dna-auto-tags
    scores pieces frozen split-unused sums merge-by-list last-merge-wins whole-words max-word-chars mark-starts-word
    unknown-id unknown-score byte-ids on-unknown unknown-merges
    prefix decoding unk-surface clean-spaces
""".split()  # noqa: SIM905


def kind_order(kind: Kind) -> tuple[int, str]:
    """A key by which to sort the kinds that are to be joined."""
    return _KIND_ORDER.index(kind.name) if kind.name in _KIND_ORDER else len(_KIND_ORDER), kind.name
