"""One fault at a time is planted in a file or its source, and the real libllama judges the verdict.

Where `verify` says safe, libllama gives the source's ids on real text that `verify` has not seen, and stops where the
source does. Where the planted data is unread and nothing real changes, `verify` says safe.
"""

import json
import random
import re
import shutil
from functools import cache

import pytest
import sentencepiece
from parity import EXHAUSTIVE
from support import FIXTURES, fixture, fresh_auto_tokenizer, llama_cpp_pinned, shared_data

import ggufvocab
from ggufvocab.audit.references.llama_cpp import LibLlama
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.errors import GGUFVocabError
from ggufvocab.fields import Field, ValueType

pytestmark = pytest.mark.filterwarnings("ignore::ggufvocab.errors.GGUFVocabWarning")
NAMES = ("bpe", "spm", "unigram", "wordpiece")
FLAGS = "add_bos add_eos add_sep add_space_prefix remove_extra_whitespaces clean_spaces nfc lowercase strip_accents"
ROLES = "bos eos eot eom unk sep pad mask fim_pre fim_suf fim_mid fim_pad fim_rep fim_sep"


@cache
def real_text(group):
    """Whole paragraphs, or whole functions."""
    text = (shared_data() / "corpus" / {"en": "english.txt", "code": "code.txt"}[group]).read_text(encoding="utf-8")
    parts = re.split(r"\n\s*\n" if group == "en" else r"\n\n+(?=def |class )", text)
    return random.Random(0).sample([part.strip() for part in parts if 40 < len(part) < 700], 100)


def _array_changed(vocab, rng):
    name = rng.choice([name for name in ("tokens", "types", "scores", "merges") if vocab.get(name) is not None])
    values = list(vocab.get(name))
    first, second = rng.sample(range(len(values)), 2)
    if name == "types":
        values[first] = rng.choice([1, 3, 4, 5])
    elif name == "tokens" and rng.random() < 0.5:
        values[first] += b"q"
    else:
        values[first], values[second] = values[second], values[first]
    return vocab.replace(**{name: values})


def _template_changed(vocab, rng):
    old, new = rng.choice([("<|im_end|>", "<|endoftext|>"), ("\n", " "), ("assistant", "model"), ("{% if", " {% if")])
    return vocab.replace(chat_template=(vocab.get("chat_template") or "{{ messages[0].content }}").replace(old, new))


FILE_FAULTS = [
    _array_changed,
    _array_changed,
    _template_changed,
    lambda vocab, rng: vocab.replace(**{rng.choice(FLAGS.split()): rng.choice([True, False, None])}),
    lambda vocab, rng: vocab.replace(**{rng.choice(FLAGS.split()): rng.choice([True, False])}),
    lambda vocab, rng: vocab.replace(special_ids={rng.choice(ROLES.split()): rng.choice([None, 0, 1, 2, 3, 13, 300])}),
    lambda vocab, rng: vocab.replace(special_ids={rng.choice(ROLES.split()): len(vocab) - rng.randint(1, 3)}),
    lambda vocab, rng: vocab.replace(pre=rng.choice([None, "default", "llama-bpe", "qwen2", "smollm", "jina-v2-de"])),
    lambda vocab, rng: vocab.replace(model=rng.choice(["llama", "t5", "gpt2", "bert"])),
    lambda vocab, rng: vocab.replace(**{rng.choice(["charsmap", "scores", "merges", "types", "chat_template"]): None}),
    lambda vocab, rng: vocab.replace(name=rng.choice(["Phi-3", "modern-bert"])),
    lambda vocab, rng: vocab.replace(prepend_scheme=rng.choice(["first", "never", "always"])),
]
UNREAD = [
    lambda vocab, rng: vocab.replace(special_ids={rng.choice(["pad", "mask", "cls"]): rng.choice(_controls(vocab))}),
    lambda vocab, rng: vocab.replace(name=f"Model {rng.random()}"),
    lambda vocab, rng: vocab.replace_fields({"general.author": Field(ValueType.STRING, "nobody")}),
    lambda vocab, rng: vocab.replace(scores=[-1000] * len(vocab)) if vocab.model in ("gpt2", "bert") else vocab,
    lambda vocab, rng: vocab.replace(pre="gpt-2") if vocab.model != "gpt2" else vocab,
    lambda vocab, rng: vocab.replace(chat_template=(text := vocab.get("chat_template")) and "{# checked #}" + text),
]
NORMALIZERS = [
    *({"type": name} for name in ("Lowercase", "NFC", "NFD", "NFKC", "Nmt")),
    {"type": "Strip", "strip_left": True, "strip_right": True},
    {"type": "Prepend", "prepend": " "},
    *({"type": "Replace", "pattern": {"String": old}, "content": new} for old, new in ("\n ", "e3", "\t ", "ǅD", ",;")),
]
SPLITTERS = [{"type": "Digits", "individual_digits": True}, {"type": "Punctuation"}, {"type": "WhitespaceSplit"}]


