"""The phase of `verify` for embedders and rerankers: pooling, what a caller must do, and pairs of texts."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from ggufvocab.audit import kinds
from ggufvocab.audit.compare.encoders import layout_cause, served_layout, trained_layout, unknown_pooling
from ggufvocab.audit.purpose import (
    RERANK_TEMPLATE,
    describes_model,
    is_bidirectional,
    lacks_pooler,
    pooling_of,
    purpose_of,
)
from ggufvocab.audit.references.base import Ids, Mode
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, encoded
from ggufvocab.audit.verify.impact import ENGLISH, Measure, sample
from ggufvocab.base.messages import first_few, quoted
from ggufvocab.diagnostics import Diagnostic, with_repairs
from ggufvocab.formats.hf.config import INPUT_NAMES, options_of
from ggufvocab.recipe.specials import SECOND_TEXT, TEXT, Item
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab, context_length_of

PAIRS = "pairs"
_MOST_PAIRS = 40
_QUERY_WORDS = 8


class EncoderPhase:
    """Compares what is particular to the model's purpose. It finds nothing for a model that generates text.

    `labels_of` takes a text, and returns the labels of the known differences that give it other ids.
    """

    def __init__(self, experiments: Experiments, labels_of: Callable[[str], frozenset[str]]) -> None:
        self._experiments, self._labels_of = experiments, labels_of
        self._session, self._file, self._original = experiments.session, experiments.file, experiments.reference.vocab
        self._loaded = self._session.load(self._file)
        self.measures: list[Measure] = []
        self.unchecked: list[str] = []

    def diagnostics(self) -> list[Diagnostic]:
        """Runs the phase, and fills `measures` and `unchecked`."""
        purpose = purpose_of(self._file, self._loaded, self._original)
        if purpose == "embedding":
            return [*self._pooling(), *self._duties()]
        if purpose == "reranking" and not self._loaded.refusals:
            return [*self._pairs(), *self._pooler()]
        return []

    def _pooling(self) -> Iterator[Diagnostic]:
        """What the comparison of keys leaves to say about the pooling."""
        facts, pooling = self._original.facts, pooling_of(self._file)
        if not (pooling or describes_model(self._file)):
            return
        yield from unknown_pooling(self._original)
        if facts.usage_unread:
            cause = f"The source's pooling could not be read. {facts.usage_unread}"
            yield Diagnostic(cause, severity="warning", kind=kinds.SOURCE_UNREAD, blame="reference")
        elif facts.pooling is None and pooling in (None, "none"):
            self.unchecked.append(
                "Neither the file nor this source names a pooling type, so llama-server answers 400 at /v1/embeddings "
                "unless it is started with `--pooling`."
            )
        elif facts.pooling is None:
            self.unchecked.append(
                f"The pooling type, {pooling}, was not compared: this source has no modules.json that names one."
            )

    def _duties(self) -> Iterator[Diagnostic]:
        """A note on each thing that sentence-transformers does, and that llama.cpp leaves to its caller."""
        facts, length = self._original.facts, context_length_of(self._file)
        if facts.max_seq_length and facts.max_seq_length != length:
            yield Diagnostic(
                f"The source cuts a text to {facts.max_seq_length:,} tokens (max_seq_length), and llama.cpp does not.",
                "Cut longer texts before you send them, or their embeddings are not the source's.",
                kind=kinds.MAX_SEQ_LENGTH,
                blame="format",
            )
        if facts.lowercases_first and not self._loaded.lowercase:
            yield Diagnostic(
                "The source lower-cases a text before its tokenizer gets it (do_lower_case), and llama.cpp does not.",
                "Lower-case each text before you send it.",
                kind=kinds.DO_LOWER_CASE,
                blame="format",
            )
        if facts.prompts:
            prompts = first_few(facts.prompts, lambda prompt: f"{quoted(prompt[1], limit=200)} for {quoted(prompt[0])}")
            yield Diagnostic(
                f"The source has prompts to put before a text, which GGUF cannot store: {prompts}.",
                "Put the prompt before each such text that you send.",
                kind=kinds.PROMPTS,
                blame="format",
            )
        if facts.projects_vectors:
            self.unchecked.append(
                "The source passes each embedding through a Dense module. Unless the conversion kept that, apply it "
                "yourself."
            )

    def _pooler(self) -> Iterator[Diagnostic]:
        """Yields the fault, if the file scores a pair without a layer that the source runs."""
        if lacks_pooler(self._file):
            yield Diagnostic(
                "The scores are not the source's, since the file lacks BERT's pooler (the tensor cls.weight), which "
                "comes before the classifier. llama.cpp's converter drops it.",
                "No edit mends it. Run this model in another program, or take a reranker such as an XLM-R.",
                severity="error",
                kind=kinds.POOLER,
                blame="runtime",
            )

    def _pairs(self) -> list[Diagnostic]:
        """Compares what /rerank gives the model with what the source gives it."""
        template = self._file.chat_templates.get(RERANK_TEMPLATE)
        if template is not None and not ("{query}" in template and "{document}" in template):
            cause = "The model never sees both texts of a pair: its rerank template lacks {query} or {document}."
            advice = "Correct it with `ggufvocab edit --set chat_template.rerank=TEXT`."
            return [Diagnostic(cause, advice, severity="error", kind=kinds.PAIR_LAYOUT)]
        if not is_bidirectional(self._file, self._loaded):
            return self._prompted_pairs(template)
        trained = trained_layout(self._session, self._original)
        if trained is None:
            self.unchecked.append(
                "Pairs were not compared: this source does not say how a query and a passage are joined. "
                "Give the model's folder or Hub name."
            )
            return []
        wanted = [item.id for item in trained]
        found = [*self._type_ids(trained), *self._layout(template, wanted)]
        lasting = frozenset(fault.label for fault in found if fault.severity == "error")
        if template is None and served_layout(self._file, self._loaded) != wanted:
            lasting |= {kinds.PAIR_LAYOUT.name}
        self._measure(lasting, _sample_pairs(), parse_special=False)
        return found

    def _prompted_pairs(self, template: str | None) -> list[Diagnostic]:
        """A decoder is asked for its score in a prompt, whose words only its model card gives."""
        if template is None:
            cause = (
                "llama-server joins a query and a passage with no prompt round them, since the file has no rerank "
                "template. A decoder is nearly always trained with one."
            )
            advice = "Copy it from the model card with `ggufvocab edit --set chat_template.rerank=TEXT`."
            return [Diagnostic(cause, advice, severity="warning", kind=kinds.PAIR_LAYOUT)]
        self.unchecked.append("The words of the rerank template were not compared. See the model card for them.")
        self._measure(frozenset(), [(filled(template, *pair),) for pair in _sample_pairs()], parse_special=True)
        return []

    def _layout(self, template: str | None, wanted: list[int]) -> Iterator[Diagnostic]:
        """Yields the fault in the tokens round the two texts, unless the comparison of keys has found it."""
        file, data = self._file, self._experiments.data
        if template is not None:
            query, passage = _sample_pairs()[0]
            parts = {TEXT: self._trained_ids(query), SECOND_TEXT: self._trained_ids(passage)}
            expected = tuple(token for item in wanted for token in parts.get(item, (item,)) or ())
            if self._trained_ids(filled(template, query, passage)) != expected:
                cause = f"The rerank template, {quoted(template)}, does not lay a pair out as the source does."
                advice = "Remove it with `ggufvocab edit --unset chat_template.rerank`."
                yield Diagnostic(cause, advice, severity="error", kind=kinds.PAIR_LAYOUT)
            return
        served = served_layout(file, self._loaded)
        if served == wanted or any(fault.kind is kinds.PAIR_LAYOUT for fault in data):
            return
        cause = layout_cause(file, served, self._original, wanted)
        repaired = with_repairs(file, (fault for fault in data if fault.needs_repair))
        if served_layout(repaired, self._session.load(repaired)) == wanted:
            yield Diagnostic(cause, severity="error", kind=kinds.PAIR_LAYOUT)
        else:
            advice = "Give the file a rerank template with `ggufvocab edit --set chat_template.rerank=TEXT`."
            yield Diagnostic(cause, advice, severity="error", kind=kinds.PAIR_LAYOUT, blame="runtime")

    def _type_ids(self, trained: Sequence[Item]) -> Iterator[Diagnostic]:
        """Yields the fault, if the model was trained to tell the passage from the query by its type id."""
        type_id = max((item.type_id for item in trained), default=0)
        if not type_id or self._file.get("token_type_count") in (0, 1):  # with one type, as in XLM-R, it is not read
            return
        cause = (
            f"The scores are not the source's, and passages can rank in the wrong order. The source gives the passage "
            f"of a pair type id {type_id}, and llama.cpp gives every token type 0."
        )
        if _passes_type_ids(self._original):
            advice = "No edit mends it. Run this model in another program, or take a reranker such as an XLM-R."
            yield Diagnostic(cause, advice, severity="error", kind=kinds.TYPE_IDS, blame="runtime")
        elif self._file.get("token_type_count"):
            cause = (
                f"The source marks the passage of a pair with type id {type_id}, but does not list token_type_ids "
                "among the model's inputs. llama.cpp gives every token type 0, which is wrong if training used them."
            )
            yield Diagnostic(cause, severity="warning", kind=kinds.TYPE_IDS, blame="runtime")

    def _measure(self, lasting: frozenset[str], cases: Sequence[Sequence[str]], *, parse_special: bool) -> None:
        """Counts the cases, each the texts that the server encodes for one pair. All meet the `lasting` faults."""
        measure = Measure(PAIRS, "sample pairs", counts=True, cases=len(cases))
        tokenizer = self._experiments.tokenizer(self._session.runtime, NOTHING)
        for texts in cases:
            served = {text: self._ids(tokenizer, text, parse_special=parse_special) for text in texts}
            wrong = [text for text, ids in served.items() if ids != self._trained_ids(text)]
            if wrong or lasting:
                measure.harmed[lasting.union(*map(self._labels_of, wrong))] += 1
        self.measures.append(measure)

    def _trained_ids(self, text: str) -> Ids | None:
        """The ids of a text with nothing added, by our model of the source, which other phases hold to the real one."""
        experiments = self._experiments
        tokenizer = experiments.tokenizer(experiments.mode.runtime, experiments.all_swaps)
        return self._ids(tokenizer, text, parse_special=True)

    def _ids(self, tokenizer: Tokenizer | None, text: str, *, parse_special: bool) -> Ids | None:
        return encoded(tokenizer, text, Mode(self._session.runtime, add_special=False, parse_special=parse_special))


def filled(template: str, query: str, passage: str) -> str:
    """The prompt that llama-server makes of a rerank template, which is no Jinja."""
    return re.sub(r"\{(query|document)\}", lambda found: query if found[1] == "query" else passage, template)


def _passes_type_ids(original: Vocab) -> bool:
    names = options_of(original).get(INPUT_NAMES)
    return "token_type_ids" in names if isinstance(names, list) else original.model == "bert"


def _sample_pairs() -> list[tuple[str, str]]:
    """Queries and passages from the sample of English. A query is the start of the passage before."""
    passages = sample()[ENGLISH][: _MOST_PAIRS + 1]
    return [(" ".join(first.split()[:_QUERY_WORDS]), second) for first, second in pairwise(passages)]
