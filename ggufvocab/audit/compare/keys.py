"""A file's single-valued keys against its reference's. An absent key differs only where its default does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ggufvocab.audit.compare.arrays import shared_start
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.stops import early_stops
from ggufvocab.dialects import load
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.escape import quoted
from ggufvocab.fields import KEYS, PREFIX, role_key, role_of
from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.formats.templates import with_templates
from ggufvocab.recipe.compare import differences
from ggufvocab.showing import quoted_token
from ggufvocab.vocab import Vocab

# A reference that lacks one of these has no opinion; one that lacks a normalizer's flag has that flag off.
_POLICIES = ("add_bos", "add_eos", "add_sep")
_NORMALIZER = ("add_space_prefix", "remove_extra_whitespaces", "nfc", "lowercase", "strip_accents", "prepend_scheme")


def compare_keys(vocab: Vocab, reference: Vocab, file: Vocab) -> Iterator[DataDifference]:
    """`vocab` is `file` with the reference's tokens. Each step sees it as the earlier ones repaired it."""
    roles = partial(_roles, file=file)
    steps = _model, _widths, _pre, _charsmap, _flags, _clean_spaces, roles, _name, _templates, _stops, _embedded
    for step in steps:
        for difference in list(step(vocab, reference)):
            vocab = difference.apply(vocab)
            yield difference


def shown(value: object) -> str:
    if value is None:
        return "absent"
    return quoted(value) if isinstance(value, str | bytes) else str(value).lower()


def _setting(name: str, vocab: Vocab, reference: Vocab, *, conventional: bool = False) -> DataDifference:
    key, value = KEYS[name].name.removeprefix(PREFIX), reference.get(name)
    apply = partial(Vocab.replace, **{name: value})
    if dispute := _dispute(name, vocab.get(name), reference):
        return DataDifference(name, dispute, apply, conventional=True, blame="reference")
    meant = reference.facts.overruled_pre if name == "pre" else None
    cause = f"The file's {key} is {shown(vocab.get(name))}; the reference's is {shown(meant or value)}."
    return DataDifference(name, cause, apply, conventional=conventional)


def _dispute(name: str, value: object, reference: Vocab) -> str | None:
    """Why `value` is no fault, if it is the source's other reading of the setting. A flag has no third."""
    for setting, other, cause in reference.facts.disputed:
        if setting == name and (isinstance(other, bool) or (value is not None and value == other)):
            return cause
    return None


