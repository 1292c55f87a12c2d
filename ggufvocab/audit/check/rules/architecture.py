"""Rules on what llama.cpp needs of every model, short of each architecture's own keys and shapes."""

from collections.abc import Iterator
from difflib import get_close_matches

from ggufvocab.audit.check.rules.base import Problem, rule
from ggufvocab.audit.check.rules.repairs import setting, storing
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.container import ollama_changes
from ggufvocab.container.locations import is_in_ollama
from ggufvocab.container.shards import position
from ggufvocab.container.tensors import EMBEDDING, rows_of
from ggufvocab.escape import quoted
from ggufvocab.fields import KEYS, Field, ValueType

# Those that llama.cpp f5e6915 can load as a model.
_NAMES = """
afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bailingmoe3 beam bert bitnet bloom chameleon chatglm
clef clover_moe codeshell cogvlm cohere2 cohere2moe command-r dbrx deci deepseek deepseek2 deepseek2-ocr deepseek32
deepseek4 deepseek41 dflash domynedge dots1 dots3note dream eagle3 ernie4_5 ernie4_5-moe eurobert exaone exaone-moe
exaone4 falcon falcon-h1 flint gemma gemma-embedding gemma-embedding2 gemma2 gemma3 gemma3n gemma4 gemma4-assistant
glm-dsa glm4 glm4moe glm5-next gpt-oss gpt2 gptneox granite granite_swa granitehybrid granitemoe graniteswitch grok
grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 hy_v4 inkling2 inkling2_loop internlm2 jais jais2 jamba
jina-bert-v2 jina-bert-v3 k2-horizon kimi-k3 kimi-k31 kimi-linear kokoro kolibri1 laguna lfm2 lfm2moe lfm3 limite
llada llada-moe llama llama-embed llama4 maincoder maion-coder mamba mamba2 maple mellum metis16 mimo2 minicpm
minicpm3 minimax-01 minimax-m2 minimax-m3 mistral-large4 mistral3 mistral4 modern-bert moshi mpt muse-glimmer
muse-spark nanbeige nemotron nemotron_h nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm
orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3 plm pockettts qwen qwen2 qwen2moe qwen2vl qwen3
qwen35 qwen35moe qwen3moe qwen3next qwen3tts qwen3vl qwen3vlmoe qwen4exp refact ricursive rnd1 rwkv6 rwkv6qwen2 rwkv7
seed_oss sensenova_u1 smallthinker smollm3 spark2_5 stablelm starcoder starcoder2 step35 t5 t5encoder talkie tiny-voca
vllm-decision2 wavtokenizer-dec xing4_0 xverse zaya1 zonos3
"""
ARCHITECTURES = frozenset(_NAMES.split())
_CONVERT_AGAIN = "Convert the model again."

# The keys under an architecture's name that llama.cpp reads for all of them.
_REQUIRED = ("context_length", "embedding_length", "block_count")
_BY_LAYER = ("feed_forward_length", "attention.head_count", "attention.head_count_kv", "expert_used_count")
_COUNTS = (
    *("embedding_length_out", "pooling_type", "nextn_predict_layers", "expert_count", "expert_group_count"),
    *("expert_group_used_count", "rope.scaling.original_context_length", *_REQUIRED, *_BY_LAYER),
)
_TYPES = {
    **dict.fromkeys(_COUNTS, ValueType.UINT32),
    **dict.fromkeys(("rope.freq_base", "rope.scaling.factor", "rope.scaling.attn_factor"), ValueType.FLOAT32),
    **dict.fromkeys(("attention.causal", "rope.scaling.finetuned"), ValueType.BOOL),
    "rope.scaling.type": ValueType.STRING,
}
_TYPES_WITH_HEADS = dict.fromkeys(
    ("attention.key_length", "attention.value_length", "rope.dimension_count"), ValueType.UINT32
)
_MOST_LAYERS = 512
_WITH_SEGMENTS = ("bert", "jina-bert-v2", "jina-bert-v3", "nomic-bert", "nomic-bert-moe")


@rule("F010", "error", always=True)
def unknown_architecture(subject: Subject) -> Iterator[Problem]:
    """`general.architecture` is missing, or is not one that llama.cpp knows.

    llama.cpp refuses the file, even for its vocabulary alone. An unknown name is a warning, since a newer build may
    know it.
    """
    key, name = KEYS["architecture"].name, subject.vocab.get("architecture")
    if not subject.vocab.shards:  # writing a bare tokenizer gives it one
        return
    if key not in subject.vocab.fields:
        yield Problem(f"{key} is missing, so llama.cpp refuses the file.", _CONVERT_AGAIN, key=key)
    elif name is not None and name not in ARCHITECTURES and name not in ollama_changes.ARCHITECTURES:
        near = get_close_matches(name.lower()[:100], ARCHITECTURES, n=1)
        cause = f"{key} is {quoted(name)}, which llama.cpp f5e6915 does not know as a model, so it refuses the file."
        cause += f" The nearest known name is {quoted(near[0])}." if near else ""
        yield Problem(cause, "Use a build that knows it, or convert the model again.", key=key, severity="warning")


