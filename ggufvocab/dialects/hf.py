"""The `hf` dialect: AutoTokenizer in transformers 5, or tokenizers 1.0 for a tokenizer.json of version 2.0.

The steps are those of the file's tokenizer.json. With none, they are the family's, which docs/dialects.md lists. The
steps' defaults are those of tokenizers 0.23, and `as_tokenizers_1` has where 1.0 runs one in another way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ggufvocab.base.spelling import CONTINUATION, MARK, from_letters
from ggufvocab.dialects.hf_tokens import HfTokens
from ggufvocab.dialects.loading import SourceLoader
from ggufvocab.dialects.runtime import BAD_HUGGINGFACE_JSON, Loaded, Runtime
from ggufvocab.errors import GGUFVocabError
from ggufvocab.fields import KEYS
from ggufvocab.formats.hf.config import may_clean_spaces
from ggufvocab.formats.hf.settings import settings_of
from ggufvocab.formats.hf.to_vocab import Pipeline, read_pipeline
from ggufvocab.patterns.known import GPT2
from ggufvocab.recipe import Recipe, decode, normalize, split
from ggufvocab.recipe.compare import differences, swapped
from ggufvocab.recipe.decode import CleanSpaces, DecodeByteLevel, Decoder, Pieces
from ggufvocab.recipe.normalize import BertNormalizer, Lowercase, NormalForm, Prepend
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.specials import MatchSpecials, Special, Template
from ggufvocab.recipe.split import BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.strings import is_utf8
from ggufvocab.vocab import Vocab

_STEP_KEYS = ("nfc", "lowercase", "strip_accents", "add_space_prefix", "remove_extra_whitespaces", "prepend_scheme")
S = TypeVar("S", bound=Step)


def load(vocab: Vocab, runtime: Runtime) -> Loaded:
    loader = _loader(vocab, runtime)
    pipeline = _pipeline(loader)
    tokens = HfTokens(loader, pipeline)
    model = tokens.model()
    may_clean = may_clean_spaces(model, vocab.facts.options)
    cleaning = CleanSpaces("transformers", loader.setting("clean_spaces", False) and may_clean)
    # Hugging Face matches characters, so it never finds a token that holds only part of one.
    specials = MatchSpecials(tuple(special for special in tokens.added if is_utf8(special.text)))
    recipe = Recipe(specials=specials, model=model, decode=(tokens.pieces(), cleaning))
    parse_special = not vocab.facts.split_special_tokens
    if pipeline is None:
        whole = tuple(sorted(tokens.texts[token] for token in tokens.frozen))
        recipe = replace(_with_usual_steps(recipe, loader, whole), post=_usual_template(loader))
        return loader.loaded(recipe, parse_special=parse_special)
    theirs = pipeline.recipe
    recipe = replace(
        recipe,
        normalize=theirs.normalize,
        split=theirs.split,
        post=_template(loader, theirs.post),
        decode=(recipe.decode[0], *theirs.decode[1:-1], cleaning),
    )
    recipe = _edited(recipe, loader, pipeline)
    return loader.loaded(as_tokenizers_1(recipe) if pipeline.is_version_2 else recipe, parse_special=parse_special)


def _loader(vocab: Vocab, runtime: Runtime) -> SourceLoader:
    loader = SourceLoader(vocab, runtime, ("ugm", "spm", "wpm", "bpe"))
    if loader.model.algorithm == "wpm":
        for role, spelling in ("bos", "[CLS]"), ("sep", "[SEP]"), ("mask", "[MASK]"), ("pad", "[PAD]"):
            if loader.origins.get(role) == "default" and spelling.encode() in loader.tokens:
                del loader.special_ids[role]
            loader.find_role(role, spelling)
        if "sep" not in loader.special_ids:
            loader.set_role("sep", loader.special_ids.get("eos"), "file")
    return loader


def _pipeline(loader: SourceLoader) -> Pipeline | None:
    """The vocabulary's tokenizer.json. None if it has none, or a damaged one, which is refused."""
    key = KEYS["huggingface_json"].name
    if (content := loader.vocab.facts.huggingface_json or loader.vocab.get("huggingface_json")) is None:
        return None
    try:
        return read_pipeline(content, f"its {key}")
    except GGUFVocabError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        loader.refuse(BAD_HUGGINGFACE_JSON, cause, "Convert the model again, or use another dialect.", key=key)
        return None


