import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from chat_cases import BPE

import ggufvocab
from ggufvocab.chat import sandbox
from ggufvocab.chat.jobs import Job
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.formats.templates import with_templates

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def echo(number):
    return Sandbox().render(Job("hf", "{{ number }}", {"number": number})).text


@pytest.mark.parametrize("engine", ["hf", "llama.cpp"])
@pytest.mark.parametrize(
    ("template", "outcome", "cause"),
    [
        ("{{ text.__class__.__name__ }}", "unsafe", "unsafe"),
        ("{% include 'other' %}", "failed", "no loader"),
        (ENDLESS, "limit", "runs for more than"),
        ("{{ 9 ** (9 ** 9) }}", "limit", "runs for more than"),
        ("{% for a in range(99999) %}{{ 'x' * 99 }}{% endfor %}", "limit", "writes more than"),
        ("{{ text * 10 ** 9 }}", "limit", "too much memory"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit", "too much memory"),
        ("\n{% if %}", "syntax", "line 2"),
        ("{% break %}", "syntax", "break"),
        ("\n\n{{ 1 // 0 }}", "failed", "line 3"),
        ("{{ '\\ud83d' }}", "failed", "U+D83D, half of a surrogate pair"),
    ],
)
def test_a_template_is_held_in_and_the_next_one_runs(engine, template, outcome, cause, monkeypatch):
    if "runs for" in cause:
        monkeypatch.setattr(sandbox, "MAX_CPU_SECONDS", 0.1)
    rendering = Sandbox().render(Job(engine, template, {"text": "abc"}))
    assert rendering.outcome == outcome
    assert cause in rendering.text
    assert echo(7) == "7"


def test_a_stray_byte_passes_but_the_template_cannot_make_one():
    assert echo("\udc80") == "\udc80"
    assert Sandbox().render(Job("hf", "{{ '\\udc80' }}", {})).outcome == "failed"


def test_a_long_conversation_is_not_past_the_limit():
    text = "x" * (2 * sandbox.MAX_CHARACTERS)
    assert echo(text) == text


def test_jobs_that_share_their_time_stop_when_it_is_spent():
    shared, slow = Sandbox(0.05), Job("hf", "{% for a in range(99999) %}{{ a if a < 0 }}{% endfor %}", {})
    outcomes = [shared.render(slow).outcome for _ in range(200)]
    assert outcomes.count("limit") == 1
    assert set(outcomes[outcomes.index("limit") + 1 :]) == {"skipped"}


def test_one_process_serves_every_thread():
    echo(0)
    child = sandbox._worker._child.pid
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(1000))) == [*map(str, range(1000))]
    assert sandbox._worker._child.pid == child


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_fork_gets_its_own_process_even_while_another_thread_renders():
    echo(0)
    child = sandbox._worker._child.pid
    with sandbox._worker._lock:
        pool = multiprocessing.get_context("fork").Pool(2)
    with pool:
        answers = pool.map_async(echo, range(100))
        assert [*map(echo, range(100, 200))] == [*map(str, range(100, 200))]
        assert answers.get(60) == [*map(str, range(100))]
    assert (echo(1), sandbox._worker._child.pid) == ("1", child)


def test_an_interrupted_job_leaves_no_answer_behind(monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    echo(0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sandbox._Worker, "_receive", interrupt)
        echo(1)
    assert echo(2) == "2"


def test_a_process_that_was_killed_meanwhile_is_replaced():
    echo(0)
    sandbox._worker._child.kill()
    sandbox._worker._child.wait()
    assert echo(3) == "3"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_many_large_templates_fit_under_a_cap(tmp_path):
    templates = {f"t{number}": f"{{{{ '{number % 10}' * 1000000 }}}}" for number in range(300)}
    (path,) = ggufvocab.write(with_templates(BPE, templates), tmp_path / "many.gguf")
    script = """
import resource, sys
import ggufvocab
from ggufvocab.audit.probes import probes
vocab, check = ggufvocab.read(sys.argv[1]), ggufvocab.check
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (100 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
probes(vocab)
print(*(finding.message for finding in check(vocab).findings))
"""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, env=environment)
    assert "The file has 301 chat templates, and only 16 were tried." in done.stdout, done.stderr
