"""The one writer of tokenizer.json."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import shown
from ggufvocab.errors import VocabError
from ggufvocab.formats.files import object_under
from ggufvocab.formats.hf import rows
from ggufvocab.formats.hf.rows import Json, PipelinePart, score_text
from ggufvocab.patterns.known import GPT2
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import Join, Pieces
from ggufvocab.recipe.model import Bpe, Unigram, WordLevel, WordPiece
from ggufvocab.recipe.normalize import CollapseSpaces, Prepend
from ggufvocab.recipe.simplify import COLLAPSING
from ggufvocab.recipe.specials import SECOND_TEXT, TEXT, Item, Template, around
from ggufvocab.recipe.split import AddSpace, ByteLevel, KeepWhole, Metaspace, Split, Splitter
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.tokens import ABSENT, ADDED_SCORE


def write_recipe(recipe: Recipe, source: str, original: str = "") -> str:
    """The text of a tokenizer.json. Padding tokens at the end are left out.

    No recipe holds `padding` and `truncation`, so they are copied from `original`, the source's own tokenizer.json.
    """
    document = _Writer(recipe, source).document()
    for key in "padding", "truncation":
        if (settings := object_under(key, original)) is not None:
            document[key] = settings
    return dumps(document)


def dumps(document: Json) -> str:
    """JSON in which the tokenizers library reads each score exactly."""
    model = dict(document["model"])
    if model.get("type") != "Unigram":
        return json.dumps(document, ensure_ascii=False)
    quote = json.JSONEncoder(ensure_ascii=False).encode
    pieces = ", ".join(f"[{quote(text)}, {score_text(float(score))}]" for text, score in model.pop("vocab"))
    rest = {key: value for key, value in document.items() if key != "model"}
    return f'{quote(rest)[:-1]}, "model": {quote(model)[:-1]}, "vocab": [{pieces}]}}}}'


def post_processor(template: Template, texts: Sequence[str] | Mapping[int, str]) -> Json | None:
    def items(shape: Iterable[Item]) -> list[Json]:
        return [
            {"Sequence": {"id": "A" if token == TEXT else "B", "type_id": type_id}}
            if token in (TEXT, SECOND_TEXT)
            else {"SpecialToken": {"id": texts[token], "type_id": type_id}}
            for token, type_id in shape
        ]

    (before, after), trims = template.sides, template.trim_offsets
    if len(before) == len(after) == 1 and replace(around(before, after, after, 0), trim_offsets=trims[:1]) == template:
        return {
            "type": "RobertaProcessing",
            "sep": [texts[after[0]], after[0]],
            "cls": [texts[before[0]], before[0]],
            "trim_offsets": bool(trims),
            "add_prefix_space": any(trims),
        }
    added = sorted({item.id for item in (*template.single, *template.pair) if item.id >= 0})
    templating = {
        "type": "TemplateProcessing",
        "single": items(template.single),
        "pair": items(template.pair),
        "special_tokens": {texts[at]: {"id": texts[at], "ids": [at], "tokens": [texts[at]]} for at in added},
    }
    return _sequence(rows.POST_PROCESSOR, [*(byte_level(spared, True, True) for spared in trims), templating])


class _Writer:
    def __init__(self, recipe: Recipe, source: str) -> None:
        self._recipe, self._source = recipe, source
        first = recipe.decode[0]
        assert isinstance(first, Pieces)
        self._present = first.types != ABSENT
        self._present[[item.id for item in (*recipe.post.single, *recipe.post.pair) if item.id >= 0]] = True
        size = int(np.flatnonzero(self._present).max(initial=-1)) + 1
        self._texts = [self._text(token, data) for token, data in zip(range(size), recipe.model.tokens, strict=False)]
        last = {text: token for token, text in enumerate(self._texts)}
        if len(last) < size and not isinstance(recipe.model, Unigram):
            token, text = next((token, text) for token, text in enumerate(self._texts) if last[text] != token)
            raise VocabError(
                f"Tokens {token} and {last[text]} of {source} would both be {quoted(text)}.\n"
                "Give one another text with `ggufvocab edit`."
            )

    def document(self) -> Json:
        recipe = self._recipe
        normalizers = [
            part for step in recipe.normalize for part in (COLLAPSING if step == CollapseSpaces() else [step])
        ]
        splitters = list(recipe.split)
        if splitters and isinstance(first := splitters[0], Metaspace) and first.prefix and first.before_space:
            normalizers.append(Prepend(first.replacement))
        decoders = recipe.decode[1:-1]
        return {
            "version": "1.0",
            "truncation": None,
            "padding": None,
            "added_tokens": [
                {"id": token.id, "content": self._texts[token.id], **token.options._asdict(), "special": token.control}
                for token in sorted(recipe.specials.tokens)
                if token.id < len(self._texts)
            ],
            "normalizer": _sequence(rows.NORMALIZER, [self._entry(rows.NORMALIZER, step) for step in normalizers]),
            "pre_tokenizer": _sequence(rows.PRE_TOKENIZER, self._splitters(splitters)),
            "post_processor": post_processor(recipe.post, self._texts),
            "decoder": None
            if decoders == (Join(" "),)
            else _sequence(rows.DECODER, [self._entry(rows.DECODER, step) for step in decoders or [Join()]]),
            "model": self._model(),
        }

    def _entry(self, section: PipelinePart, step: Step) -> Json:
        for row in section.rows:
            if type(step) is row.step:
                return row.write(step)
        raise self._no_form(step)

    def _no_form(self, step: Step) -> VocabError:
        return VocabError(
            f"{self._source} depends on the {step.describe()}, which is written into llama.cpp's code.\n"
            "Use the tokenizer.json of the model that it was converted from."
        )

    def _splitters(self, steps: list[Splitter]) -> list[Json]:
        def take(step: Splitter) -> bool:
            return steps[-1:] == [step] and bool(steps.pop())

        entries = []
        while steps:
            if take(ByteLevel()):
                own_pattern = take(Split(Pattern(GPT2)))
                entries.append(byte_level(take(AddSpace()), True, own_pattern))
                continue
            step = steps.pop()
            if isinstance(step, KeepWhole):
                texts = sorted((text.decode() for text in step.texts), key=len, reverse=True)
                step = Split(Pattern("|".join(map(re.escape, texts))))
            entries.append(self._entry(rows.PRE_TOKENIZER, step))
        return entries[::-1]

    def _model(self) -> Json:
        model = self._recipe.model
        unknown = None if model.unknown_id is None else self._texts[model.unknown_id]
        # An added token outside the model takes the next free id, so only a run at the end can stay outside.
        outside = {token.id for token in self._recipe.specials.tokens if not model.pieces[token.id]} - {
            model.unknown_id
        }
        pairs = list(dict.fromkeys(reversed(list(model.pairs()))))[::-1] if isinstance(model, Bpe) else []
        size = len(self._texts)
        while size - 1 in outside:
            size -= 1
        if isinstance(model, Unigram):
            scores = np.where(model.pieces, model.scores, ADDED_SCORE)[:size].tolist()
            return {
                "type": "Unigram",
                "unk_id": model.unknown_id,
                "byte_fallback": model.byte_ids is not None,
                "vocab": list(zip(self._texts, scores, strict=False)),
            }
        ids = {text: token for token, text in enumerate(self._texts[:size])}
        if isinstance(model, Bpe):
            return {
                "type": "BPE",
                "unk_token": None if model.on_unknown == "drop" else unknown or "",
                "continuing_subword_prefix": model.continuation.decode() or None,
                "end_of_word_suffix": model.word_end.decode() or None,
                "fuse_unk": model.on_unknown == "fuse",
                "byte_fallback": model.byte_ids is not None,
                "ignore_merges": model.whole_words == "all",
                "vocab": ids,
                "merges": [self._merge(pair, model, ids) for pair in pairs],
            }
        if not isinstance(model, WordPiece | WordLevel):
            raise self._no_form(model)
        if unknown is None:
            raise VocabError(f"{model.name()} needs an unknown token.\nName one with `ggufvocab edit --set unk=ID`.")
        if isinstance(model, WordLevel):
            return {"type": "WordLevel", "unk_token": unknown, "vocab": ids}
        return {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": model.continuation.decode(),
            "max_input_chars_per_word": model.max_word_chars,
            "vocab": ids,
        }

    def _merge(self, pair: tuple[bytes, bytes], model: Bpe, ids: dict[str, int]) -> list[str]:
        left, right = (part.decode(errors="replace") for part in pair)
        if not (left in ids and right in ids and left + right[len(model.continuation.decode()) :] in ids):
            merge = b" ".join(shown(part, byte_level=bool(self._recipe.find(ByteLevel))) for part in pair)
            raise VocabError(
                f"The merge {quoted(merge)} of {self._source} names a token that is absent, "
                "which Hugging Face refuses.\nRun `ggufvocab check` on it."
            )
        return [left, right]

    def _text(self, token: int, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise VocabError(
                f"Token {token} of {self._source}, {quoted(data)}, is not UTF-8, so JSON cannot hold it.\n"
                "Give it another text with `ggufvocab edit`."
            ) from None


def split_entry(pattern: Json, behavior: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def byte_level(add_prefix_space: bool, trim_offsets: bool, use_regex: bool) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": trim_offsets,
        "use_regex": use_regex,
    }


def _sequence(section: PipelinePart, entries: list[Json]) -> Json | None:
    return {"type": "Sequence", section.parts_key: entries} if len(entries) > 1 else next(iter(entries), None)
