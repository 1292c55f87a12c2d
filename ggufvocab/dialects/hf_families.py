"""The steps that Hugging Face usually has for each family, where a file has only GGUF's keys to go by."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ggufvocab.dialects.source_loading import SourceLoader
from ggufvocab.patterns.known import GPT2
from ggufvocab.recipe import decode, normalize, split
from ggufvocab.recipe.post import Template
from ggufvocab.recipe.step import Pattern
from ggufvocab.spelling import CONTINUATION, MARK


class Steps(NamedTuple):
    normalize: tuple[normalize.Normalizer, ...]
    split: tuple[split.Splitter, ...]
    decode: tuple[decode.Decoder, ...]  # between the first step and the last


def usual_steps(loader: SourceLoader, whole: tuple[bytes, ...]) -> Steps:
    """`whole` has the pieces that SPM must not merge into."""
    if loader.model.algorithm == "wpm":
        return _wordpiece(loader)
    return _bpe(loader) if loader.model.has_merges else _sentencepiece(loader, whole)


def usual_template(loader: SourceLoader) -> Template:
    if loader.model.algorithm == "wpm":
        loader.add_bos = loader.add_eos = True
        return loader.template(("bos",), ("sep",))
    if not loader.model.has_merges:
        return loader.template_by_flags(loader.model.add_bos)
    row = loader.pretokenizer(warn=False)
    template = loader.template_by_flags(row.add_bos or row.force_bos)
    if row.byte_level and loader.vocab.get("add_sep"):  # RoBERTa
        return replace(template, trim_offsets=(bool(loader.vocab.get("add_space_prefix")),))
    return template


def _wordpiece(loader: SourceLoader) -> Steps:
    lowercase = loader.setting("lowercase", True)
    normalizer = normalize.BertNormalizer(lowercase=lowercase)
    if not loader.setting("strip_accents", lowercase):
        normalizer = replace(normalizer, decompose="no", drop_marks="none")
    return Steps((normalizer,), (split.BertPreTokenizer(),), (decode.DecodeWordPiece(CONTINUATION.decode()),))


def _sentencepiece(loader: SourceLoader, whole: tuple[bytes, ...]) -> Steps:
    is_unigram = loader.model.algorithm == "ugm"
    add_space, collapse = loader.space_flags()
    scheme = loader.setting("prepend_scheme", "always" if is_unigram else "first")
    marking = split.Metaspace(add_space and scheme != "never", scheme == "always", split=is_unigram)
    by_word = is_unigram and collapse and marking.prefix and marking.after_special
    normalizers: list[normalize.Normalizer] = [normalize.Nfc()] if loader.vocab.get("nfc") else []
    if loader.vocab.charsmap and (blob := loader.charsmap()):
        normalizers.append(normalize.Charsmap(blob, by_grapheme=True))
    if collapse and not by_word:
        normalizers.append(normalize.CollapseSpaces())
    splitters = (*[split.WhitespaceSplit()] * by_word, marking, *([split.KeepWhole(whole)] if whole else ()))
    if is_unigram and loader.byte_fallback() is None:
        return Steps(tuple(normalizers), splitters, (decode.DecodeMetaspace(marking.prefix),))
    return Steps(tuple(normalizers), splitters, tuple(_unmarking(loader, strip=marking.prefix)))


def _unmarking(loader: SourceLoader, *, strip: bool) -> Iterator[decode.Decoder]:
    yield decode.DecodeReplace(Pattern(MARK, is_regex=False), " ")
    if loader.byte_fallback() is not None:
        yield decode.DecodeByteFallback()
    yield decode.Join()
    if strip:
        yield decode.DecodeStrip(" ", 1, 0)


def _bpe(loader: SourceLoader) -> Steps:
    row, by_whitespace = loader.pretokenizer(), loader.vocab.model == "whitespace"
    scheme = loader.setting("prepend_scheme", "never")
    normalizers: list[normalize.Normalizer] = [normalize.Nfc()] if loader.setting("nfc", row.nfc, "pre") else []
    if by_whitespace and loader.setting("lowercase", row.lowercase):
        normalizers.append(normalize.Lowercase())
    if row.rewrite and row.rewrite != "mark-lines":
        normalizers.append(normalize.Rewrite(row.rewrite))
    splitters: list[split.Splitter] = []
    if row.escape_spaces:
        splitters.append(split.Metaspace(scheme != "never", scheme == "always"))
    if row.rewrite == "mark-lines":
        splitters.append(split.MarkLines())
    if by_whitespace:
        splitters.append(split.WhitespaceSplit())
    if not (by_whitespace and loader.vocab.pre == "whitespace"):  # whose pattern would cut nothing more
        splitters += (split.Split(Pattern(pattern)) for pattern in row.published)
    if not row.byte_level:
        decoders = _unmarking(loader, strip=row.escape_spaces and scheme != "never")
        return Steps(tuple(normalizers), tuple(splitters), tuple(decoders))
    if loader.setting("add_space_prefix", False):  # it belongs to ByteLevel, as does GPT-2's pattern
        splitters.insert(len(splitters) - (splitters[-1:] == [split.Split(Pattern(GPT2))]), split.AddSpace())
    return Steps(tuple(normalizers), (*splitters, split.ByteLevel()), (decode.DecodeByteLevel(),))
