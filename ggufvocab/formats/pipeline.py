"""What a tokenizer.json's normalizer, pre-tokenizer and post-processor do, in GGUF's settings."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from ggufvocab.dialects.embedded import Step, pattern_of, steps
from ggufvocab.errors import VocabError
from ggufvocab.escape import quoted
from ggufvocab.formats.layout import MARK
from ggufvocab.formats.splitting import recognise

_WORD_LIMIT = 100


class Pipeline:
    def __init__(self, document: Mapping[str, Any], source: str) -> None:
        self.settings: dict[str, Any] = {"pre": "default"}  # as `Vocab.replace` takes them
        self.unsupported: list[str] = []
        self.whole_pieces: list[str] = []  # SentencePiece's user-defined symbols
        # The ids added before a text, after it, and before the second of a pair.
        self.prefix: list[int] = []
        self.suffix: list[int] = []
        self.separator: list[int] = []
        self._model = model = document["model"]
        self._normalizers = list(steps(document.get("normalizer")))
        self._splitters = list(steps(document.get("pre_tokenizer")))
        for step in steps(document.get("post_processor")):
            self._post_process(step)
        self._added_tokens()
        parts = self._normalizers + self._splitters
        if model["type"] == "WordPiece":
            self.model = "bert"
            self._word_piece()
        elif model["type"] == "BPE" and any(step["type"] == "ByteLevel" for step in parts):
            self.model = "gpt2"
            self._byte_level()
        elif model["type"] == "Unigram" or any(MARK in step.values() for step in parts):
            self.model = "t5" if model["type"] == "Unigram" else "llama"
            self._sentencepiece()
        else:
            raise VocabError(
                f"{source} is a BPE that neither works on bytes nor marks spaces with U+2581, so GGUF cannot hold it.\n"
                "Keep it as a tokenizer.json."
            )
        for option in ("dropout", "end_of_word_suffix", "continuing_subword_prefix"):
            if model["type"] == "BPE" and model.get(option):
                self.unsupported.append(f"BPE's {option}, {quoted(str(model[option]))}.")

    def _skip(self, stage: str, step: Step) -> None:
        self.unsupported.append(f"The {step_name(stage, step)}.")

    def _post_process(self, step: Step) -> None:
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            self.prefix, self.suffix = [step["cls"][1]], [step["sep"][1]]
            self.separator = self.suffix if step["type"] == "RobertaProcessing" else []
        elif step["type"] == "TemplateProcessing":
            self.prefix, self.suffix = _around_texts(step, "single")[:2]
            pair = _around_texts(step, "pair")
            inner = pair[1][len(self.suffix) :] if len(pair) == 3 else []
            # Llama's template repeats BOS there, which is no separator.
            self.separator = [] if inner == self.prefix and not self.suffix else inner
        elif step["type"] != "ByteLevel":  # which only moves offsets
            self._skip("post-processor", step)

    def _added_tokens(self) -> None:
        self.settings |= {
            "add_bos": len(self.prefix) == 1,
            "add_eos": len(self.suffix) == 1,
            "add_sep": len(self.separator) == 1,
        }
        for place, ids in (
            ("before a text", self.prefix),
            ("after a text", self.suffix),
            ("between a pair", self.separator),
        ):
            if len(ids) > 1:
                self.unsupported.append(f"The {len(ids)} tokens added {place}: GGUF can add one, and now adds none.")

    def _word_piece(self) -> None:
        lowercase = strip_accents = cleaned = False
        for step in self._normalizers:
            if step["type"] == "BertNormalizer":
                lowercase |= step["lowercase"]
                strip_accents |= step["lowercase"] if step.get("strip_accents") is None else step["strip_accents"]
                cleaned = step["clean_text"] and step["handle_chinese_chars"]
            elif step["type"] == "Lowercase":
                lowercase = True
            elif step["type"] == "StripAccents":
                strip_accents = True
            elif step["type"] != "NFD" or all(other["type"] != "StripAccents" for other in self._normalizers):
                self._skip("normalizer", step)
        self.settings |= {"lowercase": lowercase, "strip_accents": strip_accents}
        if not cleaned:
            self.unsupported.append("Keeping control characters or runs of CJK: llama.cpp drops and splits them.")
        if [step["type"] for step in self._splitters] != ["BertPreTokenizer"]:
            self.unsupported.append("The pre-tokenizer: llama.cpp splits every WordPiece vocabulary as BERT does.")
        if (limit := self._model.get("max_input_chars_per_word", _WORD_LIMIT)) != _WORD_LIMIT:
            self.unsupported.append(f"The limit of {limit:,} characters to a word.")
        if (prefix := self._model.get("continuing_subword_prefix", "##")) != "##":
            self.unsupported.append(f"The continuation prefix {quoted(prefix)}.")
        if not (self.prefix and self.suffix):
            self.unsupported.append("Adding no [CLS] or no [SEP]: llama.cpp adds both to every WordPiece text.")

    def _byte_level(self) -> None:
        nfc = False
        for step in self._normalizers:
            if step["type"] == "NFC":
                nfc = self.settings["nfc"] = True
            else:
                self._skip("normalizer", step)
        if any(step.get("add_prefix_space") for step in self._splitters):
            self.settings["add_space_prefix"] = True
            self.unsupported.append("The space put before a text: llama.cpp adds none in byte-level BPE.")
        whole_words = bool(self._model.get("ignore_merges"))
        passes = [pattern_of(step) for step in self._splitters]
        match = (
            None
            if None in passes
            else recognise(
                [pattern for patterns in passes for pattern in patterns or ()],
                ignore_merges=whole_words,
                nfc=nfc,
                add_bos=self.settings["add_bos"],
                add_sep=self.settings["add_sep"],
            )
        )
        self.settings["pre"] = match and match.name
        if match is None:
            self.unsupported.append("The pre-tokenizer: llama.cpp has no name for its patterns.")
        elif match.ignore_merges != whole_words:
            self.unsupported.append(f"ignore_merges={str(whole_words).lower()}: {match.name} has the opposite.")

    def _sentencepiece(self) -> None:
        self.settings |= {"add_space_prefix": False, "remove_extra_whitespaces": False}
        collapses = any(step.get("pattern") == {"Regex": " {2,}"} for step in self._normalizers)
        for step in self._normalizers:
            kind, pattern = step["type"], step.get("pattern")
            if kind == "Precompiled":
                self.settings["charsmap"] = base64.b64decode(step["precompiled_charsmap"] or "") or None
            elif kind == "NFC":
                self.settings["nfc"] = True
            elif kind == "Prepend" and step["prepend"] == MARK:
                self.settings["add_space_prefix"] = True
            elif kind == "Replace" and pattern == {"Regex": " {2,}"} and step["content"] in (" ", MARK):
                self.settings["remove_extra_whitespaces"] = True
            elif not (kind == "Strip" and collapses) and (pattern, step.get("content")) != ({"String": " "}, MARK):
                self._skip("normalizer", step)
        for step in self._splitters:
            if step["type"] == "WhitespaceSplit":
                self.settings["remove_extra_whitespaces"] = True
            elif step["type"] == "Metaspace" and step["replacement"] == MARK:
                scheme = step.get("prepend_scheme", "always") if step.get("add_prefix_space", True) else "never"
                self.settings["add_space_prefix"] |= scheme != "never"
                self.settings["prepend_scheme"] = scheme
            elif not (step["type"] == "Split" and self._splits_harmlessly(step)):
                self._skip("pre-tokenizer", step)

    def _splits_harmlessly(self, step: Step) -> bool:
        if step["pattern"] == {"String": " "}:  # Gemma's, after every space has become U+2581
            return any(other.get("content") == MARK for other in self._normalizers)
        # transformers keeps user-defined symbols whole with a pattern that lists them.
        pattern = step["pattern"].get("Regex", "")
        texts = [re.sub(r"\\(.)", r"\1", text, flags=re.S) for text in re.findall(r"(?:\\.|[^\\|])+", pattern, re.S)]
        vocab = self._model["vocab"]
        known = vocab if isinstance(vocab, dict) else dict(vocab)
        if (
            step["behavior"] != "Isolated"
            or "|".join(map(re.escape, texts)) != pattern
            or not set(texts) <= known.keys()
        ):
            return False
        self.whole_pieces += texts
        return True


def step_name(stage: str, step: Step) -> str:
    pattern = next(iter(step.get("pattern", {}).values()), None)
    return f"{stage} {quoted(step['type'])}{f' of {quoted(pattern)}' if pattern else ''}"


def _around_texts(step: Step, template: str) -> list[list[int]]:
    """The ids that a template adds, in the gaps before, between and after its texts."""
    gaps: list[list[int]] = [[]]
    for item in step[template]:
        if "Sequence" in item:
            gaps.append([])
        else:
            gaps[-1] += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
    return gaps
