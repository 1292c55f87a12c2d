"""Rules on tokens that should be matched whole in text, and are not."""

import re
from collections.abc import Iterator

import numpy as np

from ggufvocab.audit.check.rule import respelling, retyping, rule
from ggufvocab.audit.check.subject import MARKER, SURE_MARKER, Subject
from ggufvocab.base.messages import them
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import ADDED_SCORE, TokenType, type_name
from ggufvocab.vocab import Vocab, padding_ids

_PLAIN = (TokenType.NORMAL, TokenType.UNUSED)
# A client has to see these in the output, and llama.cpp hides control tokens.
_SHOWN = re.compile(rb'think|reason|tool_call|tool_response|channel|message|constrain|"')
_SENTINELS = 100


@rule("M001", "error")
def marker_typed_normal(subject: Subject) -> Iterator[Diagnostic]:
    """A token that marks a role or a turn is typed as ordinary text.

    llama.cpp then splits its text into pieces that the model never saw there. That is an error if a chat template uses
    the marker. It is a warning if none does, or if llama.cpp happens to know the spelling. The repair types it as a
    control token, or as user-defined if clients must see it, like `<think>`. It is safe when a template or a special id
    names the token.
    """
    vocab = subject.vocab
    source = subject.go_text or as_bytes("\n".join(vocab.chat_templates.values())) + (subject.prompt or b"")
    in_template = {vocab.id_of(text) for text in set(MARKER.findall(source))}
    roles = set(vocab.special_ids.values())
    groups: dict[tuple[bool, bool, TokenType], list[int]] = {}
    for token in _plain_markers(subject):
        text = subject.tokens[token]
        used = token in in_template and not _is_learnt(subject, token)
        # An encoder has no turns, and RoBERTa has <|endoftext|> as an ordinary word.
        if (
            used
            or token in roles
            or (SURE_MARKER.fullmatch(text) and not subject.is_encoder and _is_normal(subject, token))
        ):
            kind = TokenType.USER_DEFINED if _SHOWN.search(text) and token not in roles else TokenType.CONTROL
            kind = TokenType.UNKNOWN if _is_only_unknown(vocab, token) else kind
            groups.setdefault((used or token in roles, token in subject.special, kind), []).append(token)
    for (proven, recovers, kind), ids in groups.items():
        effect = "matches {} only because it knows the spelling" if recovers else "splits {} into pieces"
        yield Diagnostic(
            f"llama.cpp {effect.format(subject.name(ids))}: the file types {them(ids)} as ordinary text.",
            f"Type {them(ids)} as {type_name(kind)}.",
            repair=retyping(ids, kind),
            safe=proven,
            ids=ids,
            severity="error" if proven and not recovers else "warning",
        )


def _plain_markers(subject: Subject) -> list[int]:
    has_bracket = subject.vocab.tokens.matching(re.compile(rb"[>\]]"))
    candidates = np.flatnonzero(has_bracket & np.isin(subject.types, _PLAIN)).tolist()
    return [token for token in candidates if subject.tokens[token].endswith((b">", b"]")) and subject.is_marker(token)]


def _is_normal(subject: Subject, token: int) -> bool:
    return bool(subject.types[token] == TokenType.NORMAL) and not _is_learnt(subject, token)


def _is_learnt(subject: Subject, token: int) -> bool:
    """Whether training found the token in text, as it may find <br>."""
    if subject.vocab.merges:
        return bool(subject.is_merged[token])
    scores = subject.vocab.scores
    if scores is None or token >= len(scores) or SURE_MARKER.fullmatch(subject.tokens[token]):
        return False
    return float(scores[token]) not in (0, ADDED_SCORE)


def _is_only_unknown(vocab: Vocab, token: int) -> bool:
    return vocab.model in ("llama", "t5") and {role for role, at in vocab.special_ids.items() if at == token} == {"unk"}


