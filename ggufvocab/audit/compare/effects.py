"""Whether llama.cpp reads a piece of data at all. A difference in data that it does not read is harmless."""

from collections.abc import Sequence

from ggufvocab.audit.fingerprint import fingerprint
from ggufvocab.audit.session import Session
from ggufvocab.diagnostics import Diagnostic, with_repairs
from ggufvocab.vocab import Vocab, padding_ids

# The roles that llama-server gives a chat template.
_TEMPLATE_ROLES = ("bos", "eos")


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
