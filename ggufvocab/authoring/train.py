"""Trains a tokenizer with the sentencepiece or tokenizers library, and writes it in any format that `convert` does."""

import io
import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ggufvocab.authoring.convert import Conversion, convert
from ggufvocab.authoring.export import Export
from ggufvocab.authoring.outputs import destination, format_of, require_free, write_files
from ggufvocab.base.limits import MAX_ARRAY_ITEMS, MAX_TOKEN_BYTES
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import CONTINUATION, MARK
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.formats.files import TextFile, read_lines
from ggufvocab.formats.hf.auto import require_tokenizers
from ggufvocab.formats.hf.config import Config
from ggufvocab.formats.hf.rows import Json
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json
from ggufvocab.formats.hf.writer import dumps, post_processor
from ggufvocab.formats.sentencepiece import from_model_bytes
from ggufvocab.locations import Source
from ggufvocab.locations.atomic import together
from ggufvocab.locations.guard import guarding_inputs, note_inputs, output_path
from ggufvocab.recipe.specials import SECOND_TEXT, TEXT, Item, Template
from ggufvocab.tokens import TokenOptions
from ggufvocab.vocab import Vocab

Show = Callable[[int, int | None, str], object]  # the bytes read, the bytes in all if known, and what is being done


class Corpus:
    """Text files whose lines each call yields afresh. The lines of a pipe are kept, since it can be read once."""

    def __init__(self, files: TextFile | Iterable[TextFile], encoding: str | None, show: Show | None) -> None:
        listed = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
        if not all(isinstance(file, str | os.PathLike) for file in listed):
            raise InputError("A corpus is made of files.\nGive the path of a text file, or a list of paths.")
        self._paths, self._encoding = [os.fspath(file) for file in listed], encoding
        self._show: Show = show or (lambda *_: None)
        self._piped: dict[str, list[str]] = {}
        note_inputs(*self._paths)  # now, so that an output among them is refused before the training

    def __call__(self) -> Iterator[str]:
        for path in self._paths:
            # This also finds a file that is missing before the others are read.
            if (path == "-" or not os.path.isfile(path)) and path not in self._piped:  # noqa: PTH113
                self._piped[path] = list(self._read(path))
        for path in self._paths:
            yield from self._piped[path] if path in self._piped else self._read(path)
        self._show(0, None, "Training")  # neither library reports how far it is

    def _read(self, path: str) -> Iterator[str]:
        stage = f"Reading corpus {self._paths.index(path) + 1} of {len(self._paths)}"
        lines = read_lines(path, encoding=self._encoding, progress=lambda done, total: self._show(done, total, stage))
        return (line.decode() for line in lines)


# Gives the corpus afresh on each call, a line at a time.
ReadLines = Callable[[], Iterable[str]]

# SentencePiece skips, without a word, any line above its limit of 4,192 bytes. A character is at most four.
_SHORT_ENOUGH = re.compile(r".{1,1000}(?: |\Z)|.{1000}", re.DOTALL)


class Plan(NamedTuple):
    """What to train: the options of `train`, with the special tokens in the order of their ids."""

    kind: str
    size: int
    specials: Sequence[str]
    whole_words: Sequence[str]
    lowercase: bool
    split_chars: Sequence[str]
    suffix: str