def _controls(vocab):
    return [token for token, kind in enumerate(vocab.types) if kind == ggufvocab.TokenType.CONTROL]


def _plant_in_source(folder, vocab, rng):
    document = json.loads((folder / "tokenizer.json").read_bytes())
    config = json.loads((folder / "tokenizer_config.json").read_bytes()) | {"tokenizer_class": "TokenizersBackend"}
    choice = rng.randrange(5)
    if choice <= 1:
        steps = [rng.choice(NORMALIZERS), *filter(None, [document["normalizer"]])]
        document["normalizer"] = {"type": "Sequence", "normalizers": steps}
    elif choice == 2:
        steps = [rng.choice(SPLITTERS), *filter(None, [document["pre_tokenizer"]])]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    elif choice == 3:
        rng.choice(document["added_tokens"])[rng.choice(["lstrip", "rstrip", "single_word"])] = True
    elif vocab.model != "bert":
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": rng.sample(_controls(vocab), 2)}))
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _source(name, tmp_path, *, as_folder):
    if (FIXTURES / name).is_dir():
        return shutil.copytree(FIXTURES / name, tmp_path / "source")
    if not as_folder:
        return FIXTURES / f"{name}.model"
    ggufvocab.convert(FIXTURES / f"{name}.gguf", tmp_path / "source")
    return tmp_path / "source"


def _behaviour(path):
    with LibLlama(llama_cpp_pinned(), path) as library:
        return [library.encode(text) for text in real_text("en") + real_text("code")], library.stop_ids()


def _assert_really_safe(path, sound, source, report):
    vocab = ggufvocab.read(path)
    auto = fresh_auto_tokenizer(source) if source.is_dir() else None
    encode = auto.encode if auto else sentencepiece.SentencePieceProcessor(str(source)).encode
    with LibLlama(llama_cpp_pinned(), path) as library:
        for group in (impact.group for impact in report.impact if impact.counts):
            if group == "chat":
                chats = [[{"role": "user", "content": text}] for text in real_text("en")[:40]]
                wanted = auto.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
                prompts = [prompt.text for prompt in map(ggufvocab.Tokenizer(vocab).chat, chats)]
                pairs = list(zip(map(library.encode, prompts), wanted, strict=True))
            else:  # a .model says nothing of BOS and EOS
                pairs = [(library.encode(text, add_special=bool(auto)), encode(text)) for text in real_text(group)]
            assert sum(ours != theirs for ours, theirs in pairs) <= 0.05 * len(pairs), group
        stops = set(library.stop_ids())
    if vocab.model != "bert":
        generation = source / "generation_config.json"
        listed = json.loads(generation.read_bytes())["eos_token_id"] if generation.exists() else []
        idle = {token for found in report.differences if found.kind == "idle-stop" for token in found.ids}
        eos = auto.eos_token_id if auto else sentencepiece.SentencePieceProcessor(str(source)).eos_id()
        assert stops >= {eos, *([listed] if isinstance(listed, int) else listed)} - idle - {None}
        assert all(sound.types[token] != ggufvocab.TokenType.NORMAL for token in stops)


@pytest.mark.parametrize("seed", range(1000 if EXHAUSTIVE else 24))
def test_safe_means_safe_and_unread_data_is_no_fault(seed, tmp_path):
    llama_cpp_pinned()
    rng, name = random.Random(seed), NAMES[seed % 4]
    vocab, place = fixture(name), rng.choices(["file", "source", "unread"], [5, 3, 2])[0]
    source = _source(name, tmp_path, as_folder=place == "source" or rng.random() < 0.3)
    if place == "source":
        _plant_in_source(source, vocab, rng)
    else:
        vocab = rng.choice(FILE_FAULTS if place == "file" else UNREAD)(vocab, rng)
    (path,) = ggufvocab.write(vocab, tmp_path / "planted.gguf")
    try:
        report = ggufvocab.verify(path, against=source)
    except GGUFVocabError:
        assert LLAMA_CPP.load(vocab).refusals
        return
    if report.safe:
        _assert_really_safe(path, fixture(name), source, report)
    if place == "unread" and _behaviour(path) == _behaviour(FIXTURES / f"{name}.gguf"):
        assert report.safe, report.summary
