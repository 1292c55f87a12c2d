"""Everything in which a file's data departs from its source's, as diagnostics whose repairs copy the source's data.

A difference in data that llama.cpp does not read is harmless, and `is_read` tells which data that is.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ggufvocab.audit import kinds
from ggufvocab.audit.compare.keys import KeyComparison, beyond_model
from ggufvocab.audit.delta import (
    Delta,
    Table,
    copy_tokens,
    copy_values,
    entry_sides,
    merged_ids,
    token_label,
    unequal_entries,
)
from ggufvocab.audit.fingerprint import fingerprint
from ggufvocab.audit.session import Session
from ggufvocab.base.messages import counted, first_few, them
from ggufvocab.base.spelling import CONTINUATION, SPACE_MARK, from_word_piece, with_spaces
from ggufvocab.diagnostics import Diagnostic, Kind, with_repairs
from ggufvocab.dialects import HF, source_runtime
from ggufvocab.recipe.model import Bpe
from ggufvocab.showing import quoted_token
from ggufvocab.strings import Strings
from ggufvocab.tokens import ADDED_SCORE, TokenOptions, TokenType
from ggufvocab.vocab import Vocab, padding_ids

_OPTION_WORDS = {
    "lstrip": "takes the spaces before it",
    "rstrip": "takes the spaces after it",
    "single_word": "matches only as a whole word",
}
_SCORED_MODELS = ("t5", "llama", "plamo2", "plamo3")
# The ways in which a converter spells every token wrongly, each by words that can follow "are".
_RESPELLINGS: dict[str, Callable[[bytes], bytes]] = {
    "respelt as if they were WordPiece's": from_word_piece,
    "spelt as in a vocab.txt": lambda text: (
        text[len(SPACE_MARK) :] if text.startswith(SPACE_MARK) else CONTINUATION + text
    ),
    "spelt with spaces in place of ▁": with_spaces,
}
# The roles that llama-server gives a chat template.
_TEMPLATE_ROLES = ("bos", "eos")


def compare(session: Session, file: Vocab, original: Vocab) -> list[Diagnostic]:
    """The differences between a file and the source that it was converted from. Padding is none.

    Each repair can be applied alone, or with any of the others in the order given.
    """
    delta = Delta(file, original)
    found = [*_tokens(delta), *_types(delta), *_scores(delta), *_merges(session, file, original)]
    keys = KeyComparison(session, file, original).differences(with_repairs(file, found))
    return [*found, *keys, *_unstorable(file, original)]


def foreign_tokens(differences: Iterable[Diagnostic], size: int) -> int:
    """If over half of a file's `size` tokens have another text, as in another model, returns how many. Otherwise 0."""
    count = sum(len(found.ids) for found in differences if found.kind in (kinds.CHANGED_TOKENS, kinds.MOVED_TOKENS))
    return count if 2 * count > size else 0


def beyond_cause(original: Vocab, ids: range) -> str:
    """A sentence that names the source's tokens for which the model has no row."""
    tokens = first_few(ids, lambda token: f"{quoted_token(original, token)} ({token})")
    return f"The model cannot hold {tokens}: the source's vocab_size is {original.facts.model_size or 0:,}."


def _tokens(delta: Delta) -> Iterator[Diagnostic]:
    file, original = delta.first, delta.second
    respelt = [token for token in delta.moved + delta.respelt if _converter_respells(file, original, token)]
    wrong = sorted({*delta.moved, *delta.respelt} - {*respelt})

    def difference(kind: Kind, ids: list[int], cause: str) -> Diagnostic:
        return Diagnostic(
            cause, repair=partial(copy_tokens, source=original, ids=tuple(ids)), kind=kind, ids=tuple(ids)
        )

    def first_of(ids: list[int]) -> str:
        return f"id {ids[0]} is {_contrast(file.vocab, original.vocab, 'tokens', ids[0])}"

    if beyond := beyond_model(file.vocab, original.vocab):
        cause = f"{beyond_cause(original.vocab, beyond)} The file is right to leave {them(beyond)} out."
        yield replace(difference(kinds.BEYOND_VOCAB_SIZE, list(beyond), cause), benign=True, blame="reference")
    if lost := [token for token in delta.only_second if token not in beyond]:
        # Tokens put in at the start push others to the end, and it is not those that are lacking.
        first = next((token for token in (lost[0], *wrong) if original.tokens[token] not in file.tokens), lost[0])
        example = f"{', such as' if lost[1:] else ':'} {token_label(original.vocab, first)}"
        padded = f" It has the padding {quoted_token(file.vocab, first)} there." if first in file.padding else ""
        cause = f"The file lacks {counted(len(lost), 'token')} of the source{example}.{padded}"
        yield difference(kinds.LOST_TOKENS, lost, cause)
    if extra := delta.only_first:
        example = f"{', such as' if extra[1:] else ':'} {token_label(file.vocab, extra[0])}"
        cause = f"The file has {counted(len(extra), 'token')} that the source lacks{example}."
        if file.types[extra[0]] == TokenType.USER_DEFINED and not source_runtime(original.vocab).knows_added_tokens:
            cause += " A .model lists no added token; its folder may."
        yield difference(kinds.EXTRA_TOKENS, extra, cause)
    for words, respell in _RESPELLINGS.items():
        # These are the same model's tokens, however many differ.
        by_rule = [token for token in wrong if file.tokens[token] == respell(original.tokens[token])]
        if 2 * len(by_rule) > len(file.tokens):
            cause = f"The file has the source's tokens, but {len(by_rule):,} are {words}: {first_of(by_rule)}."
            yield difference(kinds.TOKEN_SPELLING, by_rule, cause)
            wrong = sorted({*wrong} - {*by_rule})
    count = counted(len(wrong), "token")
    if wrong and set(wrong) <= set(delta.moved):
        text, home = quoted_token(file.vocab, wrong[0]), original.tokens.find(file.tokens[wrong[0]])
        cause = (
            f"The file has {count} under the wrong id: {text} has id {wrong[0]} in the file and {home} in the source."
        )
        yield difference(kinds.MOVED_TOKENS, wrong, cause)
    elif wrong:
        yield difference(kinds.CHANGED_TOKENS, wrong, f"The file has the wrong text for {count}: {first_of(wrong)}.")
    if respelt:
        cause = f"The converter respelt {counted(len(respelt), 'token')}: {first_of(respelt)}."
        yield replace(difference(kinds.RESPELT_TOKENS, respelt, cause), benign=True)