@rule("M002", "warning")
def user_defined_lost(subject: Subject) -> Iterator[Diagnostic]:
    """Pieces that SentencePiece keeps whole are typed as normal.

    llama.cpp's converter drops the user-defined type. Such pieces still stand out by their score of 0, and llama.cpp
    splits them up. The repair types them as user-defined, which is a guess; `fix --from` knows.
    """
    scores, algorithm = subject.vocab.scores, subject.loaded.algorithm
    if algorithm not in ("spm", "ugm") or scores is None or len(scores) < len(subject.vocab):
        return
    normal = subject.types == TokenType.NORMAL
    ids = np.flatnonzero(normal & (scores[: len(normal)] == 0)).tolist()
    if len(ids) > normal.sum() / 2:  # flat scores say nothing
        return
    # In BPE the first merge scores 0 too, and so do words that were added to extend a vocabulary.
    ids = [token for token in ids if algorithm == "ugm" or subject.is_marker(token)]
    claimed = subject.special | set(subject.vocab.special_ids.values())
    if ids := [token for token in ids if token not in claimed and b"unused" not in subject.tokens[token]]:
        cause = f"llama.cpp may split {subject.name(ids)}, which a score of 0 shows that SentencePiece kept whole."
        yield Diagnostic(
            cause, f"Type {them(ids)} as user-defined.", repair=retyping(ids, TokenType.USER_DEFINED), ids=ids
        )


@rule("M003", "warning")
def written_as_padding(subject: Subject) -> Iterator[Diagnostic]:
    """T5's sentinels or XLM-R's mask token were written as padding.

    llama.cpp's converter writes `[PADn]` for tokens that are not in the SentencePiece model, so `<extra_id_0>` and
    `<mask>` are split into pieces. The repair follows the family's convention, which is a guess; `fix --from` knows.
    """
    vocab = subject.vocab
    if subject.loaded.algorithm != "ugm" or not (padding := padding_ids(vocab)):
        return
    first, tail = padding[0], padding == list(range(padding[0], len(vocab)))
    if not tail or any(text.encode() in vocab.tokens for text in ("<extra_id_0>", "▁<extra_id_0>", "<mask>")):
        return
    if subject.architecture.startswith("t5") and len(padding) >= _SENTINELS:
        texts = {first + at: b"<extra_id_%d>" % (_SENTINELS - 1 - at) for at in range(_SENTINELS)}
        lost, advice = "T5's sentinels", f"Spell tokens {first} to {max(texts)} as <extra_id_99> to <extra_id_0>."
    elif "bert" in subject.architecture and subject.tokens[:4] == [b"<s>", b"<pad>", b"</s>", b"<unk>"]:
        texts = {first: b"<mask>"}
        lost, advice = "XLM-R's <mask>", f"Spell token {first} as <mask>."
    else:
        return
    cause = f"llama.cpp splits {lost} into pieces, since the file has padding there: {subject.name(list(texts))}."
    yield Diagnostic(cause, advice, repair=respelling(texts, TokenType.CONTROL), ids=list(texts))


@rule("M004", "info")
def mask_keeps_space(subject: Subject) -> Iterator[Diagnostic]:
    """llama.cpp does not let `<mask>` swallow the space before it.

    RoBERTa and its relatives do (`lstrip`), and GGUF has no key for that. It matters only for fill-mask input.
    """
    for special in subject.loaded.specials:
        if (
            special.text == b"<mask>"
            and subject.loaded.byte_level
            and subject.is_encoder
            and not special.options.lstrip
        ):
            cause = f"llama.cpp keeps the space before {subject.name([special.id])}, since GGUF cannot store lstrip."
            yield Diagnostic(cause, "Write no space before it.", ids=[special.id])


@rule("M005", "info")
def special_by_spelling(subject: Subject) -> Iterator[Diagnostic]:
    """llama.cpp treats an ordinary token as special because of how it is spelt.

    Text such as `</s>` then becomes that one token, and may end generation. The source tokenizer does neither.
    """
    ids = sorted(subject.special - set(subject.vocab.special_ids.values()))
    ids = [token for token in ids if subject.types[token] == TokenType.NORMAL]
    if ids := [token for token in ids if subject.is_encoder or _is_learnt(subject, token)]:
        cause = (
            f"llama.cpp makes {subject.name(ids)} special by spelling, although the file types {them(ids)} as normal."
        )
        yield Diagnostic(cause, "It matters only for text with that spelling in it.", ids=ids)
