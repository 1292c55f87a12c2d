"""What a rule is, and the building blocks of its repairs, each a function from a vocabulary to the repaired one."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.delta import stored_types
from ggufvocab.base.spelling import padding_token
from ggufvocab.container.header import header_bytes
from ggufvocab.container.tensors import PADDED_ARCHITECTURES
from ggufvocab.diagnostics import Diagnostic, Kind, Repair, Severity, new_kind
from ggufvocab.fields import KEYS, Field, Key, ValueType
from ggufvocab.tokens import PADDING_SCORE, TokenType
from ggufvocab.vocab import Vocab

RESTORE = "Restore it from the model's source with `ggufvocab fix --from REF`."
# `fix --from` lists here the faults that the model's source has too, so that no rule advises undoing its work.
CONFIRMED = Key("ggufvocab.confirmed", ValueType.ARRAY, ValueType.STRING)
# In place of such a note on the pre-tokenizer, users' files may hold its name under this key.
_CONFIRMED_PRE = Key("ggufvocab.confirmed_pre", ValueType.STRING)

Finder = Callable[[Subject], Iterable[Diagnostic]]


@dataclass(frozen=True)
class Rule:
    kind: Kind  # its name is the rule's code
    name: str
    severity: Severity
    find: Finder
    always: bool  # it runs even on a file that names the wrong algorithm
    is_heuristic: bool  # it only infers how the model was trained, so the source outranks even its errors

    @property
    def code(self) -> str:
        return self.kind.name

    @property
    def explanation(self) -> str:
        """A line of summary, then paragraphs."""
        return inspect.cleandoc(self.find.__doc__ or self.name)

    def applies(self, subject: Subject) -> bool:
        # Under the wrong algorithm most rules would report mere consequences, and their repairs would do harm.
        return self.always or subject.is_labelled_right

    def diagnostics(self, subject: Subject) -> tuple[Diagnostic, ...]:
        """Returns the rule's findings with their kind and severity. The subject caches them, as `fix` asks again."""
        if self.kind not in subject.found:
            found = self.find(subject) if self.applies(subject) else ()
            if subject.vocab.facts.dialect:  # a source has no such key: its name is one that we made up
                found = (diagnostic for diagnostic in found if diagnostic.key != KEYS["pre"].name)
            subject.found[self.kind] = tuple(self._completed(diagnostic, subject.vocab) for diagnostic in found)
        return subject.found[self.kind]

    def note(self, found: Diagnostic, vocab: Vocab) -> bytes:
        """A fault's entry under `CONFIRMED`. It lapses when the key's value changes, or other tokens are at fault."""
        stored = vocab.fields.get(found.key or "")
        data = header_bytes({"": stored}) if stored else b""
        where = ascii(found.key or [*map(int, found.ids)]).encode()
        return f"{self.code} {hashlib.sha256(where + data).hexdigest()[:16]}".encode()

    def _completed(self, found: Diagnostic, vocab: Vocab) -> Diagnostic:
        """Adds the kind and the severity, and takes away the repair of a fault that the source has too."""
        found = replace(found, kind=self.kind, severity=found.severity or self.severity)
        if not (notes := notes_in(vocab)) or self.note(found, vocab) not in notes:
            return found
        if self.is_heuristic or found.severity != "error":
            return replace(found, repair=None, severity="info", advice="The model's source is the same, so leave it.")
        advice = (
            f"The model's source is the same. Mend that and convert it again, or give `verify` --allow {self.code}."
        )
        return replace(found, repair=None, advice=advice)


def rule(
    code: str, severity: Severity, *, always: bool = False, is_heuristic: bool = False
) -> Callable[[Finder], Rule]:
    """Makes a rule of a function, which gives it its name and its documentation. Codes and names never change."""

    def made(find: Finder) -> Rule:
        name = find.__name__.replace("_", "-")
        return Rule(new_kind(code, name, "rule"), name, severity, find, always, is_heuristic)

    return made


def notes_in(vocab: Vocab) -> list[bytes]:
    """The entries under `CONFIRMED`."""
    stored = vocab.fields.get(CONFIRMED.name)
    return list(stored.value) if stored and stored.item_type is ValueType.STRING else []


def is_confirmed_pre(vocab: Vocab, pre: str) -> bool:
    """Whether the file notes, under the older of the two keys, that its source has this pre-tokenizer."""
    return vocab.fields.get(_CONFIRMED_PRE.name) == _CONFIRMED_PRE.field(pre)


def setting(**changes: Any) -> Repair:
    return lambda vocab: vocab.replace(**changes)


def storing(key: str, field: Field | None) -> Repair:
    return lambda vocab: vocab.replace_fields({key: field})


def removing(keys: Iterable[str]) -> Repair:
    return lambda vocab: vocab.replace_fields(dict.fromkeys(keys))


def retyping(ids: Iterable[int], kind: int) -> Repair:
    chosen = list(ids)

    def repair(vocab: Vocab) -> Vocab:
        # An array of the wrong length stays so: filling it up is a guess, and another rule's.
        types = stored_types(vocab) if vocab.types is None else vocab.types.copy()
        types[[token for token in chosen if token < len(types)]] = kind
        return vocab.replace(types=types)

    return repair


def respelling(texts: Mapping[int, bytes], kind: TokenType | None = None) -> Repair:
    def repair(vocab: Vocab) -> Vocab:
        vocab = vocab.replace(tokens=[texts.get(token, text) for token, text in enumerate(vocab.tokens)])
        return vocab if kind is None else retyping(texts, kind)(vocab)

    return repair


def retiring(ids: Iterable[int]) -> Repair:
    """Turns tokens into padding, so that every other id stays where it is."""

    def repair(vocab: Vocab) -> Vocab:
        return respelling({token: _padding_text(vocab, token) for token in retired}, TokenType.UNUSED)(vocab)

    retired = list(ids)
    return repair


def resizing(size: int) -> Repair:
    def repair(vocab: Vocab) -> Vocab:
        added = range(len(vocab), size)
        changes: dict[str, Any] = {
            "tokens": [*list(vocab.tokens)[:size], *(_padding_text(vocab, token) for token in added)],
            "types": np.append(stored_types(vocab)[:size], [TokenType.UNUSED] * len(added)),
        }
        if vocab.scores is not None:
            changes["scores"] = np.append(vocab.scores[: min(size, len(vocab))], [PADDING_SCORE] * len(added))
        return with_declared_size(vocab.replace(**changes), len(vocab))

    return repair


def with_declared_size(vocab: Vocab, old_size: int) -> Vocab:
    """Lets `ARCHITECTURE.vocab_size` follow a change in the number of tokens."""
    architecture = vocab.get("architecture")
    key = f"{architecture}.vocab_size"
    if architecture in PADDED_ARCHITECTURES:
        key += "_unpadded"
    stored = vocab.fields.get(key)
    if stored and stored.type.is_integer and stored.value == old_size and len(vocab) <= np.iinfo(stored.type.dtype).max:
        return vocab.replace_fields({key: Field(stored.type, len(vocab))})
    return vocab


def _padding_text(vocab: Vocab, token: int) -> bytes:
    text = padding_token(token)
    while text in vocab.tokens:  # XLM-R's converter numbers its padding one too low
        text = text.replace(b"PAD", b"PAD0")
    return text
