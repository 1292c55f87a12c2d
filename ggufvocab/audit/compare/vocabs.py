"""Everything in which a file's data departs from its reference's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.audit.compare.arrays import (
    Comparison,
    Table,
    copy_tokens,
    copy_values,
    merged_ids,
    shown_score,
)
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.keys import beyond_model, compare_keys
from ggufvocab.audit.verify.verification import Difference
from ggufvocab.escape import quoted
from ggufvocab.phrases import counted, first_few
from ggufvocab.showing import quoted_token, shown_merge, told_apart
from ggufvocab.spelling import with_spaces
from ggufvocab.tokens import ADDED_SCORE, TokenOptions, TokenType, type_name
from ggufvocab.vocab import Vocab

_OPTION_WORDS = {
    "lstrip": "takes the spaces before it",
    "rstrip": "takes the spaces after it",
    "single_word": "matches only as a whole word",
}
_SCORED_MODELS = ("t5", "llama", "plamo2", "plamo3")


def compare(vocab: Vocab, reference: Vocab, *, conventional: bool = False) -> list[DataDifference]:
    """Each difference can be applied alone, or with any others in the order given. Padding is no difference.

    `conventional` adds those that sound conversions show too.
    """
    comparison = Comparison(vocab, reference)
    found = [*_arrays(comparison), *_merges(vocab, reference, comparison.ranks)]
    aligned = vocab
    for difference in found:
        aligned = difference.apply(aligned)
    found += [*compare_keys(aligned, reference, vocab), *_unstorable(vocab, reference)]
    return [difference for difference in found if conventional or not difference.conventional]


def foreign_tokens(differences: Iterable[DataDifference | Difference], size: int) -> int:
    """How many ids have another text, if over half do: the reference is then likely another model's. Otherwise 0."""
    count = sum(len(one.ids) for one in differences if one.kind in ("changed-tokens", "moved-tokens"))
    return count if 2 * count > size else 0


def beyond_cause(source: Vocab, ids: range) -> str:
    tokens = first_few(ids, lambda token: f"{quoted_token(source, token)} ({token})")
    return f"The model cannot hold {tokens}: the source's vocab_size is {source.facts.model_size or 0:,}."


def _arrays(aligned: Comparison) -> Iterator[DataDifference]:
    file, reference = aligned.first, aligned.second
    usual = [token for token in aligned.moved + aligned.respelt if _converter_respells(file, reference, token)]
    wrong = sorted({*aligned.moved, *aligned.respelt} - {*usual})

    def tokens(kind: str, ids: list[int], what: str, *, conventional: bool = False) -> Iterator[DataDifference]:
        if ids:
            at = ids[0]
            ours, theirs = told_apart(file.vocab, reference.vocab, at)
            here = ours if at < len(file.tokens) else "absent"
            there = f", not {theirs}" if reference.text(at) is not None else ""
            cause = f"{what.format(counted(len(ids), 'token'))}: id {at} is {here}{there}."
            apply = partial(copy_tokens, source=reference, ids=tuple(ids))
            yield DataDifference(kind, cause, apply, tuple(ids), conventional=conventional)

    beyond = beyond_model(file.vocab, reference.vocab)
    if beyond:
        apply = partial(copy_tokens, source=reference, ids=tuple(beyond))
        cause = (
            f"{beyond_cause(reference.vocab, beyond)} The file is right to leave {'them' if beyond[1:] else 'it'} out."
        )
        yield DataDifference("beyond-vocab-size", cause, apply, tuple(beyond), conventional=True, blame="reference")
    for lost in tokens("lost-tokens", [at for at in aligned.only_second if at not in beyond], "The file lacks {}"):
        # Tokens put in at the start push others to the end, and it is not those that are lacking.
        absent = (token for token in (lost.ids[0], *wrong) if reference.tokens[token] not in file.tokens)
        if (first := next(absent, lost.ids[0])) != lost.ids[0]:
            example = f"{quoted_token(reference.vocab, first)}, the reference's id {first}"
            lost = replace(lost, cause=f"The file lacks {counted(len(lost.ids), 'token')}, such as {example}.")
        yield lost
    for extra in tokens("extra-tokens", aligned.only_first, "The file has {} that the reference lacks"):
        if file.types[extra.ids[0]] == TokenType.USER_DEFINED and reference.vocab.facts.dialect == "sentencepiece":
            extra = replace(extra, cause=f"{extra.cause} A .model lists no added token; its folder may.")
        yield extra
    if wrong and set(wrong) <= set(aligned.moved):
        yield from tokens("moved-tokens", wrong, "The file has {} under the wrong id")
    else:
        yield from tokens("changed-tokens", wrong, "The file has the wrong text for {}")
    yield from tokens("respelt-tokens", usual, "The converter respelt {}", conventional=True)

    retyped = aligned.retyped
    usual = [token for token in retyped if _converter_retypes(file, reference, token)]
    yield from _values("types", file, reference, sorted({*retyped} - {*usual}))
    yield from _values("types", file, reference, usual, conventional=True)

    if reference.vocab.scores is not None and reference.vocab.model in _SCORED_MODELS:
        rescored = aligned.rescored
        # A list of merges gives an order, to which any scale of scores can be fitted.
        from_merges = reference.vocab.model == "llama" and reference.vocab.facts.dialect == "hf"
        rescaled = from_merges and 2 * len(rescored) > len(aligned.same) and _ordered_alike(file, reference, rescored)
        made_up = (file.scores[rescored] == ADDED_SCORE) | (reference.scores[rescored] == ADDED_SCORE)
        made_up &= reference.types[rescored] != TokenType.NORMAL
        yield from _values("scores", file, reference, rescored[~made_up].tolist(), conventional=rescaled)
        if added := tuple(rescored[made_up].tolist()):
            sides = ("file", "source") if file.scores[added[0]] == ADDED_SCORE else ("source", "file")
            cause = (
                f"The {sides[0]} scores {quoted_token(file.vocab, added[0])} as a token that was added to the model, "
                f"and the {sides[1]} as one of its own pieces. GGUF has no other way to tell those apart."
            )
            apply = partial(copy_values, source=reference, name="scores", ids=added)
            yield DataDifference("added-scores", cause, apply, added, conventional=True, blame="format")