def _with_usual_steps(recipe: Recipe, loader: SourceLoader, whole: tuple[bytes, ...] = ()) -> Recipe:
    """`recipe` with the family's conventional steps. `whole` has the pieces that SPM must not merge into."""
    if loader.model.algorithm == "wpm":
        steps = _wordpiece(loader)
    else:
        steps = _bpe(loader) if loader.model.has_merges else _sentencepiece(loader, whole)
    decoders = (recipe.decode[0], *steps.decode, recipe.decode[-1])
    return replace(recipe, normalize=steps.normalize, split=steps.split, decode=decoders)


def _template(loader: SourceLoader, theirs: Template) -> Template:
    """The tokenizer.json's template `theirs`, changed where the file's flag or id for BOS or EOS was edited."""
    sides, roles = list(theirs.sides), list[tuple[str, ...]]()
    closing = "sep" if loader.model.algorithm == "wpm" else "eos"
    for at, (flag, role) in enumerate((("add_bos", "bos"), ("add_eos", closing))):
        adds_one = len(sides[at]) == 1
        is_on = loader.setting(flag, adds_one)
        if is_on and adds_one and role not in loader.vocab.special_ids:
            loader.set_role(role, sides[at][0], "file")
        if is_on or adds_one:
            sides[at] = [loader.special_ids[role]] if is_on and role in loader.special_ids else []
        roles.append((role,) if is_on else ())
    loader.prefix, loader.suffix = roles
    loader.add_bos, loader.add_eos = map(bool, roles)
    is_whole = all(role in loader.special_ids for side in roles for role in side)
    is_whole &= all(item.id < len(loader.tokens) for item in (*theirs.single, *theirs.pair))
    if is_whole and tuple(sides) == theirs.sides:
        return theirs
    before, after = ([token for token in side if token < len(loader.tokens)] for side in sides)
    return replace(loader.around(before, after), trim_offsets=theirs.trim_offsets)


def _edited(recipe: Recipe, loader: SourceLoader, pipeline: Pipeline) -> Recipe:
    """`recipe` with the keys applied that were edited after conversion, and so contradict the tokenizer.json.

    An edit changes the same steps that it would change in a file with no tokenizer.json.
    """
    vocab, implied = loader.vocab, pipeline.settings
    if vocab.model != pipeline.model:
        return recipe
    edits = [name for name in _STEP_KEYS if vocab.get(name) not in (None, implied.get(name))]
    if "charsmap" in implied and (vocab.charsmap or None) != implied["charsmap"]:
        edits.append("charsmap")
    rows = [loader.release.pretokenizers.get(name or "") for name in (vocab.pre, implied["pre"])]
    if vocab.model == "gpt2" and rows[0] and rows[1] and rows[0].published != rows[1].published:
        edits.append("pre")
    if not edits:
        return recipe
    before = _with_usual_steps(
        recipe, _loader(vocab.replace(**{name: implied.get(name) for name in edits}), loader.runtime)
    )
    after = _with_usual_steps(recipe, loader)
    recipe = swapped(simplified(recipe), after, {difference.name for difference in differences(before, after)})
    now = settings_of(simplified(recipe))
    for name in edits:
        if isinstance(value := vocab.get(name), bool) and value != bool(now.get(name, value)):
            loader.warnings.append(
                f"The hf dialect cannot follow {KEYS[name].name}: the tokenizer.json in {vocab.source} has other steps."
                "\nChange the tokenizer.json and convert it again, or use `ggufvocab edit --unset huggingface_json`."
            )
    return recipe


class _FamilySteps(NamedTuple):
    normalize: tuple[normalize.Normalizer, ...]
    split: tuple[split.Splitter, ...]
    decode: tuple[decode.Decoder, ...]  # between the first step and the last


def _usual_template(loader: SourceLoader) -> Template:
    if loader.model.algorithm == "wpm":
        loader.add_bos = loader.add_eos = True
        return loader.template(("bos",), ("sep",))
    if not loader.model.has_merges:
        return loader.usual_template(loader.model.add_bos)
    row = loader.pretokenizer(warn=False)
    template = loader.usual_template(row.add_bos or row.force_bos)
    if row.byte_level and loader.vocab.get("add_sep"):  # RoBERTa
        return replace(template, trim_offsets=(bool(loader.vocab.get("add_space_prefix")),))
    return template


def _wordpiece(loader: SourceLoader) -> _FamilySteps:
    lowercase = loader.setting("lowercase", True)
    normalizer = normalize.BertNormalizer(lowercase=lowercase)
    if not loader.setting("strip_accents", lowercase):
        normalizer = replace(normalizer, decompose="no", drop_marks="none")
    return _FamilySteps((normalizer,), (split.BertPreTokenizer(),), (decode.DecodeWordPiece(CONTINUATION.decode()),))


