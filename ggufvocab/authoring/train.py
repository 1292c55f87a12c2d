"""Trains a tokenizer, and writes it as a GGUF, a tokenizer.json, a folder or a SentencePiece model."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from ggufvocab.authoring.convert import Conversion, convert
from ggufvocab.authoring.export import Export
from ggufvocab.authoring.outputs import destination, format_of, require_free, write_files
from ggufvocab.authoring.trainers import Corpus, Plan, Show, too_small, train_sentencepiece, train_tokenizers
from ggufvocab.base.limits import MAX_ARRAY_ITEMS, MAX_TOKEN_BYTES
from ggufvocab.base.messages import quoted
from ggufvocab.container import Source
from ggufvocab.container.atomic import together
from ggufvocab.container.guard import guarding_inputs, output_path
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.formats.hf.config import Config
from ggufvocab.formats.hf.rows import Json
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json
from ggufvocab.formats.hf.writer import dumps, post_processor
from ggufvocab.formats.sentencepiece import from_model_bytes
from ggufvocab.formats.text import read_lines
from ggufvocab.recipe.post import SECOND_TEXT, TEXT, Item, Template
from ggufvocab.tokens import TokenOptions
from ggufvocab.vocab import Vocab

# Each kind's own special tokens, in the order of their ids, and its template.
KINDS = {
    "unigram": (("<pad>", "</s>", "<unk>"), "$A </s>"),
    "spm": (("<unk>", "<s>", "</s>"), "<s> $A"),
    "bpe": (("<|endoftext|>",), "$A"),
    "wordpiece": (("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"), "[CLS] $A [SEP]"),
}
_ON_SENTENCEPIECE = ("unigram", "spm")
_TEXTS = {"$A": TEXT, "$B": SECOND_TEXT}
Items = Sequence[tuple[str, int]]  # "$A", "$B" or a token's text, with its type id


@guarding_inputs()
def train(
    corpus: Source | Iterable[Source],
    output: Source,
    *,
    kind: str,
    vocab_size: int,
    special: Iterable[str] = (),
    lowercase: bool = False,
    never_split: Source | Iterable[str] = (),
    template: str | None = None,
    pair_template: str | None = None,
    split_chars: str = "",
    end_of_word_suffix: str = "",
    save_reference: Source | None = None,
    encoding: str | None = None,
    force: bool = False,
    progress: Show | None = None,
) -> Conversion:
    """Trains a tokenizer on text files, as `ggufvocab train` does. `never_split` is a file of words, or the words.

    >>> from pathlib import Path
    >>> _ = Path("corpus.txt").write_text("the quick brown fox jumps over the lazy dog")
    >>> report = ggufvocab.train("corpus.txt", "trained.gguf", kind="bpe", vocab_size=270)
    >>> report.output, report.size
    ('trained.gguf', 270)
    """
    if kind not in KINDS:
        raise InputError(f"{quoted(str(kind))} is not a kind of tokenizer.\nUse one of: {', '.join(KINDS)}.")
    lines, output = Corpus(corpus, encoding, progress), destination(output)
    reference = None if save_reference is None else output_path(save_reference)
    if isinstance(never_split, str | os.PathLike):
        never_split = filter(None, [line.decode().strip() for line in read_lines(never_split, encoding=encoding)])
    own, usual = KINDS[kind]
    single = _parse(usual if template is None else template, "$A")
    pair = _usual_pair(single, kind) if pair_template is None else _parse(pair_template, "$A", "$B")
    named = [text for text, _ in (*single, *pair) if text not in _TEXTS]
    specials = list(dict.fromkeys([*own, *named, *([special] if isinstance(special, str) else special)]))
    words = [word for word in dict.fromkeys(never_split) if word not in specials]
    plan = Plan(kind, vocab_size, specials, words, lowercase, list(dict.fromkeys(split_chars)), end_of_word_suffix)
    _require_trainable(plan)
    _require_format(plan, single, output, reference)
    for path in filter(None, (output, reference)):
        require_free(path, force=force)
    if not any(line.strip() for line in lines()):
        raise InputError("The corpus holds no text.\nGive files of plain text.")

    target = format_of(output)
    model = train_sentencepiece(lines, plan) if kind in _ON_SENTENCEPIECE else None
    pieces = None if model is None else from_model_bytes(model, "the trained tokenizer")
    document = (
        _as_document(pieces, words) if pieces else train_tokenizers(lines, plan, whole_words_only=target != "gguf")
    )
    ids = {entry["content"]: entry["id"] for entry in document["added_tokens"]}
    shapes = [tuple(Item((ids | _TEXTS)[name], type_id) for name, type_id in shape) for shape in (single, pair)]
    texts = {token: name for name, token in ids.items()}
    document["post_processor"] = post_processor(Template(shapes[0], shapes[1]), texts)
    text = dumps(document).encode() + b"\n"
    vocab = from_tokenizer_json(text.decode(), source="the trained tokenizer", config=Config(pieces=pieces))
    if len(vocab) < vocab_size:
        warnings.warn(f"The corpus is too small for more than {len(vocab):,} tokens.", GGUFVocabWarning, stacklevel=2)
    with together():
        if target == "json":
            write_files({output: text}, force=force)
            result = Conversion(str(output), target, len(vocab), ())
        else:
            result = convert(vocab, output, force=force)
        if reference:
            write_files({reference: model or text}, force=force)
    return result


def _parse(template: str, *texts: str) -> Items:
    """Parses the tokenizers library's notation: words, each with an optional type id, as in `$B:1`."""
    items = []
    for word in template.split():
        typed = re.fullmatch(r"(.+):([0-9]{1,4})", word)
        items.append((typed[1], int(typed[2])) if typed else (word, 0))
    if [text for text, _ in items if text.startswith("$")] != list(texts):
        example = "<s> $A </s>" if len(texts) == 1 else "<s> $A </s> $B:1 </s>:1"
        raise InputError(
            f"The template {quoted(template)} must hold {' and then '.join(texts)}, once.\n"
            f"Put it in single quotes, or the shell takes the $: '{example}'."
        )
    return items