def _values(
    name: str, file: Table, reference: Table, ids: list[int], *, conventional: bool = False
) -> Iterator[DataDifference]:
    stored = getattr(file.vocab, name)
    if not conventional and stored is not None and len(stored) < len(file.tokens):
        cause = f"The file has {len(stored):,} {name} for {counted(len(file.tokens), 'token')}."
    elif not ids:
        return
    elif stored is None:
        cause = f"The file has no {name}."
    else:
        show: Callable[[Any], str] = type_name if name == "types" else shown_score
        here, there = (show(getattr(table, name)[ids[0]]) for table in (file, reference))
        cause = (
            f"The file has the wrong {name[:-1]} for {counted(len(ids), 'token')}: "
            f"id {ids[0]}, {quoted_token(reference.vocab, ids[0])}, is {here}, not {there}."
        )
    apply = partial(copy_values, source=reference, name=name, ids=tuple(ids))
    yield DataDifference(name, cause, apply, tuple(ids), conventional=conventional)


def _ordered_alike(file: Table, reference: Table, ids: NDArray[np.intp]) -> bool:
    """Whether the file's scores mostly fall where the reference's do. Runs of spaces are the usual exception."""
    ids = ids[reference.types[ids] == TokenType.NORMAL]
    scores = file.scores[ids[np.argsort(reference.scores[ids])]]
    return bool(np.count_nonzero(scores[1:] > scores[:-1]) > 0.8 * len(ids))


def _converter_respells(file: Table, reference: Table, token: int) -> bool:
    """The converter writes an added token's U+2581 as a space, and in WordPiece puts one before it."""
    if file.types[token] != TokenType.USER_DEFINED:
        return False
    here, there = (with_spaces(table.tokens[token]) for table in (file, reference))
    return here == there or (file.vocab.model == "bert" and here == b" " + there)


def _converter_retypes(file: Table, reference: Table, token: int) -> bool:
    types = (file.types[token], reference.types[token])
    if set(types) == {TokenType.CONTROL, TokenType.UNKNOWN}:
        return token == reference.vocab.special_ids.get("unk") and file.vocab.model != "t5"
    # Gemma 4's tool markers are user-defined so that a server's parser sees them in decoded text.
    return types == (TokenType.USER_DEFINED, TokenType.CONTROL) and file.vocab.model == "gemma4"


def _merges(vocab: Vocab, reference: Vocab, ranks: list[int]) -> Iterator[DataDifference]:
    ours, theirs = vocab.merges, reference.merges
    if theirs is None or ours == theirs:
        return
    ids: tuple[int, ...] = ()
    if ours is None:
        cause = "The file has no merges."
    else:
        here, there = (
            quoted(shown_merge(reference, merges[ranks[0]])) if ranks[0] < len(merges) else "absent"
            for merges in (ours, theirs)
        )
        cause = f"The file has {counted(len(ranks), 'wrong merge')}: merge {ranks[0]} is {here}, not {there}."
        ids = merged_ids(reference, ranks, theirs, ours)
    yield DataDifference("merges", cause, lambda vocab: vocab.replace(merges=theirs), ids)


def _unstorable(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    if vocab.token_options != reference.token_options:
        ids = tuple(
            token
            for token, options in reference.token_options.items()
            if options[:3] != vocab.token_options.get(token, TokenOptions())[:3]
        )
        options = reference.token_options[ids[0]] if ids else TokenOptions()
        if names := [name for name in _OPTION_WORDS if getattr(options, name)]:
            does = " and ".join(f"{_OPTION_WORDS[name]} ({name})" for name in names)
            others = f" The source has {counted(len(ids) - 1, 'more token')} with such options." if len(ids) > 1 else ""
            token = quoted_token(reference, ids[0])
            cause = f"In the source {token} {does}, and in the file it does not. GGUF cannot store that.{others}"
        else:
            cause = "GGUF cannot store how added tokens are matched."
        copy = partial(Vocab.replace, token_options=reference.token_options)
        yield DataDifference("token-options", cause, copy, ids, storable=False, conventional=not ids)
    if vocab.facts != reference.facts:
        stated = reference.facts.stated() if reference.facts.dialect == "sentencepiece" else {}
        own = [name.replace("_", " ") for name in stated if name != "dialect"]
        cause = f"GGUF cannot store the reference's {', '.join(own) or 'pipeline'}."
        copy = partial(Vocab.replace, facts=reference.facts)
        yield DataDifference("extras", cause, copy, storable=False, conventional=not own)