def _contrast(file: Vocab, original: Vocab, name: str, at: int) -> str:
    """Words one entry of an array on both sides."""
    return "{} in the file and {} in the source".format(*entry_sides(file, original, name, at))


def _types(delta: Delta) -> Iterator[Diagnostic]:
    usual = [token for token in delta.retyped if _converter_retypes(delta.first, delta.second, token)]
    yield from _values(kinds.TYPES, delta, sorted({*delta.retyped} - {*usual}))
    yield from _values(kinds.TYPES, delta, usual, benign=True)


def _scores(delta: Delta) -> Iterator[Diagnostic]:
    file, original, rescored = delta.first, delta.second, delta.rescored
    if original.vocab.scores is None or original.vocab.model not in _SCORED_MODELS:
        return
    # A list of merges gives an order, to which any scale of scores can be fitted.
    from_merges = original.vocab.model == "llama" and original.vocab.facts.huggingface_json is not None
    rescaled = from_merges and 2 * len(rescored) > len(delta.same) and _ordered_alike(file, original, rescored)
    made_up = (file.scores[rescored] == ADDED_SCORE) | (original.scores[rescored] == ADDED_SCORE)
    made_up &= original.types[rescored] != TokenType.NORMAL
    yield from _values(kinds.SCORES, delta, rescored[~made_up].tolist(), benign=rescaled)
    if added := tuple(rescored[made_up].tolist()):
        sides = ("file", "source") if file.scores[added[0]] == ADDED_SCORE else ("source", "file")
        cause = (
            f"The {sides[0]} scores {quoted_token(file.vocab, added[0])} as a token that was added to the model, "
            f"and the {sides[1]} as one of its own pieces. GGUF has no other way to tell those apart."
        )
        repair = partial(copy_values, source=original, name="scores", ids=added)
        yield Diagnostic(cause, repair=repair, kind=kinds.ADDED_SCORES, ids=added, benign=True, blame="format")


def _values(kind: Kind, delta: Delta, ids: list[int], *, benign: bool = False) -> Iterator[Diagnostic]:
    """Yields the difference in the types or the scores of these tokens, or in the length of that array, if any."""
    file, original, name = delta.first, delta.second, kind.name
    stored = getattr(file.vocab, name)
    if not benign and stored is not None and len(stored) < len(file.tokens):
        cause = f"The file has {len(stored):,} {name} for {counted(len(file.tokens), 'token')}."
    elif not ids:
        return
    elif stored is None:
        cause = f"The file has no {name}."
    else:
        cause = (
            f"The file has the wrong {name.removesuffix('s')} for {counted(len(ids), 'token')}: "
            f"{token_label(original.vocab, ids[0])} is {_contrast(file.vocab, original.vocab, name, ids[0])}."
        )
    repair = partial(copy_values, source=original, name=name, ids=tuple(ids))
    yield Diagnostic(cause, repair=repair, kind=kind, ids=tuple(ids), benign=benign)


def _ordered_alike(file: Table, original: Table, ids: NDArray[np.intp]) -> bool:
    """Whether the file's scores mostly fall where the source's do. Runs of spaces are the usual exception."""
    ids = ids[original.types[ids] == TokenType.NORMAL]
    scores = file.scores[ids[np.argsort(original.scores[ids])]]
    return bool(np.count_nonzero(scores[1:] > scores[:-1]) > 0.8 * len(ids))


def _converter_respells(file: Table, original: Table, token: int) -> bool:
    """The converter writes an added token's U+2581 as a space, and in WordPiece puts one before it."""
    if file.types[token] != TokenType.USER_DEFINED:
        return False
    here, there = (with_spaces(table.tokens[token]) for table in (file, original))
    return here == there or (file.vocab.model == "bert" and here == b" " + there)


