"""Between GGUF, SentencePiece's `.model` and Hugging Face's files."""

import dataclasses
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ggufvocab.audit.compare.data import beyond_cause
from ggufvocab.audit.compare.stops import with_stops
from ggufvocab.audit.delta import shown_value, token_label
from ggufvocab.audit.references.chatting import with_prompt_flags
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.source import ordinary_effect
from ggufvocab.authoring.export import Export
from ggufvocab.authoring.losses import as_version_1, convertible, dropped, losses, needs_json
from ggufvocab.authoring.outputs import Format, as_json, destination, format_of, require_free, write_files, write_folder
from ggufvocab.base.messages import counted, first_few, gist, printable, quoted, them
from ggufvocab.base.spelling import with_marks
from ggufvocab.container import write
from ggufvocab.dialects import HF, LLAMA_CPP, SENTENCEPIECE
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, InputError, VocabError
from ggufvocab.fields import STOP_LIST
from ggufvocab.formats.files import parse_object
from ggufvocab.formats.hf.config import config_of, sides_in
from ggufvocab.formats.hf.disputes import as_trained
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json, read_pipeline
from ggufvocab.formats.reading import locate, read_source, unread_cause
from ggufvocab.formats.sentencepiece import from_model_bytes, to_sentencepiece
from ggufvocab.formats.tiktoken import require_whole, unnamed_ids, unnamed_token
from ggufvocab.locations import Source
from ggufvocab.locations.guard import guarding_inputs, note_inputs
from ggufvocab.locations.local import unreadable
from ggufvocab.recipe.normalize import CollapseSpaces
from ggufvocab.recipe.split import Metaspace
from ggufvocab.tokens import TokenType
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab

_GENERATION = "generation_config.json"


@dataclass(frozen=True)
class Conversion:
    output: str
    format: Format
    size: int
    lost: tuple[str, ...]  # a sentence for each thing that the target's own runtime will not do
    embedded_json: bool = False  # whether the GGUF carries the tokenizer.json, for the `hf` dialect


@guarding_inputs()
def convert(
    source: Vocab | Source, output: Source, *, pre: str | None = None, embed_json: bool = True, force: bool = False
) -> Conversion:
    """Converts a tokenizer, as `ggufvocab convert` does. The output's name picks its format.

    >>> report = ggufvocab.convert("tests/fixtures/spm.model", "converted.gguf")
    >>> report.format, report.size, report.lost
    ('gguf', 600, ())
    """
    path = destination(output)
    note_inputs(*([shard.location for shard in source.shards] if isinstance(source, Vocab) else [source]))
    require_free(path, force=force)
    if not isinstance(source, Vocab):
        source = locate(source, "either").read()
    vocab, replaced, target = as_trained(source), [], format_of(path)
    if pre is not None:
        if vocab.model != "gpt2":
            raise InputError(f"{vocab.source} is no byte-level BPE, so it has no pre-tokenizer to name.\nDrop --pre.")
        if vocab.pre and newest().pretokenizers.get(vocab.pre) != newest().pretokenizers.get(pre):
            replaced.append(f"The pre-tokenizer {quoted(vocab.pre)}: --pre puts {quoted(pre)} in its place.")
        vocab = vocab.replace(pre=pre)
    require_whole(vocab)
    if unnamed := unnamed_ids(vocab):
        warnings.warn(
            f"No file beside {vocab.source} spells its special tokens, so the output has {unnamed_token(unnamed[0])} "
            "and the like where a config gives an id. Put the model's tokenizer_config.json there to name them.",
            GGUFVocabWarning,
            2,
        )
    if vocab.shards:
        _warn_of_faults(vocab)
    elif target == "gguf":
        vocab = with_prompt_flags(Session(), vocab, vocab)
    _warn_of_source(vocab)
    if not (vocab.shards and target == "gguf"):  # a GGUF keeps all its keys, and so its tokenizer.json
        vocab, by_version = as_version_1(vocab, for_hugging_face=target in ("json", "folder"))
        replaced += by_version
    if target == "gguf":
        done = _to_gguf(vocab, path, embed_json=embed_json, force=force)
    elif target == "sentencepiece":
        done = _to_model(vocab, path, force=force)
    else:
        done = _to_hugging_face(vocab, path, force=force)
    unread = [f"Whatever was not read. {unread_cause(vocab.facts.unread)}"] if vocab.facts.unread else []
    return dataclasses.replace(done, lost=(*unread, *replaced, *done.lost))


def _to_model(vocab: Vocab, path: Path, *, force: bool) -> Conversion:
    data = _model_bytes(vocab)
    written = from_model_bytes(data, vocab.source)
    lost = losses(vocab, written, SENTENCEPIECE)
    kept = [vocab.special_ids.get("eos"), written.special_ids.get("eos")]
    lost += _lost_stops(vocab, HF.load(vocab).stop_ids, kept, "a .model has one EOS")
    write_files({path: data}, force=force)
    return Conversion(str(path), "sentencepiece", len(vocab), tuple(lost))