def _model(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    # This is BPE as well, with a way of splitting text that the reference's data does not name.
    variant = (vocab.model, reference.model) == ("hybriddna", "gpt2")
    runs_merges = reference.model == "llama" and vocab.model in ("gemma4", "gpt2") and _merges_raw_text(vocab)
    if vocab.model != reference.model and not variant and not runs_merges:
        yield _setting("model", vocab, reference)


def _merges_raw_text(vocab: Vocab) -> bool:
    return vocab.merges is not None and load(vocab).escape_spaces


def _widths(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    """Values that llama.cpp refuses for their type alone."""
    names = {key.name: name for name, key in KEYS.items()}
    for refusal in load(vocab).refusals:
        if refusal.kind == "wrong-type" and (key := refusal.key) and key in vocab.fields:
            cause = f"The file stores {key} as {vocab.fields[key].type_name}, which llama.cpp refuses."
            if key in names and vocab.get(names[key]) is not None:
                yield DataDifference("key-type", cause, partial(_rewritten, name=names[key]))
            else:
                right = reference.fields.get(key)
                role = role_of(key)
                if role and 0 <= vocab.special_ids.get(role, -1) < len(vocab):
                    right = role_key(role).field(vocab.special_ids[role])
                yield DataDifference("key-type", cause, partial(Vocab.replace_fields, changes={key: right}))


def _rewritten(vocab: Vocab, *, name: str) -> Vocab:
    return vocab.replace(**{name: vocab.get(name)})


def _pre(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    if vocab.model != "gpt2" or reference.model != "gpt2" or vocab.pre == reference.pre:
        return
    ours, theirs = (PRETOKENIZERS.get(one.pre or "") for one in (vocab, reference))
    if theirs is None or reference.pre == "default":  # no name splits as the reference does
        return
    for name, other, _ in reference.facts.disputed:
        row = PRETOKENIZERS.get(str(other)) if name == "pre" else None
        if ours and row and ours.published == row.published != theirs.published:
            yield _setting("pre", vocab.replace(pre=other), reference)
            return
    if ours is None or (ours.published, ours.ignore_merges) != (theirs.published, theirs.ignore_merges):
        # Skipping the merges for a word that is a token changes nothing in most vocabularies.
        yield _setting("pre", vocab, reference, conventional=ours is not None and ours.published == theirs.published)


def _charsmap(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    ours, theirs = vocab.charsmap or None, reference.charsmap or None
    if ours == theirs:
        return
    if ours is None:
        cause = "The file has no charsmap, so text is not normalized as in the reference."
    elif theirs is None:
        cause = "The file has a charsmap, and the reference has none."
    else:
        at = shared_start(ours, theirs)
        cause = (
            f"The file's charsmap ({len(ours):,} bytes) departs from the reference's ({len(theirs):,}) at byte {at:,}."
        )
    yield DataDifference("charsmap", cause, partial(Vocab.replace, charsmap=theirs))


def _flags(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    own = reference.facts.dialect or "sentencepiece"
    for name in (*_POLICIES, *_NORMALIZER):
        ours, theirs = vocab.get(name), reference.get(name)
        if ours == theirs or (theirs is None and name in _POLICIES):
            continue
        difference = _setting(name, vocab, reference)
        repaired = difference.apply(vocab)
        if (ours is not None and theirs is not None) or _acts_otherwise(vocab, repaired, "llama.cpp"):
            yield difference
        elif ours is not None or name not in ("nfc", "prepend_scheme"):
            if _acts_otherwise(vocab, repaired, own):
                yield difference
        # The converter writes these two only for the models in which llama.cpp reads them.
        elif len(load(repaired).refusals) <= len(load(vocab).refusals) and _acts_otherwise(vocab, repaired, own):
            cause = (
                f"{difference.cause} llama.cpp does not read that key for this model, but the {own} dialect does. "
                "`ggufvocab fix --from` sets it."
            )
            yield replace(difference, cause=cause, blame="runtime")


def _acts_otherwise(vocab: Vocab, other: Vocab, dialect: str) -> bool:
    return bool(differences(load(vocab, dialect).recipe, load(other, dialect).recipe))


def _clean_spaces(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    ours, theirs = vocab.get("clean_spaces"), reference.get("clean_spaces")
    # Where the file is silent, the cleaning that llama.cpp does unasked is the runtime's doing.
    if theirs is not None and bool(ours) != theirs:
        yield _setting("clean_spaces", vocab, reference, conventional=ours is None)


def _roles(vocab: Vocab, reference: Vocab, *, file: Vocab) -> Iterator[DataDifference]:
    loaded = load(vocab)
    needed = {"eos", *loaded.prefix, *loaded.suffix, *(() if loaded.algorithm == "bpe" else ("unk",))}
    for role, theirs in reference.special_ids.items():
        if any(f"{role}_token" in template for template in vocab.chat_templates.values()):
            needed.add(role)
        stored, used = vocab.special_ids.get(role), loaded.special_ids.get(role)
        if stored is None and theirs in beyond_model(file, reference):
            continue
        if stored == theirs or (stored is None and (used == theirs or (used is None and role not in needed))):
            continue
        right = token_label(reference, theirs)
        if stored is not None:
            cause = f"The file's {role} id is {token_label(file, stored)}, not {right}."
        elif used is not None:
            cause = f"The file names no {role} id, so llama.cpp takes {token_label(file, used)}, not {right}."
        else:
            cause = f"The file names no {role} id; the reference's is {right}."
        apply = partial(Vocab.replace, special_ids={role: theirs})
        yield DataDifference("special-id", cause, apply, (theirs,), conventional=stored is None and role not in needed)


def beyond_model(file: Vocab, reference: Vocab) -> range:
    """The ids of the source's tokens for which the model has no row, and which the file therefore lacks."""
    size = reference.facts.model_size or len(reference)
    return range(max(size, len(file), file.embedding_rows or 0), len(reference))


def token_label(vocab: Vocab, token: int | None) -> str:
    if token is None:
        return "absent"
    return f"{token} ({quoted_token(vocab, token) if 0 <= token < len(vocab) else 'out of range'})"


def _name(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    """llama.cpp decides by general.name which tokens take the spaces beside them."""
    name = reference.get("name")
    if vocab.get("name") == name:
        return
    wanted = {(token, *options[:2]) for token, options in reference.token_options.items() if any(options[:2])}

    def distance(loaded: Loaded) -> tuple[bool, int]:
        strips = {(special.id, *special.options[:2]) for special in loaded.specials if any(special.options[:2])}
        return any(refusal.kind == "name-needs-tokens" for refusal in loaded.refusals), len(strips ^ wanted)

    before, after = distance(load(vocab)), distance(load(vocab.replace(name=name)))
    # A SentencePiece model does not say how added tokens strip.
    if after[0] < before[0] or (after < before and reference.facts.dialect == "hf"):
        effect = "refuse the file" if before[0] else "treat the spaces beside special tokens unlike the reference"
        cause = f"The file's general.name, {shown(vocab.get('name'))}, makes llama.cpp {effect}."
        yield DataDifference("name", cause, partial(Vocab.replace, name=name))


def _templates(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    for name, theirs in reference.chat_templates.items():
        ours = vocab.chat_templates.get(name)
        if ours is not None and ours.removesuffix("\n") == theirs.removesuffix("\n"):  # Jinja drops that newline
            continue
        what = "chat template" if name == "default" else f"chat template {quoted(name)}"
        if name == "default" and _dispute("chat_template", ours, reference):
            continue
        if ours is None:
            cause = f"The file lacks the reference's {what}."
        else:
            at = shared_start(ours, theirs)
            here, there = (quoted(text[at:], limit=24) for text in (ours, theirs))
            cause = f"The file's {what} has {here} at character {at:,}, not {there}."
        yield DataDifference("chat-template", cause, partial(with_templates, templates={name: theirs}))


def _stops(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    for role in early_stops(vocab, reference):
        token = vocab.special_ids[role]
        cause = (
            f"The file's {role} id is {token_label(vocab, token)}, so llama.cpp stops there, in the middle of an "
            "answer, and the source does not."
        )
        yield DataDifference("special-id", cause, partial(Vocab.replace, special_ids={role: None}), (token,))


def _embedded(vocab: Vocab, reference: Vocab) -> Iterator[DataDifference]:
    ours, theirs = vocab.get("huggingface_json"), reference.facts.huggingface_json
    if ours is not None and theirs is not None and ours != theirs:
        # Its text differs from one writer to the next, so only its effect can be compared.
        damaged = any(refusal.kind == "bad-huggingface-json" for refusal in load(vocab, "hf").refusals)
        cause = f"The file's tokenizer.huggingface.json is {'damaged' if damaged else 'not that of the reference'}."
        apply = partial(Vocab.replace, huggingface_json=theirs)
        yield DataDifference("huggingface-json", cause, apply, conventional=not damaged)
