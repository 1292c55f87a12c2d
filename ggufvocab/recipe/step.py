"""What all steps share: frozen settings, each with the words in which a difference in it is reported."""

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


def setting(kind: Kind, *, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"kind": kind})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(setting,))
def step(cls: type[T]) -> type[T]:
    """A frozen dataclass. Its methods are those of `Step`: compiling a set for each kind would slow every start."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else one is made from the signature
    return dataclass(init=False, repr=False, eq=False)(cls)


@cache
def _signature(cls: Any) -> Signature:
    parameters = [
        Parameter(
            one.name,
            Parameter.KEYWORD_ONLY if one.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=Parameter.empty if one.default is MISSING else one.default,
        )
        for one in fields(cls)
    ]
    return Signature(sorted(parameters, key=lambda one: one.kind))


@step
class Step:
    """A field that has no `setting` of its own belongs to the step's `kind`, as does whether the step is there."""

    kind: ClassVar[Kind] = PIPELINE_STEP
    stage: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        cls: type = type(self)
        bound = _signature(cls).bind(*args, **kwargs)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{one.name}={getattr(self, one.name)!r}' for one in fields(self))})"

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
            equal(getattr(self, one.name), getattr(other, one.name)) for one in fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))


def equal(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.tobytes() == second.tobytes()  # by bits, so that NaN equals itself
    return first is second or (np.ndarray not in (type(first), type(second)) and first == second)


class Pattern(NamedTuple):
    """What to look for: a regular expression in Oniguruma's syntax, or else the very text."""

    text: str
    is_regex: bool = True


UNICODE = new_kind("unicode", "the version of Unicode", by_runtime=True)


# Where one difference has several kinds, they are joined in this order, which programs may rely on.
_KIND_ORDER = """algorithm tokens invalid-utf8 specials longest-special-first rewrites charsmap charsmap-by-grapheme
shielded shield-prefixes escape-spaces collapse-spaces collapse-by-piece any-whitespace space-prefix
prefix-after-special prefix-before-space prefix-blank space-as-suffix lowercase decompose drop-marks drop-control-spaces
unicode patterns byte-level-prefix dna-auto-tags scores pieces frozen split-unused sums merge-by-list last-merge-wins
whole-words max-word-chars mark-starts-word unknown-id unknown-score byte-ids on-unknown unknown-merges prefix
decoding unk-surface clean-spaces""".split()  # noqa: SIM905


def kind_order(kind: Kind) -> tuple[int, str]:
    """A key by which to sort the kinds that are to be joined."""
    return _KIND_ORDER.index(kind.name) if kind.name in _KIND_ORDER else len(_KIND_ORDER), kind.name
