"""Our model of llama.cpp's engine and of the server's preparation of requests, against a real llama-server."""

import json
import re

import pytest
from chat_cases import BPE, TOOLS, call, release_server, said, servers

from ggufvocab.audit.references.llama_server import TemplateRefusedError, open_server
from ggufvocab.chat.requests import Request
from ggufvocab.chat.server import Server
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.errors import InputError

VARIABLES = {"s": " Éa b\u3000", "n": 3, "x": 2.5, "l": ["b", "A", "b"], "d": {"k": "v", "items": [1]}, "z": None}
EXPRESSIONS = r"""
    z # d # l # u # u.a.b # x # true # 'a' + z # 'a' ~ u # 'a' + n # 'a' + d # 'a' + l # l + l # n + x # u + 1 # z + 1
    s | trim # s.strip(' É') # s | upper # s | length # s[1:3] # s[3] # s[-1] # l[-1] # l[9] # l[1:] # u[1:] # z[1:]
    u | length # z | length # u | trim # u | items # n | trim # z | default('d') # u | default('d') # d | default('d')
    '' | default('d', true) # l | sort # l | first # l | join('-') # [d] | join # ' '.join(l) # l | reverse # l | safe
    d | tojson # d | tojson(indent=2) # d | string # l | string # '<&>' | safe + '<' # d.items() | length # d['items']
    d.get('k') # d.get('no') is none # d.keys() | list # d | dictsort | length
    d.pop('k') # d.update({}) # l.append('c')
    [d] | map(attribute='k') | list # [d] | selectattr('k', 'equalto', 'v') | length # l | reject('eq', 'b') # l.pop(0)
    'a' in u # 'a' in z # u in l # z in l # 'k' in d # 'a' not in s # s.startswith((' ', 'a')) # s.split(' ') | length
    s.find('a') # s.splitlines() # x | round # '%s' % n # s.replace('a', 'b', 1) # n is odd # true is number # u > 1
    u is iterable # z is iterable # d is sequence # u is none # n is le(3) # namespace(a=1).a # range(3) # nothing()
"""
STATEMENTS = [
    "{% for a in s %}{% endfor %}",
    "{% for a in z %}{% endfor %}",
    "{% for a in u %}{% else %}empty{% endfor %}",
    "{% for a in d %}{{ a }}{% endfor %}",
    "{% for a in l %}{{ loop.previtem }}{{ loop.revindex }}{% endfor %}",
    "{% for a in l %}{{ loop.cycle('a') }}{% endfor %}",
    "{% set d.k = 'w' %}{{ d.k }}",
    "{% generation %}{% set a = 1 %}{% endgeneration %}{{ a }}",
    "{% filter upper %}a{% endfilter %}",
]
SNIPPETS = [f"{{{{ {one} }}}}" for one in re.split(r"\s+#\s|\n\s+", EXPRESSIONS.strip())] + STATEMENTS


def ours(vocab, request):
    server = Server(vocab, LLAMA_CPP.load(vocab))
    try:
        prompt = server.render(request).prompt
    except InputError:
        return None
    return prompt and server.without_added_tokens(prompt)


@pytest.mark.parametrize("program", servers())
def test_values_are_handled_as_in_the_real_engine(program):
    source = "".join(f"{{% if which == {at} %}}[{one}]{{% endif %}}" for at, one in enumerate(SNIPPETS))
    vocab = BPE.replace(chat_template=source)
    model = Server(vocab, LLAMA_CPP.load(vocab))
    requests = [Request([said("user", "a")], variables={**VARIABLES, "which": at}) for at in range(len(SNIPPETS))]
    with open_server(program(), vocab) as real:
        answers = [(real.render(request).prompt, model.render(request).prompt) for request in requests]
    unlike = [one for one, (theirs, mine) in zip(SNIPPETS, answers, strict=True) if theirs != mine]
    assert unlike == (["{{ z in l }}", "{{ d is sequence }}"] if program is release_server else [])


@pytest.mark.parametrize("program", servers())
@pytest.mark.parametrize(
    "snippet",
    [
        "{% with a = 1 %}{% endwith %}",
        "{% raw %}a{% endraw %}",
        "{%+ if true %}{% endif %}",
        "{% for a in [] recursive %}{% endfor %}",
        "{{ '\\u00e9' }}",
        "{{ 2 ** 2 }}",
        "{{ 1e3 }}",
        "{{ (1,) }}",
        "{% filter upper | trim %}b{% endfilter %}",
    ],
)
def test_syntax_that_keeps_the_server_from_starting(program, snippet):
    vocab = BPE.replace(chat_template=f"{{% if never %}}{snippet}{{% endif %}}")
    with pytest.raises(TemplateRefusedError), open_server(program(), vocab):
        pass
    assert Server(vocab, LLAMA_CPP.load(vocab)).refusal.outcome == "syntax"


@pytest.mark.parametrize("program", servers())
def test_requests_are_prepared_as_by_the_real_server(program):
    names = ("messages", "tools", "add_generation_prompt", "date_string", "datetime", "enable_thinking")
    shown = "".join(f"{{{{ {name} | string if {name} is defined }}}};" for name in names)
    vocab = BPE.replace(chat_template=f"{{{{ bos_token }}}}{shown}{{{{ eos_token }}}}", add_bos=True, add_eos=True)
    asks, result = said("user", "a"), said("tool", "r", name="n", tool_call_id="c")
    requests = [
        Request([said("developer", "d"), said("user", None, other=1, name="")], add_generation_prompt=False),
        Request([said("user", [{"type": "text", "text": text} for text in ("", "a", "", "b")])]),
        Request([asks, {"role": "assistant", "tool_calls": [call(1, json.dumps({"é": [1]}))]}, result], TOOLS),
        Request([asks], [{"function": {"strict": True, "name": "f"}, "type": "function"}]),
        Request([asks], []),
        Request([asks], [{"name": "f"}]),
        Request([{"role": "user"}]),
        Request([said("user", [{"type": "other"}])]),
        Request([asks, said("assistant", "", tool_calls=[call(1, "{")]), result]),
        Request([asks, said("assistant", "b"), said("assistant", "c")]),
        Request([asks], variables={"enable_thinking": "no"}),
    ]
    with open_server(program(), vocab) as real:
        assert [ours(vocab, request) for request in requests] == [real.render(request).prompt for request in requests]
