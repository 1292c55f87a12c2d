"""llama.cpp's own templates against transformers and a real llama-server. GGUFVOCAB_TEST_EXHAUSTIVE=1 takes all 82."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from chat_cases import (
    ASKS,
    BPE,
    CONVERSATIONS,
    EXHAUSTIVE,
    RESULTS,
    TOOLS,
    call,
    real_templates,
    release_server,
    said,
    servers,
    with_template,
)
from support import FIXTURES, auto_tokenizer

import ggufvocab
from ggufvocab.audit.references.llama_server import TemplateRefusedError, open_server
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import SAMPLES
from ggufvocab.chat.server import Server
from ggufvocab.chat.transformers import Transformers
from ggufvocab.dialects import HF, LLAMA_CPP, llama_cpp_named

SAMPLE = (
    "CohereForAI-c4ai-command-r-plus-tool_use",
    "GLM-4.7-Flash",
    "Kimi-K2-Thinking",
    "MiniMaxAI-MiniMax-Music3-tts",
    "Qwen-Qwen3-0.6B",
    "Qwen3-Coder",
    "deepseek-ai-DeepSeek-V3.2",
    "google-gemma-2-2b-it",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "openai-gpt-oss-120b",
)
# b9222 fails on these for want of something that f5e6915 has.
MENDED = {
    "IFM-K2-Horizon",
    "google-translategemma-4b-it",
    "muse-spark",
    "openbmb-MiniCPM5-1B",
    "tencent-Hy3",
    "thinkingmachines-Inkling",
    "thinkingmachines-Inkling-2-Small",
}
NOT_AS_B9222 = {("llama-cpp-deepseek-r1", "a list of parts")}
PREFILL = Request([said("user", "Hello"), said("assistant", "Well,")])
OTHER_TAGS_IN_PREFILL = {"llama-cpp-rwkv-world", "thinkingmachines-Inkling-2-Small"}


def chosen():
    assert len(real_templates()) == 82
    return real_templates() if EXHAUSTIVE else {name: real_templates()[name] for name in SAMPLE}


def test_hf_renders_and_raises_as_transformers_does():
    real, counts = auto_tokenizer(str(FIXTURES / "bpe")), Counter()
    unfinished = replace(PREFILL, add_generation_prompt=False, continue_final_message=True)
    for name, template in chosen().items():
        vocab = BPE.replace(chat_template=template)
        ours = Transformers(vocab, HF.load(vocab))
        for about, request in {**CONVERSATIONS, "finished": PREFILL, "unfinished": unfinished}.items():
            try:
                expected = real.apply_chat_template(
                    request.messages,
                    tools=request.tools,
                    add_generation_prompt=request.add_generation_prompt,
                    continue_final_message=request.continue_final_message,
                    chat_template=template,
                    tokenize=False,
                    **request.variables,
                )
            except Exception:
                expected = None
            assert ours.render(request).prompt == expected, (name, about)
            counts["raise" if expected is None else "render"] += 1
    print(counts)
    assert counts["render"] > counts["raise"] > 0


CALLS = said("assistant", "", tool_calls=[call(at, {"amount": at}) for at in (1, 2)])


@pytest.mark.parametrize(
    ("name", "asked", "written"),
    [
        ("deepseek-ai-DeepSeek-V4", Request([ASKS, CALLS, *reversed(RESULTS)], TOOLS), r'"sum": 1.*"sum": 2'),
        ("google-translategemma-4b-it", Request([said("user", "Hi")]), r"English \(en-GB\) to English \(en-GB\)"),
        ("StepFun3.5-Flash", Request([said("user", " Hi\n")]), r"user\nHi<\|im_end\|>"),
        ("IFM-K2-Horizon", Request([ASKS, said("assistant", "Yes."), ASKS]), r"</ifm\|think>\s*Yes\."),
    ],
    ids=["results in the order of the calls", "languages", "trimmed", "empty reasoning"],
)
def test_what_the_server_does_to_the_messages_of_one_family(name, asked, written):
    """Each pattern is from the prompt of a llama-server built from f5e6915."""
    vocab = with_template(real_templates()[name])
    prompt = Server(vocab, LLAMA_CPP.load(vocab)).render(asked).prompt
    assert re.search(written, prompt, re.DOTALL)
    for program in servers()[1:]:
        with open_server(program(), vocab) as real:
            assert real.render(asked).prompt == prompt


@pytest.mark.parametrize("program", servers())
def test_llama_cpp_renders_as_the_server_does_and_check_flags_where_it_fails(program):
    is_pinned, counts, unlike = program is not release_server, Counter(), []
    # f5e6915 changed how several parts are joined, and b9222 gets the samples alone.
    conversations = (
        {**CONVERSATIONS, "prefill": PREFILL} if is_pinned else {one.about: CONVERSATIONS[one.about] for one in SAMPLES}
    )
    for name, template in chosen().items():
        vocab = with_template(template)
        ours = Server(vocab, LLAMA_CPP.load(vocab))
        try:
            with open_server(program(), vocab) as real:
                answers = {about: real.render(request) for about, request in conversations.items()}
        except TemplateRefusedError:
            answers = {}
        for about, answer in answers.items():
            if answer.prompt is not None:
                counts["rendered"] += 1
                unlike += [(name, about)] * (ours.render(conversations[about]).prompt != answer.prompt)
        if not is_pinned:
            older = Server(vocab, llama_cpp_named("b9222").load(vocab))
            for about, answer in answers.items():
                if (name, about) not in NOT_AS_B9222:
                    assert older.render(conversations[about]).prompt == answer.prompt, (name, about)
        by_accident = [one for one in SAMPLES if answers and answers[one.about].prompt is None]
        fails = not answers or any("Jinja Exception" not in answers[one.about].text for one in by_accident)
        # The stop tokens of this vocabulary are not the model's, so C003 has a right to complain.
        severities = {one.severity for one in ggufvocab.check(vocab, select=["C"], ignore=["C002,C003"]).findings}
        if fails and (is_pinned or name not in MENDED):
            counts["flagged"] += 1
            assert severities & {"error", "warning"}, name
        else:
            assert "error" not in severities, name
    print(counts, len(unlike), unlike)
    assert counts["flagged"]
    if is_pinned:
        assert set(unlike) <= {(name, "prefill") for name in OTHER_TAGS_IN_PREFILL}
    assert len(unlike) <= 0.03 * counts["rendered"]