def _converter_retypes(file: Table, original: Table, token: int) -> bool:
    """Whether llama.cpp's converter gives this token the file's type on purpose."""
    types = (file.types[token], original.types[token])
    if set(types) == {TokenType.CONTROL, TokenType.UNKNOWN}:
        return token == original.vocab.special_ids.get("unk") and file.vocab.model != "t5"
    # Gemma 4's tool markers are user-defined so that a server's parser sees them in decoded text.
    return types == (TokenType.USER_DEFINED, TokenType.CONTROL) and file.vocab.model == "gemma4"


def _merges(session: Session, file: Vocab, original: Vocab) -> Iterator[Diagnostic]:
    ours, theirs, benign = file.merges, original.merges, False
    if theirs is None and original.model == "llama" and isinstance(session.load(file).recipe.model, Bpe):
        # The file runs an SPM by a list of merges, as Gemma 4 does. A .model has only scores, which several lists fit.
        model, benign = session.load(original, HF).recipe.model, original.facts.huggingface_json is None
        theirs = Strings.of(b" ".join(pair) for pair in model.pairs()) if isinstance(model, Bpe) else None
    if theirs is None or ours == theirs:
        return
    ranks = unequal_entries(ours, theirs)
    ids: tuple[int, ...] = ()
    if ours is None:
        cause = "The file has no merges."
    else:
        first = _contrast(file, original.replace(merges=theirs), "merges", ranks[0])
        cause = f"The file has {counted(len(ranks), 'wrong merge')}: merge {ranks[0]} is {first}."
        ids = merged_ids(original, ranks, theirs, ours)
    yield Diagnostic(cause, repair=partial(Vocab.replace, merges=theirs), kind=kinds.MERGES, ids=ids, benign=benign)


def _unstorable(file: Vocab, original: Vocab) -> Iterator[Diagnostic]:
    """What the source says and GGUF has no key for. These repairs serve experiments, and are never written."""
    if file.token_options != original.token_options:
        ids = tuple(
            token
            for token, options in original.token_options.items()
            if options[:3] != file.token_options.get(token, TokenOptions())[:3]
        )
        options = original.token_options[ids[0]] if ids else TokenOptions()
        if names := [name for name in _OPTION_WORDS if getattr(options, name)]:
            does = " and ".join(f"{_OPTION_WORDS[name]} ({name})" for name in names)
            others = f" The source has {counted(len(ids) - 1, 'more token')} with such options." if len(ids) > 1 else ""
            token = quoted_token(original, ids[0])
            cause = f"In the source {token} {does}, and in the file it does not. GGUF cannot store that.{others}"
        else:
            cause = "GGUF cannot store how added tokens are matched."
        repair = partial(Vocab.replace, token_options=original.token_options)
        yield Diagnostic(cause, repair=repair, kind=kinds.TOKEN_OPTIONS, ids=ids, storable=False, benign=not ids)
    if file.facts != original.facts:
        # The facts of a .model are its options. Those of any other source come with its whole pipeline.
        stated = {} if source_runtime(original).knows_added_tokens else original.facts.stated()
        own = [name.replace("_", " ") for name in stated if name != "dialect"]
        cause = f"GGUF cannot store the source's {', '.join(own) or 'pipeline'}."
        repair = partial(Vocab.replace, facts=original.facts)
        yield Diagnostic(cause, repair=repair, kind=kinds.EXTRAS, storable=False, benign=not own)


def source_notes(original: Vocab) -> Iterator[Diagnostic]:
    """Where the source can be read in two ways, and what its own library says of it."""
    for name, _, cause in original.facts.disputed:
        yield Diagnostic(cause, kind=kinds.SETTINGS[name], blame="reference")
    for warning in original.facts.warnings:
        yield Diagnostic(warning, kind=kinds.SOURCE_WARNING, blame="reference")


def is_read(session: Session, file: Vocab, fault: Diagnostic, faults: Sequence[Diagnostic]) -> bool:
    """Whether repairing `fault` changes what llama.cpp does, alone or once the other `faults` are repaired.

    A pad id, the BOS of a model that never adds one, and the scores of a model that merges by a list change nothing.
    """
    if _behaviour(session, file) != _behaviour(session, fault.repaired(file)):
        return True
    others = [other for other in faults if other.repair is not fault.repair]
    if not others:
        return False
    return _behaviour(session, with_repairs(file, others)) != _behaviour(session, with_repairs(file, faults))


def _behaviour(session: Session, vocab: Vocab) -> object:
    """A value that is equal for two vocabularies on which llama-server gets, writes and stops at the same."""
    loaded, templates = session.load(vocab), "".join(vocab.chat_templates.values())
    roles = {
        role: token
        for role, token in loaded.special_ids.items()
        if role.startswith("fim_") or (role in _TEMPLATE_ROLES and f"{role}_token" in templates)
    }
    # A type decides how a token is written out. The model never writes padding.
    types = loaded.types.copy()
    types[padding_ids(vocab)] = 0
    refusals = [refusal.cause for refusal in loaded.refusals]
    return fingerprint(vocab, loaded), refusals, types.tobytes().rstrip(b"\0"), loaded.stop_ids, roles