def train_sentencepiece(lines: ReadLines, plan: Plan) -> bytes:
    """Trains Unigram or SPM, and returns the .model file."""
    import sentencepiece

    named = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}
    ids = {f"{role}_id": plan.specials.index(text) if text in plan.specials else -1 for role, text in named.items()}
    # The trainer holds the corpus in memory anyway, and would swallow an error raised while it reads.
    sentences = [part.removesuffix(" ") for line in lines() for part in _SHORT_ENOUGH.findall(line)]
    options: dict[str, Any] = {"normalization_rule_name": "nmt_nfkc_cf" if plan.lowercase else "nmt_nfkc"}
    if plan.kind == "spm":
        # llama.cpp's SPM has no charsmap, keeps every space, and aborts without byte tokens.
        options = {
            "model_type": "bpe",
            "byte_fallback": True,
            "normalization_rule_name": "identity",
            "remove_extra_whitespaces": False,
        } | (options if plan.lowercase else {})
    options.update(ids)
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            vocab_size=plan.size,
            hard_vocab_limit=False,
            control_symbols=[text for text in plan.specials if text not in named.values()],
            user_defined_symbols=list(dict.fromkeys([*plan.whole_words, *plan.split_chars])),
            # By default rare characters are left out, and in Unigram they would become unknown.
            character_coverage=_coverage(sentences, plan),
            num_threads=min(os.cpu_count() or 1, 16),
            minloglevel=3,
            **options,
        )
    except (RuntimeError, ValueError, OSError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise too_small(plan.size, int(needed[1])) from None
        cause = str(error).rpartition("] ")[2] or str(error)
        raise InputError(f"SentencePiece could not train: {quoted(cause, limit=200)}.\nCheck the corpus.") from None
    return model.getvalue()


def train_tokenizers(lines: ReadLines, plan: Plan, *, whole_words_only: bool) -> Json:
    """Trains BPE or WordPiece, and returns the tokenizer.json.

    `whole_words_only` keeps a never-split word from matching inside a longer one, which GGUF cannot store.
    """
    require_tokenizers(f"Training {plan.kind}")
    import tokenizers

    tokenizer, trainer, alphabet = (_byte_level if plan.kind == "bpe" else _word_piece)(lines, plan)
    if plan.split_chars:
        splitters = tokenizers.pre_tokenizers
        pattern = tokenizers.Regex("|".join(map(re.escape, plan.split_chars)))
        tokenizer.pre_tokenizer = splitters.Sequence([splitters.Split(pattern, "isolated"), tokenizer.pre_tokenizer])
    words = plan.whole_words
    if (needed := len({*plan.specials, *alphabet, *words})) > plan.size:
        raise too_small(plan.size, needed)
    tokenizer.train_from_iterator((line + "\n" for line in lines()), trainer)

    document: Json = json.loads(tokenizer.to_str())
    document["added_tokens"] = []
    # WordPiece takes the longest piece, so a word that BERT's rules leave alone need only be one.
    plain = [word for word in words if plan.kind == "wordpiece" and _pieces(tokenizer, word) == [word]]
    _make_room(document["model"], plan, plain)
    words = sorted(set(words).difference(plain))
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens(list(plan.specials))
    tokenizer.add_tokens(
        [tokenizers.AddedToken(word, normalized=False, single_word=whole_words_only) for word in words]
    )
    return dict(json.loads(tokenizer.to_str()))


def too_small(size: int, needed: int) -> InputError:
    return InputError(
        f"{size:,} tokens are too few: the alphabet and the reserved tokens alone take {needed:,}.\n"
        f"Give --vocab-size {needed} or more."
    )


def _coverage(sentences: Sequence[str], plan: Plan) -> float:
    """Returns the share of characters to cover: all, if they take at most half of the vocabulary."""
    alphabet: set[str] = set()
    for sentence in sentences:
        alphabet.update(sentence)
    return 1.0 if 2 * len(alphabet) <= plan.size else 0.9995


def _byte_level(lines: ReadLines, plan: Plan) -> tuple[Any, Any, list[str]]:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    suffix: dict[str, Any] = {"end_of_word_suffix": plan.suffix} if plan.suffix else {}
    tokenizer = Tokenizer(models.BPE(**suffix))
    if plan.lowercase:
        tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    # Spaces are bytes like any other here, so the suffix stands for nothing.
    steps: list[Any] = [decoders.Replace(plan.suffix, ""), decoders.ByteLevel()] if plan.suffix else []
    tokenizer.decoder = decoders.Sequence(steps) if steps else decoders.ByteLevel()
    bytes_ = sorted(pre_tokenizers.ByteLevel.alphabet())
    # The trainer makes only the word endings that it sees, and a byte with none would vanish from the end of a word.
    alphabet = bytes_ + [byte + plan.suffix for byte in bytes_ if plan.suffix]
    return tokenizer, trainers.BpeTrainer(**_settings(plan, bytes_, alphabet), **suffix), alphabet


def _word_piece(lines: ReadLines, plan: Plan) -> tuple[Any, Any, list[str]]:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=plan.lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    seen: Counter[str] = Counter()
    for line in lines():
        seen.update(line)
    counts: Counter[str] = Counter()
    for char, count in seen.items():
        for normalized in "".join(_pieces(tokenizer, char)):
            counts[normalized] += count
    del counts[MARK]  # GGUF's mark for the start of a word
    # Most characters take two tokens, and a third of the vocabulary is left for merges.
    room = max(plan.size - len(plan.specials) - len(plan.whole_words), 3) // 3
    chars = sorted(sorted(counts, key=lambda char: (-counts[char], char))[:room])
    alphabet = chars + [CONTINUATION.decode() + char for char in chars if len(_pieces(tokenizer, "a" + char)) == 1]
    return tokenizer, trainers.WordPieceTrainer(**_settings(plan, chars, alphabet)), alphabet


def _settings(plan: Plan, chars: list[str], alphabet: list[str]) -> dict[str, Any]:
    return {
        "vocab_size": plan.size,
        # The trainer numbers the rest of the alphabet in an order that changes from run to run, and breaks ties by it.
        "special_tokens": list(dict.fromkeys([*plan.specials, *alphabet])),
        "initial_alphabet": chars,
        "limit_alphabet": len(chars),
        "show_progress": False,
    }


def _pieces(tokenizer: Any, text: str) -> list[str]:
    return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))]


def _make_room(model: Json, plan: Plan, plain: Sequence[str]) -> None:
    """Drops the last pieces learnt until the never-split words fit, and makes pieces of the `plain` ones."""
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    words = set(plan.whole_words)
    missing = len(words.difference(pieces))
    while len(pieces) + missing > plan.size:
        missing += pieces.pop() in words
    pieces = list(dict.fromkeys([*pieces, *plain]))
    model["vocab"] = ids = {piece: token for token, piece in enumerate(pieces)}
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if {*pair, "".join(pair)} <= ids.keys()]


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