def _to_hugging_face(vocab: Vocab, path: Path, *, force: bool) -> Conversion:
    export, target = Export(vocab), format_of(path)
    document, settings = export.tokenizer_json(), export.tokenizer_config()
    for warning in export.loaded.warnings:
        warnings.warn(warning, GGUFVocabWarning, 3)
    size = len(read_pipeline(document, vocab.source).recipe.model.tokens)
    files = {"tokenizer.json": document.encode(), "tokenizer_config.json": as_json(settings, indent=2)}
    # The model's own file may be there already, with its settings for sampling.
    generation, stops = _settings_in(path / _GENERATION) if target == "folder" else {}, export.stop_ids()
    if target == "folder" and stops and (force or not (path / _GENERATION).exists()):
        generation["eos_token_id"] = stops if len(stops) > 1 else stops[0]
        files[_GENERATION] = as_json(generation, indent=2)
    config = config_of(settings if target == "folder" else sides_in(document))
    config = dataclasses.replace(config, model={"vocab_size": len(vocab)}, generation=generation)
    written = from_tokenizer_json(document, source=vocab.source, config=config)
    if target == "json":  # which names no roles, whatever a reader may guess from the spelling
        written = written.replace(special_ids=dict.fromkeys(written.special_ids))
    lost = losses(vocab, written, HF)
    if target == "folder":
        lost += _lost_stops(
            vocab, stops, HF.load(written).stop_ids, f"the folder's own {_GENERATION} is changed only with --force"
        )
        lost += _overruled(written, files, path / "config.json")
    else:
        lost += _lost_stops(vocab, vocab.facts.stop_ids, [], "a tokenizer.json names no stop token")
    if size < len(vocab):
        padding = counted(len(vocab) - size, "padding token")
        lost.append(f"The {padding} from id {size}: Hugging Face keeps that size in config.json.")
    if target == "json":
        write_files({path: document.encode()}, force=force)
    else:
        write_folder(path, files, force=force)
    return Conversion(str(path), target, size, tuple(lost))


def _overruled(written: Vocab, files: Mapping[str, bytes], config: Path) -> list[str]:
    """Returns a sentence for each step of the output that a config.json in the folder overrules.

    For some types of model, AutoTokenizer builds steps of its own. Only it knows which, so it is run on a copy.
    """
    if not config.is_file():
        return []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for name, content in {**files, config.name: as_json(_settings_in(config))}.items():
                Path(folder, name).write_bytes(content)
            run = read_source(folder)
        except GGUFVocabError as error:
            cause = gist(error).replace(folder, printable(str(config.parent)))
            warnings.warn(f"It is not known whether config.json overrules the output. {cause}.", GGUFVocabWarning, 4)
            return []
    cause = "Under the folder's config.json, AutoTokenizer builds other steps."
    return [f"{cause} {sentence}" for sentence in dropped(written, run)]


def _settings_in(path: Path) -> dict[str, Any]:
    """Reads a JSON file of the output folder, if it exists. It is not noted as an input, so it may be replaced."""
    try:
        return parse_object(path.read_bytes(), printable(str(path))) if path.is_file() else {}
    except OSError as error:
        raise unreadable(printable(str(path)), error) from None


def _warn_of_faults(vocab: Vocab) -> None:
    """Warns of a GGUF's errors in its algorithm's data, which the other libraries would load without a word."""
    from ggufvocab.audit.check.checker import check

    for finding in check(vocab, select=["wrong-model", "A"]).findings:
        if finding.severity == "error":
            cause = finding.message.partition("\n")[0]
            warnings.warn(
                f"The output inherits {finding.code}: {cause} Run `ggufvocab fix` first.", GGUFVocabWarning, 3
            )


def _warn_of_source(vocab: Vocab) -> None:
    for name, _, cause in vocab.facts.disputed:
        taken = "AutoTokenizer's" if name == "chat_template" else shown_value(vocab.get(name))
        warnings.warn(f"{cause} The output has {taken}.", GGUFVocabWarning, 3)
    for warning in vocab.facts.warnings:
        warnings.warn(warning, GGUFVocabWarning, 3)


