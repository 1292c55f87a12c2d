"""Writes tests/fixtures: a small tokenizer of each kind, as its own library saves it and as a GGUF.

Run it from the repository's root: python scripts/make_fixtures.py
"""

import io
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from ggufvocab.container import write
from ggufvocab.formats.reading import read_source

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures"
SIZE = 600
TEXT = """\
Hello world! Hello there, and hello again. The quick brown fox jumps over the lazy dog.
A tokenizer turns text into numbers, and a model reads those numbers one after another.
The same words can give different tokens when the file leaves out a rule that the model was trained with.
She walks to the station every morning, buys a newspaper, and waits for the first train to the city.
He doesn't think it's going to rain, but they've packed their coats and we'll bring an umbrella anyway.
The river runs past the old mill, under the stone bridge, and through the fields towards the sea.
You are a helpful assistant. The user asks a question and the system gives a short, clear answer.
What is the capital of France? Paris is the capital of France, and London is the capital of England.
In 1987 the library held 23,456 books; by 2024 it had 109,000 (about 4.6 times as many).
Children were playing in the garden while their parents talked quietly about the coming winter.
Nothing is lost: every key, every byte and every special token should survive the journey.
Reading, writing and counting are taught first; history, science and music follow later in the year.
The café on the corner serves crème brûlée, and its naïve owner never closes before midnight.
Über den Wolken ist es schön. El niño come mañana. Привет, мир! 你好，世界。
def count(words): return {word: len(word) for word in words if word != "" and x[0] <= y + 1}
Mail me@example.com or see docs/index_2.html #42 -- it costs $5 & 10% more * 3 > 2 | ~ ^ ` \\ =
JACK QUIZZED BRAVE WOMEN ON FIXING THEIR GLOSSY PUMP. Unbelievable, unhappy, rethinking, kindness.
"""
# From, to. A charsmap of a few rules is a few kilobytes, where the usual NFKC one is 240.
RULES = {
    "\t": " ",
    "\n": " ",
    "\r": " ",
    "\u00a0": " ",
    "\u2581": " ",
    "\u3000": " ",
    "\u200b": "",
    "ﬁ": "fi",
    "ﬂ": "fl",
    "①": "1",
    "…": "...",
    "e\u0301": "é",
    "u\u0308": "ü",
} | {chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~") + 1)}
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def corpus() -> list[str]:
    """The text, then its words in new orders and with new endings, so that the trainers find enough pieces."""
    chance = random.Random(0)
    words = TEXT.split()
    endings = ["s", "ed", "ing", "er", "ly", "ness", "able", "tion", *[""] * 24]
    shuffled = (" ".join(word + chance.choice(endings) for word in chance.sample(words, 12)) for _ in range(400))
    return [*TEXT.splitlines() * 8, *["Hello world"] * 60, *shuffled]


def syllables() -> list[str]:
    """Made-up words. Unigram keeps only pieces that earn their place, and the text alone has too few."""
    chance = random.Random(0)
    stems = [first + vowel + last for first in "bdfgklmnprstv" for vowel in "aeiou" for last in ("n", "st", "ck", "m")]
    return [" ".join("".join(chance.sample(stems, 2)) for _ in range(12)) for _ in range(200)]


def make_sentencepiece(name: str, lines: list[str], **options: Any) -> Path:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=SIZE,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    proto = ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")  # a temporary path
    path = FIXTURES / f"{name}.model"
    path.write_bytes(proto.SerializeToString())
    return path


def make_unigram() -> Path:
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder) / "rules.tsv"
        lines = ("\t".join(" ".join(f"{ord(char):X}" for char in side) for side in rule) for rule in RULES.items())
        rules.write_text("\n".join(lines) + "\n")
        return make_sentencepiece(
            "unigram",
            corpus() + syllables(),
            normalization_rule_tsv=str(rules),
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
        )


def make_spm() -> Path:
    return make_sentencepiece(
        "spm",
        corpus(),
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )


def save(name: str, tokenizer: Tokenizer, **config: Any) -> Path:
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
    return folder


def make_bpe() -> Path:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE - 3, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    roles = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    return save("bpe", tokenizer, tokenizer_class="TokenizersBackend", chat_template=CHATML, **roles)


def make_wordpiece() -> Path:
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    normalizer, splitter = normalizers.BertNormalizer(lowercase=True), pre_tokenizers.BertPreTokenizer()
    # The WordPiece trainer breaks ties in an order that changes from run to run, so the pieces are counted here.
    counts: dict[str, int] = {}
    for line in corpus():
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(line)):
            endings = [f"##{word[-length:]}" for length in (2, 3, 4) if length < len(word)]
            for piece in (word, *endings):
                counts[piece] = counts.get(piece, 0) + 1
    alphabet = sorted({char for piece in counts for char in piece})
    pieces = [*roles.values(), *alphabet, *(f"##{char}" for char in alphabet if char.isalnum())]
    pieces += sorted(counts.keys() - pieces, key=lambda piece: (-counts[piece], piece))
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces[:SIZE])}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, splitter, decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(list(roles.values()))
    return save("wordpiece", tokenizer, tokenizer_class="BertTokenizer", do_lower_case=True, **roles)


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    for make in (make_unigram, make_spm, make_bpe, make_wordpiece):
        source = make()
        write(read_source(source).replace(facts=None), source.with_suffix(".gguf"), force=True)


if __name__ == "__main__":
    main()
