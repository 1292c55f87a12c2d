"""Unigram's scores as text. The tokenizers library reads some numbers one bit off, and that bit can break a tie."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

_POWERS = [float(f"1e{power}") for power in range(309)]


def as_tokenizers_reads(number: str) -> float:
    """Returns the float that the tokenizers library reads for `number`, which can be one bit off and so break a tie.

    It rounds the digits that fit 64 bits to a double, and then scales that by a power of ten, rounding again.
    """
    mantissa, _, exponent = number.lower().partition("e")
    whole, _, fraction = mantissa.lstrip("-").partition(".")
    digits = (whole + fraction).lstrip("0") or "0"
    kept = digits[:20] if int(digits[:20]) < 1 << 64 else digits[:19]
    power = int(exponent or 0) - len(fraction) + len(digits) - len(kept)
    if abs(power) >= len(_POWERS):
        return float(number)
    value = float(int(kept)) * _POWERS[power] if power >= 0 else float(int(kept)) / _POWERS[-power]
    return -value if number.startswith("-") else value


def score_text(score: float) -> str:
    """A number that the tokenizers library reads as exactly `score`; if possible, one that other readers do too."""
    if as_tokenizers_reads(repr(score)) == score:
        return repr(score)
    exact, fitting = Decimal(score), []
    for digits in (17, 18, 19):
        power = exact.adjusted() + 1 - digits
        nearest = int(exact.scaleb(-power).to_integral_value())
        step = max(1, int(math.ulp(nearest)))
        texts = (str(Decimal(nearest + nudge).scaleb(power)) for nudge in (0, step // 2, -step // 2, step, -step))
        for number in texts:
            if as_tokenizers_reads(number) == score:
                if float(number) == score:
                    return number
                fitting.append(number)
    return next(iter(fitting), repr(score))


def narrowed(scores: NDArray[Any]) -> NDArray[np.floating[Any]]:
    """Returns the scores as float32 if that rounds none of them, and otherwise unchanged."""
    with np.errstate(over="ignore"):
        single = scores.astype(np.float32)
    return single if np.array_equal(single, scores) else scores
