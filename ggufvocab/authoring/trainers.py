"""Runs the trainers of the sentencepiece and tokenizers libraries on text files."""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import CONTINUATION, MARK
from ggufvocab.container.guard import note_inputs
from ggufvocab.errors import InputError
from ggufvocab.formats.hf.auto import require_tokenizers
from ggufvocab.formats.hf.rows import Json
from ggufvocab.formats.text import TextFile, read_lines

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
Lines = Callable[[], Iterable[str]]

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


def train_sentencepiece(lines: Lines, plan: Plan) -> bytes:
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


def train_tokenizers(lines: Lines, plan: Plan, *, whole_words_only: bool) -> Json:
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


def _byte_level(lines: Lines, plan: Plan) -> tuple[Any, Any, list[str]]:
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


def _word_piece(lines: Lines, plan: Plan) -> tuple[Any, Any, list[str]]:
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