def _sides(single: Items) -> tuple[list[str], list[str]]:
    texts = [text for text, _ in single]
    return texts[: texts.index("$A")], texts[texts.index("$A") + 1 :]


def _usual_pair(single: Items, kind: str) -> Items:
    """Returns the pair template of BERT, RoBERTa, T5, or Llama and GPT-2, whichever `single` is like."""
    before, after = _sides(single)
    if kind == "wordpiece":
        return [*single, *((text, 1) for text in ("$B", *after))]
    if after:
        return [*single, *((text, 0) for text in (*(after if before else ()), "$B", *after))]
    return [*single, *((text, 1) for text in (*before, "$B"))]


def _require_trainable(plan: Plan) -> None:
    for text in (*plan.specials, *plan.whole_words, *plan.split_chars, *filter(None, [plan.suffix])):
        if not text or re.search(r"[\s\0▁\ud800-\udfff]", text) or len(text.encode()) > MAX_TOKEN_BYTES:
            raise InputError(f"{quoted(text)} cannot be a token.\nGive UTF-8 text with no space, U+2581 or NUL in it.")
    if plan.size > MAX_ARRAY_ITEMS:
        raise InputError(f"{plan.size:,} tokens are too many.\nGive at most {MAX_ARRAY_ITEMS:,}.")
    reserved = len(plan.specials) + len(plan.whole_words) + (256 if plan.kind == "spm" else 0)
    if plan.size <= reserved:
        raise too_small(plan.size, reserved + 100)
    if plan.suffix and plan.kind != "bpe":
        raise InputError(f"{plan.kind} marks the start of a word, so it takes no end-of-word suffix.\nUse --kind bpe.")


def _require_format(plan: Plan, single: Items, output: Path, reference: Path | None) -> None:
    target, native = format_of(output), "sentencepiece" if plan.kind in _ON_SENTENCEPIECE else "json"
    if target == "sentencepiece" and native != "sentencepiece":
        raise InputError(f"SentencePiece cannot run {plan.kind}.\nWrite a .gguf or a tokenizer.json.")
    if reference and (format_of(reference) != native or reference.resolve() == output.resolve()):
        ending = ".json" if native == "json" else ".model"
        raise InputError(f"The {plan.kind} trainer's own file is a {ending}.\nGive it a name of its own that ends so.")
    if target != "gguf":
        return
    sides = [len(side) for side in _sides(single)]
    obstacles = {
        "extra split characters: it names a pre-tokenizer from llama.cpp's fixed list": plan.split_chars,
        "an end-of-word suffix: it has no key for one, and llama.cpp adds none": plan.suffix,
        f"lower-casing in {plan.kind}: llama.cpp does that only in WordPiece and Unigram": (
            plan.lowercase and plan.kind in ("bpe", "spm")
        ),
        "this template: llama.cpp adds at most one token before a text and one after": max(sides) > 1,
        "this template: llama.cpp adds a token both before and after every WordPiece text": (
            plan.kind == "wordpiece" and sides != [1, 1]
        ),
    }
    for reason, applies in obstacles.items():
        if applies:
            raise InputError(f"A GGUF cannot hold {reason}.\nDrop the option, or write a tokenizer.json instead.")


def _as_document(pieces: Vocab, words: Sequence[str]) -> Json:
    # As added tokens the words are matched before the charsmap, which is how SentencePiece shields them from it.
    ids = [token for token in map(pieces.id_of, words) if token is not None]
    return dict(json.loads(Export(pieces.replace(token_options=dict.fromkeys(ids, TokenOptions()))).tokenizer_json()))
