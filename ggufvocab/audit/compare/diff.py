"""Do two files tokenize alike in llama.cpp?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ggufvocab.audit.alignment import Offsets, offsets_of, stored_pieces
from ggufvocab.audit.compare.arrays import (
    Comparison,
    Table,
    merged_ids,
    shared_start,
    shown_score,
)
from ggufvocab.audit.compare.draft import draft_obstacle
from ggufvocab.audit.compare.fingerprint import fingerprint
from ggufvocab.audit.compare.keys import shown, token_label
from ggufvocab.audit.models import read_model, runnable
from ggufvocab.audit.probes import overlapping_probes, probes, probes_for
from ggufvocab.audit.proof.prover import differing, prove, undecided
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.shrink import shrink
from ggufvocab.container import Source
from ggufvocab.dialects import load
from ggufvocab.errors import InputError
from ggufvocab.escape import printable, quoted
from ggufvocab.fields import KEYS, PREFIX, Field, role_of
from ggufvocab.formats.templates import TEMPLATE_NAMES
from ggufvocab.phrases import counted
from ggufvocab.recipe.compare import differences
from ggufvocab.showing import quoted_token, shown_merge
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.tokens import type_name
from ggufvocab.vocab import Vocab

_ARRAYS = {KEYS[name].name for name in ("tokens", "types", "scores", "merges")}
_KINDS = {KEYS[name].name: name for name in ("model", "pre", "charsmap")}
_SHOWN = 3
_SEARCHED_TOKENS = 20


@dataclass(frozen=True)
class Change:
    kind: str
    message: str
    ids: tuple[int, ...] = ()  # the second file's, but for tokens that only the first has


@dataclass(frozen=True, kw_only=True)
class Example:
    """A text on which the files part, with special tokens added. Ids are None where llama.cpp refuses or aborts."""

    text: str
    parse_special: bool
    a: tuple[int, ...] | None
    b: tuple[int, ...] | None
    a_pieces: tuple[str, ...]
    b_pieces: tuple[str, ...]
    a_offsets: Offsets
    b_offsets: Offsets


@dataclass(frozen=True, kw_only=True)
class Diff:
    same_tokenization: bool
    summary: str
    files: tuple[str, str]
    fingerprints: tuple[str, str]
    changes: tuple[Change, ...]
    example: Example | None
    proof: Proof | None  # None where the fingerprints are equal
    draft_compatible: bool  # whether llama.cpp takes the second as a draft model for the first
    draft_summary: str


def diff(a: Vocab | Source, b: Vocab | Source) -> Diff:
    """What changed in the tokenizer from `a` to `b`, and whether llama.cpp gives both the same ids."""
    first, second = read_model(a), read_model(b)
    found = Comparison(first, second)
    changes = (*_tokens(found), *_merges(first, second, found.ranks), *_keys(first, second, found.keys))
    fingerprints = fingerprint(first), fingerprint(second)
    same = fingerprints[0] == fingerprints[1]
    example, proof = (None, None) if same else _example_and_proof(first, second, changes)
    same = same or (proof is not None and proof.status == "proved" and not (proof.excluded or proof.excluded_tokens))
    if example:
        summary = "They tokenize differently."
    elif proof and not same:
        summary = f"They may tokenize differently, though no probe shows it. {proof.statement}"
    elif load(first).refusals:
        summary = "llama.cpp refuses both files."
    elif {change.kind for change in changes} == {"padding"}:
        summary = "They tokenize alike: only the padding differs."
    else:
        rest = " and ".join(_other_effects(first, second))
        summary = f"They tokenize alike, but {rest}." if rest else "They tokenize alike."
    obstacle = draft_obstacle(load(first), load(second))
    return Diff(
        same_tokenization=same,
        summary=summary,
        files=(first.source, second.source),
        fingerprints=fingerprints,
        changes=changes,
        example=example,
        proof=proof,
        draft_compatible=not obstacle,
        draft_summary=f"B cannot be A's draft model: {obstacle}." if obstacle else "B can be A's draft model.",
    )


def _other_effects(first: Vocab, second: Vocab) -> Iterator[str]:
    one, other = load(first), load(second)
    padding = Table(first).padding | Table(second).padding
    size = min(len(first), len(second))
    retyped = set((one.types[:size] != other.types[:size]).nonzero()[0].tolist()) - padding
    # Tokens and types are in the first step too, padding and all.
    settings = {found.setting for found in differences(one.recipe, other.recipe) if found.stage == "decode"}
    if retyped or settings - {"tokens", "types"}:
        yield "may decode differently"
    if set(one.stop_ids) != set(other.stop_ids):
        yield "stop at different tokens"
    if first.chat_templates != second.chat_templates:
        yield "have different chat templates"


def _tokens(aligned: Comparison) -> Iterator[Change]:
    first, second = aligned.first, aligned.second
    unequal = sorted((*aligned.only_first, *aligned.only_second, *aligned.moved, *aligned.respelt))

    def home(table: Table, text: bytes) -> int | None:
        token = table.tokens.find(text)
        return None if token in table.padding else token

    def label(table: Table, token: int) -> str:
        return quoted_token(table.vocab, token)

    new = {token: text for token in unequal if (text := second.text(token)) is not None}
    old = {token: text for token in unequal if (text := first.text(token)) is not None}
    moved = {token: was for token, text in new.items() if (was := home(first, text)) is not None}
    added = [token for token in new if token not in moved]
    removed = [token for token, text in old.items() if home(second, text) is None]
    yield from _change("added", added, [f"{token} {label(second, token)}" for token in added[:_SHOWN]])
    yield from _change("removed", removed, [f"{token} {label(first, token)}" for token in removed[:_SHOWN]])
    ids = list(moved)
    yield from _change("moved", ids, [f"{label(second, token)} {moved[token]} → {token}" for token in ids[:_SHOWN]])

    # A moved token is compared with what it was under its old id.
    retyped = list(aligned.retyped)
    retyped += [token for token, was in moved.items() if first.types[was] != second.types[token]]
    rescored = aligned.rescored.tolist()
    rescored += [token for token, was in moved.items() if first.scores[was] != second.scores[token]]
    for kind, ids, name, show in (
        ("retyped", retyped, "types", type_name),
        ("scores", rescored, "scores", shown_score),
    ):
        before, after = getattr(first, name), getattr(second, name)
        samples = [
            f"{token} {label(second, token)} {show(before[moved.get(token, token)])} → {show(after[token])}"
            for token in sorted(ids)[:_SHOWN]
        ]
        yield from _change(kind, sorted(ids), samples)

    if padding := sorted((first.padding ^ second.padding) - set(unequal)):
        yield Change("padding", f"{len(first.padding):,} → {counted(len(second.padding), 'slot')}", tuple(padding))


def _change(kind: str, ids: Sequence[int], samples: list[str]) -> Iterator[Change]:
    if ids:
        more = ", …" if len(ids) > len(samples) else ""
        yield Change(kind, f"{counted(len(ids), 'token')}: {', '.join(samples)}{more}", tuple(ids))


def _merges(first: Vocab, second: Vocab, ranks: list[int]) -> Iterator[Change]:
    old, new = first.merges, second.merges
    if old == new:
        return
    if old is None or new is None:
        yield Change(
            "merges", " → ".join("absent" if one is None else counted(len(one), "merge") for one in (old, new))
        )
        return
    before, after = (
        shown(shown_merge(second, merges[ranks[0]]) if ranks[0] < len(merges) else None) for merges in (old, new)
    )
    ids = merged_ids(second, ranks, new, old)
    yield Change("merges", f"{counted(len(ranks), 'rank')}, from {ranks[0]}: {before} → {after}", ids)


def _keys(first: Vocab, second: Vocab, keys: list[str]) -> Iterator[Change]:
    for key in keys:
        old, new = first.fields.get(key), second.fields.get(key)
        name = printable(key.removeprefix(PREFIX))
        if key in (KEYS["name"].name, KEYS["architecture"].name):
            changed = load(first.replace_fields({key: new})), load(first)
            if differences(changed[0].recipe, changed[1].recipe) or changed[0].refusals != changed[1].refusals:
                yield Change(key.removeprefix("general."), f"{_transition(old, new)}, which llama.cpp acts on")
        elif key in _ARRAYS:
            # Their items are compared above, with defaults where they fall short.
            shapes = [_shape(found, vocab, key) for found, vocab in ((old, first), (new, second))]
            if shapes[0] != shapes[1] and key != KEYS["merges"].name:
                yield Change("storage", f"{name}: {shapes[0]} → {shapes[1]}")
        elif (role := role_of(key)) and first.special_ids.get(role) != second.special_ids.get(role):
            ids = [vocab.special_ids.get(role) for vocab in (first, second)]
            message = f"{printable(role)}: {token_label(first, ids[0])} → {token_label(second, ids[1])}"
            yield Change("special", message, tuple(token for token in ids if token is not None))
        elif key.startswith(KEYS["chat_template"].name):
            if key != TEMPLATE_NAMES.name:
                yield Change("template", f"{name.removeprefix('tokenizer.')}: {_transition(old, new)}")
        elif key in _KINDS:
            yield Change(_KINDS[key], _transition(old, new))
        elif key.startswith("tokenizer."):
            yield Change("flag", f"{name}: {_transition(old, new)}")


def _shape(found: Field | None, vocab: Vocab, key: str) -> str:
    if found is None:
        return "absent"
    short = found.item_type is not None and key != KEYS["merges"].name and len(found.value) < len(vocab)
    return found.type_name + (f", only {len(found.value):,} long" if short else "")


def _transition(old: Field | None, new: Field | None) -> str:
    if old and new and isinstance(old.value, str) and isinstance(new.value, str) and len(old.value + new.value) > 80:
        at = shared_start(old.value, new.value)
        return f"from character {at:,}, {quoted(old.value[at:], limit=30)} → {quoted(new.value[at:], limit=30)}"
    texts = [
        shown(None if one is None else one.value)
        if one is None or one.item_type is None
        else f"{len(one.value):,} items"
        for one in (old, new)
    ]
    if old and new and old.type_name != new.type_name:
        return f"{texts[0]} as {old.type_name} → {texts[1]} as {new.type_name}"
    return f"{texts[0]} → {texts[1]}" + (", with other values" if texts[0] == texts[1] else "")


def _example_and_proof(first: Vocab, second: Vocab, changes: Sequence[Change]) -> tuple[Example | None, Proof]:
    """The probes go first, since what they find is easier to read. The proof must hold with and without parsing."""
    tokenizers = one, other = [runnable(load(vocab)) for vocab in (first, second)]

    def parts(parse_special: bool, text: str) -> bool:
        return bool(text) and _encode(one, text, parse_special) != _encode(other, text, parse_special)

    def shown_by(text: str, parse_special: bool) -> tuple[Example, Proof]:
        text = shrink(text, partial(parts, parse_special))
        a, b = (_encode(tokenizer, text, parse_special) for tokenizer in tokenizers)
        example = Example(
            text=text,
            parse_special=parse_special,
            a=a,
            b=b,
            a_pieces=stored_pieces(first, a),
            b_pieces=stored_pieces(second, b),
            a_offsets=offsets_of(one, text, a, add_special=True, parse_special=parse_special),
            b_offsets=offsets_of(other, text, b, add_special=True, parse_special=parse_special),
        )
        return example, differing(text)

    aimed = (text for change in changes for vocab in (second, first) for text in probes_for(vocab, change.ids))
    texts = [*aimed, *probes(first), *probes(second), *_neighbours(second, changes)]
    for parse_special in (True, False):
        if (text := next(filter(partial(parts, parse_special), texts), None)) is not None:
            return shown_by(text, parse_special)
    if one is None or other is None:
        return None, undecided("loading of the files", "llama.cpp refuses them")
    proofs = []
    for parse_special in (True, False):
        separates = partial(parts, parse_special)
        proof = prove(one.recipe, other.recipe, add_special=True, parse_special=parse_special, separates=separates)
        if proof.text:
            return shown_by(proof.text, parse_special)
        proofs.append(proof)
    if proofs[0] != proofs[1] and proofs[0].status == proofs[1].status == "proved":
        return None, undecided("special tokens", "what can be proved depends on whether they are parsed")
    return None, next((proof for proof in proofs if proof.status == "open"), proofs[0])


def _neighbours(vocab: Vocab, changes: Sequence[Change]) -> Iterator[str]:
    """A score or a merge's rank matters where its token competes with one that overlaps it."""
    ids = [token for change in changes if change.kind in ("scores", "merges") for token in change.ids]
    return overlapping_probes(vocab, ids[:_SEARCHED_TOKENS])


def _encode(tokenizer: Tokenizer | None, text: str, parse_special: bool) -> tuple[int, ...] | None:
    try:
        return None if tokenizer is None else tuple(tokenizer.encode(text, parse_special=parse_special).tolist())
    except InputError:
        return None