def _sentencepiece(loader: SourceLoader, whole: tuple[bytes, ...]) -> _FamilySteps:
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
    splitters: tuple[split.Splitter, ...] = (split.WhitespaceSplit(), marking) if by_word else (marking,)
    if whole:
        splitters += (split.KeepWhole(whole),)
    if is_unigram and loader.byte_fallback() is None:
        return _FamilySteps(tuple(normalizers), splitters, (decode.DecodeMetaspace(marking.prefix),))
    return _FamilySteps(tuple(normalizers), splitters, tuple(_unmarking(loader, strip=marking.prefix)))


def _unmarking(loader: SourceLoader, *, strip: bool) -> Iterator[decode.Decoder]:
    yield decode.DecodeReplace(Pattern(MARK, is_regex=False), " ")
    if loader.byte_fallback() is not None:
        yield decode.DecodeByteFallback()
    yield decode.Join()
    if strip:
        yield decode.DecodeStrip(" ", 1, 0)


def _bpe(loader: SourceLoader) -> _FamilySteps:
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
        return _FamilySteps(tuple(normalizers), tuple(splitters), tuple(decoders))
    if loader.setting("add_space_prefix", False):  # it belongs to ByteLevel, as does GPT-2's pattern
        ends_with_gpt2 = splitters[-1:] == [split.Split(Pattern(GPT2))]
        splitters.insert(-1 if ends_with_gpt2 else len(splitters), split.AddSpace())
    return _FamilySteps(tuple(normalizers), (*splitters, split.ByteLevel()), (decode.DecodeByteLevel(),))


def as_tokenizers_1(recipe: Recipe) -> Recipe:
    """Takes a recipe of the `hf` dialect, and returns it as tokenizers 1.0.1 runs it.

    A setting that plainly has no effect keeps its default, so that it does not show as a difference.
    """
    rewritten = [token for token in recipe.specials.tokens if _may_be_rewritten(token, recipe)]
    splitters = tuple(map(_with_newer_unicode, recipe.split))
    if any(not isinstance(step, NormalForm | Lowercase | Prepend) for step in recipe.normalize):
        splitters = tuple(
            replace(step, by_position=True) if isinstance(step, Metaspace) and not step.after_special else step
            for step in splitters
        )
    return replace(
        recipe,
        specials=replace(recipe.specials, searches_anew=_may_overlap(recipe.specials.tokens, rewritten)),
        normalize=tuple(map(_with_newer_unicode, recipe.normalize)),
        split=splitters,
        decode=_decoders(recipe, rewritten),
    )


def _may_be_rewritten(token: Special, recipe: Recipe) -> bool:
    keeps_ascii = all(isinstance(step, NormalForm) for step in recipe.normalize)
    return token.options.normalized and bool(recipe.normalize) and not (keeps_ascii and token.text.isascii())


def _may_overlap(tokens: Sequence[Special], rewritten: Sequence[Special]) -> bool:
    """Whether `MatchSpecials.searches_anew` can make a difference."""
    if any(token.options.single_word for token in tokens):
        return True
    if rewritten and sum(token.options.normalized for token in tokens) > 1:
        return True
    starts_with_space = any(token.text.decode(errors="replace")[:1].isspace() for token in tokens)
    return any(token.options.rstrip for token in tokens) and (starts_with_space or bool(rewritten))


def _decoders(recipe: Recipe, rewritten: Sequence[Special]) -> tuple[Decoder, ...]:
    pieces, *decoders, cleaning = recipe.decode
    assert isinstance(pieces, Pieces)
    by_id = any(token.control for token in rewritten)
    if recipe.find(ByteLevel):  # such a model decodes by itself
        decoders = [DecodeByteLevel()]
        text = b"".join(token.text for token in recipe.specials.tokens).decode(errors="replace")
        by_id = bool(rewritten) or any(from_letters(char.encode()) for char in set(text) if not char.isascii())
    return replace(pieces, by_id=by_id), *decoders, cleaning


def _with_newer_unicode(step: S) -> S:
    """The tables come from several libraries, so their ages differ."""
    if isinstance(step, NormalForm):
        return replace(step, unicode="17.0")
    if isinstance(step, Lowercase | BertNormalizer | Digits):
        return replace(step, unicode="18.0")
    if isinstance(step, BertPreTokenizer) or (isinstance(step, Punctuation) and step.keep in ("isolated", "removed")):
        return replace(step, unicode="16.0")
    return step