def _to_gguf(vocab: Vocab, path: Path, *, embed_json: bool, force: bool) -> Conversion:
    if vocab.model == "gpt2" and vocab.pre is None and not vocab.shards:
        raise VocabError(
            f"llama.cpp has no name for the pre-tokenizer of {vocab.source}, so a GGUF would split text wrongly.\n"
            "Name the nearest with --pre, then see what differs with `ggufvocab verify`."
        )
    whole, beyond = vocab, range(vocab.facts.model_size or len(vocab), len(vocab))
    vocab = _without(vocab, beyond) if beyond else vocab
    fields = {key: found for key, found in vocab.fields.items() if not key.startswith("split.")}
    stored = Vocab(fields, vocab.source)
    convertible(stored, LLAMA_CPP)
    if vocab.shards and not vocab.token_options:  # a GGUF keeps all its keys
        weights = (f"The model's {counted(len(vocab.tensors), 'tensor')}.",) if vocab.tensors else ()
        write(stored, path, force=force)
        return Conversion(str(path), "gguf", len(stored), weights)
    stops = vocab.facts.stop_ids
    stored = with_stops(Session(), stored, stops)
    if {*stops} - {stored.special_ids.get("eos")}:
        stored = stored.replace_fields({STOP_LIST.name: STOP_LIST.field(stops)})
    lost = losses(vocab, stored, LLAMA_CPP)
    lost += _lost_stops(
        vocab, stops, LLAMA_CPP.load(stored).stop_ids, "llama.cpp stops at EOS, EOT and EOM, and reads no list"
    )
    if beyond:
        lost.append(f"{beyond_cause(whole, beyond)} The output leaves {them(beyond)} out.")
    if any(dispute[:2] == ("pre", None) for dispute in vocab.facts.disputed):
        lost.append("The pre-tokenizer in tokenizer.json, which AutoTokenizer ignores too.")
    if effect := ordinary_effect(stored, vocab):
        lost.append(f"Some of its behaviour in llama.cpp, of which `verify` would say: {effect}")
    # The key is meant to hold a whole tokenizer.json, and other programs read it so.
    if embedded := embed_json and vocab.facts.dialect == HF.dialect and needs_json(vocab, stored):
        stored = stored.replace(huggingface_json=Export(vocab).tokenizer_json())
    write(stored, path, force=force)
    return Conversion(str(path), "gguf", len(stored), tuple(lost), embedded)


def _without(vocab: Vocab, last: range) -> Vocab:
    """Returns `vocab` without its `last` tokens, and without their roles and options."""
    arrays = {name: vocab.get(name) for name in ("tokens", "types", "scores")}
    return vocab.replace(
        **{name: values[: last.start] for name, values in arrays.items() if values is not None},
        special_ids={role: None for role, token in vocab.special_ids.items() if token in last},
        token_options={token: options for token, options in vocab.token_options.items() if token not in last},
    )


def _lost_stops(vocab: Vocab, wanted: Sequence[int], kept: Sequence[int | None], reason: str) -> list[str]:
    lost = [token for token in wanted if token not in kept]
    return [f"Stopping at token {first_few(lost, partial(token_label, vocab))}: {reason}."] if lost else []


def _model_bytes(vocab: Vocab) -> bytes:
    """Returns `vocab` as a .model file. Raises VocabError unless SentencePiece loads it."""
    from sentencepiece import SentencePieceProcessor

    if vocab.model not in ("t5", "llama"):
        raise VocabError(
            f"{vocab.source} is a {quoted(vocab.model or '')} tokenizer, and SentencePiece runs only Unigram and SPM.\n"
            "Give a folder as the output."
        )
    loaded = convertible(vocab, SENTENCEPIECE)
    if (unknown_id := loaded.recipe.model.unknown_id) is None:
        raise VocabError(f"{vocab.source} has no unknown token.\nName one with `ggufvocab edit --set unk=ID`.")
    types = np.where(np.isin(loaded.types, list(TokenType)), loaded.types, TokenType.UNUSED)
    types[types == TokenType.UNKNOWN] = TokenType.CONTROL  # a model has exactly one
    types[unknown_id] = TokenType.UNKNOWN
    tokens = list(vocab.tokens)
    for token in np.flatnonzero(types == TokenType.USER_DEFINED).tolist():
        # SentencePiece looks for a user-defined piece after it has marked the spaces.
        if (marked := with_marks(tokens[token])) not in vocab.tokens:
            tokens[token] = marked
    roles = dict.fromkeys(vocab.special_ids) | dict(loaded.special_ids) | {"unk": unknown_id}
    marking = loaded.recipe.find(Metaspace)
    data = to_sentencepiece(
        vocab.replace(
            tokens=tokens,
            types=types,
            scores=np.zeros(len(vocab)) if vocab.scores is None else vocab.scores[: len(vocab)],
            add_space_prefix=bool(marking and (marking.prefix or marking.suffix)),
            remove_extra_whitespaces=bool(loaded.recipe.find(CollapseSpaces)),
            special_ids=roles,
        )
    )
    try:
        SentencePieceProcessor(model_proto=data)
    except (RuntimeError, ValueError, OSError) as error:
        raise VocabError(
            f"SentencePiece refuses {vocab.source}: {quoted(str(error), limit=160)}.\nRun `ggufvocab check` on it."
        ) from None
    return data
