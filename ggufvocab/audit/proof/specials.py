"""Whether two recipes cut the same special tokens out of every text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ggufvocab.audit.proof.report import Caveat, ExcludedSpelling, Obstacle
from ggufvocab.base.messages import quoted
from ggufvocab.recipe.specials import MatchSpecials, Special
from ggufvocab.strings import is_utf8
from ggufvocab.tokens import TokenOptions

STEP = "special tokens"
_MOST_STEPS = 1_000_000


def compare_specials(
    first: MatchSpecials, second: MatchSpecials, *, parse_special: bool, text_is_kept: bool
) -> Iterator[Caveat]:
    """Yields the caveats of two ways of matching special tokens.

    `text_is_kept` says that the normalizers change neither the text nor the tokens that are matched after them.
    """
    if replace(first, tokens=second.tokens, order=second.order) != second:
        yield Obstacle(STEP, "they are matched with other settings")
        return
    sides = [[token for token in step.tokens if token.text] for step in (first, second)]
    all_tokens = sides[0] + sides[1]
    has_late = any(token.options.normalized for token in all_tokens)
    if first.order == second.order and sorted(sides[0]) == sorted(sides[1]) and (text_is_kept or not has_late):
        return
    if has_late and not text_is_kept:
        yield Obstacle(STEP, "some are matched after the text is normalized", _texts(all_tokens))
        return

    # Text without any of the disputed tokens is cut as if neither side had them.
    plain = [{_as_matched(token) for token in side if parse_special or not token.control} for side in sides]
    disputed = {token.text for token in plain[0] ^ plain[1]}
    for step, side, active in zip((first, second), sides, plain, strict=True):
        disputed |= {text for text, count in Counter(token.text for token in side).items() if count > 1}
        if step.order == "leftmost" and active and not parse_special:  # A token that is passed over hides others.
            disputed |= {token.text for token in side if token.control and _meets_any(token.text, active)}
    # What these options do depends on the order of matching.
    disputed |= {token.text for token in plain[0] if token.options != TokenOptions()}
    if not all(is_utf8(token.text) for token in all_tokens):
        yield Obstacle(STEP, "some are not whole characters")
        return
    yield from (ExcludedSpelling(text.decode()) for text in sorted(disputed))

    for step, side in zip((first, second), sides, strict=True):
        tokens = [token for token in side if token.text not in disputed and (parse_special or not token.control)]
        yield from _order_of_matching(tokens, step.order)


def _as_matched(token: Special) -> Special:
    """Returns the token without the settings that say only whether and when it is looked for."""
    return token._replace(control=False, options=token.options._replace(normalized=False))


def _texts(tokens: Sequence[Special]) -> list[str]:
    return [token.text.decode(errors="ignore") for token in tokens]


def _meets_any(text: bytes, tokens: set[Special]) -> bool:
    """Whether one of the tokens may start inside `text`, or where it does."""
    first_bytes = {token.text[0] for token in tokens}
    return any(
        token.text.startswith(text[at:]) or text.startswith(token.text, at)
        for at in range(len(text))
        if text[at] in first_bytes
        for token in tokens
    )


def _order_of_matching(tokens: Sequence[Special], order: str) -> Iterator[Caveat]:
    """Finds the texts in which this order of matching may depart from taking the leftmost, longest token.

    That token is lost only to a rival that goes before it and starts inside it. If there is never one, every order
    takes it, and the same holds for the rest of the text.

    llama.cpp sorts the tokens by length with `std::sort`, which leaves those of equal length in an order that depends
    on the C++ library. So text in which two of those overlap is excluded.
    """
    if order not in ("leftmost", "longest"):
        yield Obstacle(STEP, f"the order of matching {quoted(order)} is not understood")
        return
    if sum(len(token.text) ** 2 for token in tokens) > 50 * _MOST_STEPS:
        yield Obstacle(STEP, "there are too many to compare")
        return

    def turn(token: Special) -> tuple[int, ...]:
        """Returns a key that is lower for a token that is looked for earlier."""
        if order == "longest":
            return token.options.normalized, -len(token.text)
        return (token.options.normalized,)

    if order == "leftmost" and len(set(map(turn, tokens))) < 2:
        return
    by_text = {token.text: token for token in tokens}
    first_bytes = {text[0] for text in by_text}
    extending: dict[bytes, list[Special]] = defaultdict(list)
    for token in tokens:
        for size in range(1, len(token.text)):
            extending[token.text[:size]].append(token)

    clashes, steps = [], 0
    unordered: set[bytes] = set()
    for token in tokens:
        for at in (at for at, byte in enumerate(token.text) if byte in first_bytes):
            rest = token.text[at:]
            within = [by_text[rest[:size]] for size in range(1, len(rest) + 1) if rest[:size] in by_text]
            rivals = within + extending.get(rest, [])
            steps += len(rest) + len(rivals)
            for rival in rivals:
                both = token.text + rival.text[len(rest) :]
                if turn(rival) < turn(token):
                    if not any(both[:size] in by_text for size in range(len(token.text) + 1, len(both) + 1)):
                        clashes.append(both.decode())
                elif order == "longest" and turn(rival) == turn(token) and rival != token:
                    unordered.add(both)
            if steps > _MOST_STEPS:
                yield Obstacle(STEP, "there are too many to compare", clashes)
                return
    yield from (ExcludedSpelling(text.decode(), is_overlap=True) for text in sorted(unordered))
    if clashes:
        clashes.sort(key=len)
        yield Obstacle(STEP, f"two overlap in {quoted(clashes[0])}, where the order of matching counts", clashes)
