import pytest
from chat_cases import BPE, real_templates, with_template

from ggufvocab.chat.endings import endings_in
from ggufvocab.chat.server import Server
from ggufvocab.dialects import LLAMA_CPP


def endings(vocab):
    return endings_in(Server(vocab, LLAMA_CPP.load(vocab)))


def closings(vocab):
    return {one.kind: vocab.tokens[one.closing].decode() for one in endings(vocab)}


def test_chatml():
    [ending] = endings(BPE)
    assert [BPE.tokens[token] for token in ending.tokens] == [b"<|im_end|>", b"<|im_start|>"]
    assert closings(BPE) == {"turn": "<|im_end|>"}


@pytest.mark.parametrize(
    ("name", "turn", "call"),
    [
        ("GLM-4.6", "<|user|>", "<|observation|>"),
        ("Kimi-K3", "<|end_of_msg|>", "<|end_of_msg|>"),
        ("openai-gpt-oss-120b", "<|return|>", "<|call|>"),
        ("meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>", "<|eot_id|>"),
        ("CohereForAI-c4ai-command-r7b-12-2024-tool_use", "<|END_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
    ],
)
def test_real_templates(name, turn, call):
    assert closings(with_template(real_templates()[name])) == {"turn": turn, "tool call": call}


@pytest.mark.parametrize("template", [None, "{% if %}", "mistral-v7"])
def test_no_ending_without_a_template_that_renders(template):
    vocab = BPE.replace(chat_template=template)
    assert endings(vocab) == []
