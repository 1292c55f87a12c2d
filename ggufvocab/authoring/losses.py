"""What each format cannot hold of a vocabulary, a sentence for each thing."""

from collections.abc import Iterable, Iterator

import numpy as np

from ggufvocab.dialects import recipe_for
from ggufvocab.escape import printable, quoted
from ggufvocab.phrases import first_few
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

_SENTENCEPIECE_ONLY = {
    "whitespace_as_suffix": "The space mark at the end of a word (treat_whitespace_as_suffix), so the ids will differ.",
    "escape_whitespaces": "Spaces left as they are (escape_whitespaces=false), so the ids will differ.",
    "unk_surface": "The text that the unknown token decodes to (unk_surface).",
    "denormalizer": "The rules applied after decoding (the denormalizer).",
}


def in_gguf(vocab: Vocab) -> Iterator[str]:
    yield from vocab.extras.get("unsupported", ())
    yield from _sentencepiece_only(vocab)
    yield from _token_options(vocab)
    if (written := vocab.extras.get("overruled_pre", vocab.pre)) != vocab.pre:
        yield f"The pre-tokenizer in tokenizer.json, which AutoTokenizer ignores as well. --pre {written} keeps it."
    if vocab.model == "llama" and vocab.charsmap:
        yield "The charsmap: it is stored, but llama.cpp applies none in SPM."
    if vocab.model == "llama" and vocab.get("remove_extra_whitespaces"):
        yield "Collapsing runs of spaces: the flag is stored, but llama.cpp ignores it in SPM."
    if vocab.model in ("llama", "gpt2") and vocab.get("nfc"):
        yield "NFC normalization: the flag is stored, but llama.cpp applies it only in Unigram."
    has_bytes = vocab.types is not None and bool(np.any(vocab.types == TokenType.BYTE))
    if vocab.model == "t5" and has_bytes:
        yield "Byte fallback: the byte tokens are stored, but llama.cpp never uses them in Unigram."
    if vocab.model == "llama" and not has_bytes:
        yield "Falling back to the unknown token: with no byte tokens, llama.cpp aborts on a character that SPM lacks."
    if vocab.model == "t5" and vocab.get("remove_extra_whitespaces") and not vocab.get("add_space_prefix"):
        yield "Adding no space before a text: llama.cpp adds one in Unigram whenever it collapses spaces."


def in_sentencepiece(vocab: Vocab) -> Iterator[str]:
    yield from vocab.extras.get("unsupported", ())
    yield from _token_options(vocab)
    recipe = recipe_for(vocab, "hf")
    if added := [role.upper() for role in (*recipe.prefix, *recipe.suffix)]:
        yield f"Adding {' and '.join(added)} to each text: SentencePiece leaves that to its caller."
    if vocab.get("nfc"):
        yield "NFC normalization."
    if vocab.get("prepend_scheme") == "first" and vocab.model == "llama":
        yield "The prepend scheme: SentencePiece puts a space even before a text that starts with one."
    yield from _roles(role for role in vocab.special_ids if role not in ("bos", "eos", "pad", "unk"))
    yield from _chat_templates(vocab)


def in_huggingface(vocab: Vocab, kept: int) -> Iterator[str]:
    """`kept` is the number of tokens written."""
    yield from _sentencepiece_only(vocab)
    if kept < len(vocab):
        yield f"The {len(vocab) - kept:,} padding tokens from id {kept}: Hugging Face keeps that size in config.json."
    own = {special.id: special.options for special in recipe_for(vocab, "hf").specials}
    guessed = [
        special.id
        for special in recipe_for(vocab).specials
        if special.id in own
        and (special.options.lstrip > own[special.id].lstrip or special.options.rstrip > own[special.id].rstrip)
    ]
    if guessed:
        yield f"The spaces that llama.cpp strips beside {_some(vocab, guessed)}, going by the model's name."
    yield from _roles(role for role, token in vocab.special_ids.items() if token not in own)


def in_lone_json(vocab: Vocab) -> Iterator[str]:
    """What belongs in tokenizer_config.json."""
    yield from _roles(vocab.special_ids)
    yield from _chat_templates(vocab)


def _sentencepiece_only(vocab: Vocab) -> Iterator[str]:
    return (sentence for name, sentence in _SENTENCEPIECE_ONLY.items() if name in vocab.extras)


def _token_options(vocab: Vocab) -> Iterator[str]:
    specials = recipe_for(vocab, "hf").specials
    options = {special.id: special.options for special in specials} | dict(vocab.token_options)
    names = ["lstrip", "rstrip", "single_word"]
    if vocab.charsmap or vocab.get("lowercase") or vocab.get("strip_accents"):
        names.append("normalized")
    for name in names:
        if ids := sorted(token for token, chosen in options.items() if getattr(chosen, name)):
            yield f"The {name} option of {_some(vocab, ids)}."


def _roles(roles: Iterable[str]) -> Iterator[str]:
    if names := ", ".join(map(printable, roles)):
        yield f"Which tokens have these roles: {names}."


def _chat_templates(vocab: Vocab) -> Iterator[str]:
    if vocab.chat_templates:
        yield "The chat template."


def _some(vocab: Vocab, ids: list[int]) -> str:
    return first_few(ids, lambda token: quoted(vocab.tokens[token]))
