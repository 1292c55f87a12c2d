"""C009: a template that was copied out of JSON."""

import json

import pytest
from chat_cases import BPE, EXHAUSTIVE, real_templates

from ggufvocab.audit.check.rules.template import template_still_json
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.session import Session
from ggufvocab.vocab import with_templates

CHATML = BPE.chat_templates["default"]
ONE_LINE = "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"


def problems(template, name="default"):
    vocab = with_templates(BPE, {name: template})
    return vocab, template_still_json.diagnostics(Subject(Session(), vocab))


@pytest.mark.parametrize("name", ["default", "tool_use", "rag"])
@pytest.mark.parametrize("template", [CHATML, ONE_LINE, CHATML.replace("'", '"')])
@pytest.mark.parametrize(
    "form", ["{}", "{}\r\n", '"{}"', '"{}",\n', '"chat_template": "{}",', '{{"chat_template": "{}"}}']
)
def test_parsing_gives_the_template_back(form, template, name):
    vocab, [problem] = problems(form.format(json.dumps(template)[1:-1]), name)
    assert problem.safe and problem.repair(vocab).chat_templates[name] == template


@pytest.mark.parametrize("template", [f'"{CHATML}"', '{# "edited" #}' + json.dumps(CHATML)[1:-1]])
def test_what_is_no_longer_json_has_no_repair(template):
    _, [problem] = problems(template)
    assert (problem.severity, problem.repair) == ("warning", None)


@pytest.mark.parametrize("template", [ONE_LINE, ONE_LINE + "\n", "Write \\n for a line break.\n" + CHATML, "chatml"])
def test_an_escape_that_is_meant_is_no_fault(template):
    assert problems(template)[1] == ()


def test_an_escape_in_the_branch_for_a_system_prompt_is_seen():
    template = "{% for m in messages %}{{ m.content }}{% if m.role == 'system' %}!\n{% endif %}{% endfor %}"
    vocab, [problem] = problems(json.dumps(template)[1:-1])
    assert problem.repair(vocab).chat_templates["default"] == template


def test_real_templates_are_sound_and_their_quoted_forms_are_not():
    for name, template in list(real_templates().items())[:: 1 if EXHAUSTIVE else 20]:
        assert problems(template)[1] == (), name
        vocab, [problem] = problems(json.dumps(template))
        assert problem.repair(vocab).chat_templates["default"] == template, name
