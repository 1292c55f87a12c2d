"""Whether two recipes cut the same special tokens out of every text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ggufvocab.audit.proof.findings import Finding, Obstacle, Spelling
from ggufvocab.escape import quoted
from ggufvocab.recipe.specials import MatchSpecials, Special
from ggufvocab.strings import is_utf8
from ggufvocab.tokens import TokenOptions

STEP = "special tokens"
_MOST_STEPS = 1_000_000


def compare_specials(
    first: MatchSpecials, second: MatchSpecials, *, parse_special: bool, text_is_kept: bool
) -> Iterator[Finding]:
    """`text_is_kept` says that the normalizers change neither the text nor the tokens that are matched after them."""
    if replace(first, tokens=second.tokens, order=second.order) != second:
        yield Obstacle(STEP, "they are matched with other settings")
        return
    sides = [[one for one in step.tokens if one.text] for step in (first, second)]
    everyone = sides[0] + sides[1]
    has_late = any(one.options.normalized for one in everyone)
    if first.order == second.order and sorted(sides[0]) == sorted(sides[1]) and (text_is_kept or not has_late):
        return
    if has_late and not text_is_kept:
        yield Obstacle(STEP, "some are matched after the text is normalized", _texts(everyone))
        return

    # Text without any of the disputed tokens is cut as if neither side had them.
    plain = [{_without_timing(one) for one in side if parse_special or not one.control} for side in sides]
    disputed = {one.text for one in plain[0] ^ plain[1]}
    for step, side, active in zip((first, second), sides, plain, strict=True):
        disputed |= {text for text, count in Counter(one.text for one in side).items() if count > 1}
        if step.order == "leftmost" and active and not parse_special:  # A token that is passed over hides others.
            disputed |= {one.text for one in side if one.control and _meets_any(one.text, active)}
    # What these options do depends on the order of matching.
    disputed |= {one.text for one in plain[0] if one.options != TokenOptions()}
    if not all(is_utf8(one.text) for one in everyone):
        yield Obstacle(STEP, "some are not whole characters")
        return
    yield from (Spelling(text.decode()) for text in sorted(disputed))

    for step, side in zip((first, second), sides, strict=True):
        tokens = [one for one in side if one.text not in disputed and (parse_special or not one.control)]
        yield from _order_of_matching(tokens, step.order)


def _without_timing(token: Special) -> Special:
    return token._replace(control=False, options=token.options._replace(normalized=False))


def _texts(tokens: Sequence[Special]) -> list[str]:
    return [one.text.decode(errors="ignore") for one in tokens]


def _meets_any(text: bytes, tokens: set[Special]) -> bool:
    """Whether one of the tokens may start inside `text`, or where it does."""
    first_bytes = {one.text[0] for one in tokens}
    return any(
        one.text.startswith(text[at:]) or text.startswith(one.text, at)
        for at in range(len(text))
        if text[at] in first_bytes
        for one in tokens
    )


def _order_of_matching(tokens: Sequence[Special], order: str) -> Iterator[Obstacle]:
    """Finds the texts in which this order of matching may depart from taking the leftmost, longest token.

    That token is lost only to a rival that goes before it and starts inside it. If there is never one, every order
    takes it, and the same holds for the rest of the text.
    """
    if order not in ("leftmost", "longest"):
        yield Obstacle(STEP, f"the order of matching {quoted(order)} is not understood")
        return
    if sum(len(one.text) ** 2 for one in tokens) > 50 * _MOST_STEPS:
        yield Obstacle(STEP, "there are too many to compare in time")
        return

    def turn(token: Special) -> tuple[int, ...]:
        return token.options.normalized, *((-len(token.text), token.id) if order == "longest" else ())

    if len(set(map(turn, tokens))) < 2:
        return
    by_text = {one.text: one for one in tokens}
    first_bytes = {text[0] for text in by_text}
    extending: dict[bytes, list[Special]] = defaultdict(list)
    for one in tokens:
        for size in range(1, len(one.text)):
            extending[one.text[:size]].append(one)

    clashes, steps = [], 0
    for one in tokens:
        for at in (at for at, byte in enumerate(one.text) if byte in first_bytes):
            rest = one.text[at:]
            within = [by_text[rest[:size]] for size in range(1, len(rest) + 1) if rest[:size] in by_text]
            rivals = within + extending.get(rest, [])
            steps += len(rest) + len(rivals)
            for rival in (rival for rival in rivals if turn(rival) < turn(one)):
                both = one.text + rival.text[len(rest) :]
                if not any(both[:size] in by_text for size in range(len(one.text) + 1, len(both) + 1)):
                    clashes.append(both.decode())
            if steps > _MOST_STEPS:
                yield Obstacle(STEP, "there are too many to compare in time", clashes)
                return
    if clashes:
        clashes.sort(key=len)
        yield Obstacle(STEP, f"two overlap in {quoted(clashes[0])}, where the order of matching counts", clashes)