@rule("F011", "error", always=True)
def model_keys(subject: Subject) -> Iterator[Problem]:
    """A key that llama.cpp reads for every architecture is missing, has the wrong type, or contradicts a tensor.

    Examples are `ARCHITECTURE.context_length` and BERT's `token_type_count`. llama.cpp tokenizes, but cannot load the
    model. Only a file with layers is judged. The repair is safe where the file holds the right value.
    """
    vocab, architecture = subject.vocab, subject.architecture
    # Ollama mends such keys in its own models as it loads them.
    if architecture not in ARCHITECTURES or is_in_ollama(vocab.source):
        return
    if not any("blk.0." in name for name in vocab.tensors):
        return
    effect = "so llama.cpp cannot load the model"
    layers = vocab.metadata.get(f"{architecture}.block_count")
    has_heads = f"{architecture}.attention.head_count" in vocab.fields
    for name, kind in (_TYPES | _TYPES_WITH_HEADS if has_heads else _TYPES).items():
        key = f"{architecture}.{name}"
        if (stored := vocab.fields.get(key)) is None:
            if name in _REQUIRED:
                yield Problem(f"{key} is missing, {effect}.", _CONVERT_AGAIN, key=key)
        elif name in _BY_LAYER and stored.item_type in (ValueType.INT32, ValueType.UINT32, ValueType.BOOL):
            if isinstance(layers, int) and len(stored.value) != layers:
                cause = f"The length of {key} is {len(stored.value):,} and the count of layers {layers:,}, {effect}."
                yield Problem(cause, _CONVERT_AGAIN, key=key)
        elif stored.type is not kind:
            cause = f"{key} is stored as {stored.type_name} and not as {kind.name.lower()}, {effect}."
            if same := _as_type(stored, kind):
                yield Problem(cause, f"Store the same value as {kind.name.lower()}.", storing(key, same), True, key=key)
            else:
                yield Problem(cause, _CONVERT_AGAIN, key=key)
        elif name == "block_count" and not 0 < stored.value <= _MOST_LAYERS:
            yield Problem(f"{key} is {layers:,}, not from 1 to {_MOST_LAYERS}, {effect}.", _CONVERT_AGAIN, key=key)
    yield from _against_tensors(subject, effect)


def _as_type(stored: Field, kind: ValueType) -> Field | None:
    if kind is ValueType.STRING or not isinstance(stored.value, int | float) or not 0 <= stored.value < 1 << 32:
        return None
    value = kind.dtype.type(stored.value).item()
    return Field(kind, value) if value == stored.value else None


def _against_tensors(subject: Subject, effect: str) -> Iterator[Problem]:
    vocab, architecture = subject.vocab, subject.architecture
    key = f"{architecture}.{'features' if architecture == 'wavtokenizer-dec' else 'embedding'}_length"
    width, embedding = vocab.metadata.get(key), vocab.tensors.get(EMBEDDING)
    if embedding is None:
        whole = position(vocab.fields)[1] == len(vocab.shards)
        if whole and architecture not in ("codeshell", "dflash", "eagle3"):
            yield Problem(f"There is no tensor {EMBEDDING}, {effect}.", _CONVERT_AGAIN)
    elif isinstance(width, int) and (*embedding.shape, 1, 1, 1, 1)[:4] != (width, rows_of(embedding), 1, 1):
        cause = f"{key} is {width:,}, but {EMBEDDING} has the shape {list(embedding.shape)}, {effect}."
        yield Problem(cause, _CONVERT_AGAIN, key=key)
    if architecture in _WITH_SEGMENTS:
        key, count = KEYS["token_type_count"].name, vocab.get("token_type_count")
        segments = vocab.tensors.get("token_types.weight")
        start = f"{key} is {'missing' if count is None else count}"
        if segments and count != (rows := rows_of(segments)) and rows < 1 << 32:
            cause = f"{start}, but {segments.name} is for {rows:,}, {effect}."
            yield Problem(cause, f"Set it to {rows:,}.", setting(token_type_count=rows), safe=True, key=key)
        elif not count:
            yield Problem(f"{start}, {effect}.", "Set it to 1.", setting(token_type_count=1), key=key)
