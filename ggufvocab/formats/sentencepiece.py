"""SentencePiece's `.model`, a protocol buffer whose piece types are numbered as GGUF's.

Its fields are declared to the protobuf library here. sentencepiece ships a generated module for this, but that imports
only under the newest protobuf.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ggufvocab.base.messages import printable, quoted
from ggufvocab.errors import VocabError, WrongFormatError
from ggufvocab.formats.files import read_bytes
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import SourceFacts, Vocab

# Each field's number and type, and its default if that is not zero. Enums are read as their numbers.
_MESSAGES: dict[str, dict[str, tuple[Any, ...]]] = {
    "Piece": {"piece": (1, "string"), "score": (2, "float"), "type": (3, "int32", "1")},
    "TrainerSpec": {
        "model_type": (3, "int32", "1"),
        "vocab_size": (4, "int32", "8000"),
        "treat_whitespace_as_suffix": (24, "bool"),
        "byte_fallback": (35, "bool"),
        "unk_id": (40, "int32"),
        "bos_id": (41, "int32", "1"),
        "eos_id": (42, "int32", "2"),
        "pad_id": (43, "int32", "-1"),
        "unk_surface": (44, "string", " ⁇ "),
        "unk_piece": (45, "string", "<unk>"),
        "bos_piece": (46, "string", "<s>"),
        "eos_piece": (47, "string", "</s>"),
        "pad_piece": (48, "string", "<pad>"),
    },
    "NormalizerSpec": {
        "name": (1, "string"),
        "precompiled_charsmap": (2, "bytes"),
        "add_dummy_prefix": (3, "bool", "true"),
        "remove_extra_whitespaces": (4, "bool", "true"),
        "escape_whitespaces": (5, "bool", "true"),
    },
    "ModelProto": {
        "pieces": (1, "Piece"),
        "trainer_spec": (2, "TrainerSpec"),
        "normalizer_spec": (3, "NormalizerSpec"),
        "denormalizer_spec": (5, "NormalizerSpec"),
    },
}


@cache
def model_proto() -> Any:
    """The class of a whole model."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="model.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, kind, *default) in fields.items():
            nested = {"type": "TYPE_MESSAGE", "type_name": f".{kind}"}
            typed = nested if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            label = "LABEL_REPEATED" if field == "pieces" else "LABEL_OPTIONAL"
            message.field.add(name=field, number=number, label=label, default_value=next(iter(default), None), **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelProto"))


_UNIGRAM, _BPE = 1, 2
_MODELS = {_UNIGRAM: "t5", _BPE: "llama"}
_ROLES = ("bos", "eos", "pad")


def from_sentencepiece(path: str | os.PathLike[str]) -> Vocab:
    return from_model_bytes(read_bytes(Path(path)), printable(os.fspath(path)))


def from_model_bytes(data: bytes, source: str) -> Vocab:
    proto = _parse(data, source)
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    if trainer.model_type not in _MODELS:
        raise VocabError(f"{source} is a word or character model, which GGUF has no name for.\nUse Unigram or BPE.")
    model = _MODELS[trainer.model_type]
    tokens = [as_bytes(piece.piece) for piece in proto.pieces]
    types = [piece.type for piece in proto.pieces]
    controls = {tokens[at]: at for at, kind in enumerate(types) if kind == TokenType.CONTROL}
    roles = {role: controls.get(as_bytes(getattr(trainer, f"{role}_piece"))) for role in _ROLES}
    roles["unk"] = types.index(TokenType.UNKNOWN) if TokenType.UNKNOWN in types else None
    facts = SourceFacts(
        "sentencepiece",
        whitespace_as_suffix=trainer.treat_whitespace_as_suffix,
        escape_whitespaces=normalizer.escape_whitespaces,
        unk_surface=None if trainer.unk_surface == type(trainer)().unk_surface else as_bytes(trainer.unk_surface),
        denormalizer=proto.denormalizer_spec.precompiled_charsmap or None,
    )
    vocab = Vocab(source=source, facts=facts).replace(
        architecture=model,
        model=model,
        pre="default",
        tokens=tokens,
        scores=[piece.score for piece in proto.pieces],
        types=types,
        charsmap=normalizer.precompiled_charsmap or None,
        add_space_prefix=normalizer.add_dummy_prefix,
        remove_extra_whitespaces=normalizer.remove_extra_whitespaces,
        # A model does not say what to add, so these follow Llama and T5.
        add_bos=model == "llama" and roles["bos"] is not None,
        add_eos=model == "t5" and roles["eos"] is not None,
    )
    return vocab.replace(special_ids=roles)


def _parse(data: bytes, source: str) -> Any:
    from google.protobuf.message import DecodeError

    proto = model_proto()()
    try:
        proto.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        proto.Clear()
    # The specs come last, so a file cut between two pieces parses, but lacks them.
    if not proto.pieces or not (proto.HasField("trainer_spec") or proto.HasField("normalizer_spec")):
        if data.startswith(b"version https://git-lfs"):
            raise WrongFormatError(f"{source} is a Git LFS pointer.\nRun `git lfs pull` to fetch the file itself.")
        raise WrongFormatError(
            f"{source} is not a whole SentencePiece model.\n"
            "Give a .model file, a tokenizer.json or a tokenizer's folder. If it is a .model, fetch it again."
        )
    return proto


def to_sentencepiece(vocab: Vocab) -> bytes:
    """A model with the same ids. `vocab` needs scores, types and both whitespace flags, and one unknown token."""
    if vocab.model not in _MODELS.values() or vocab.scores is None or vocab.types is None:
        raise VocabError(f"{vocab.source} is no Unigram or SPM vocabulary with scores and types.\nWrite a folder.")
    proto = model_proto()()
    for token, score, kind in zip(vocab.tokens, vocab.scores.tolist(), vocab.types.tolist(), strict=False):
        proto.pieces.add(piece=_text(token, vocab), score=score, type=kind)
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    trainer.model_type = _UNIGRAM if vocab.model == "t5" else _BPE
    trainer.vocab_size = len(vocab)
    trainer.byte_fallback = bool(np.any(vocab.types == TokenType.BYTE))
    for role in (*_ROLES, "unk"):
        at = vocab.special_ids.get(role, -1)
        setattr(trainer, f"{role}_id", at)
        if at >= 0:
            setattr(trainer, f"{role}_piece", proto.pieces[at].piece)
    trainer.treat_whitespace_as_suffix = vocab.facts.whitespace_as_suffix
    if vocab.facts.unk_surface is not None:
        trainer.unk_surface = as_text(vocab.facts.unk_surface)
    normalizer.name = "user_defined" if vocab.charsmap else "identity"
    normalizer.precompiled_charsmap = vocab.charsmap or b""
    normalizer.add_dummy_prefix = bool(vocab.get("add_space_prefix"))
    normalizer.remove_extra_whitespaces = bool(vocab.get("remove_extra_whitespaces"))
    normalizer.escape_whitespaces = vocab.facts.escape_whitespaces
    if vocab.facts.denormalizer:
        spec = proto.denormalizer_spec
        spec.name, spec.precompiled_charsmap = "user_defined", vocab.facts.denormalizer
        spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = False
    return bytes(proto.SerializeToString())


def _text(token: bytes, vocab: Vocab) -> str:
    try:
        return token.decode()
    except UnicodeDecodeError:
        raise VocabError(
            f"Token {vocab.id_of(token)} of {vocab.source}, {quoted(token)}, is not UTF-8.\n"
            "Give it another text with `ggufvocab edit`."
        ) from None
