"""The suite's own rules: tests share code through tests/helpers alone, and the files that name tests are up to date."""

import ast
import re
import tomllib

from slow_tests import SLOW
from support import ROOT

TESTS = ROOT / "tests"


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


def test_tests_do_not_import_from_tests():
    found = {
        (path.relative_to(TESTS).as_posix(), module)
        for path in TESTS.rglob("*.py")
        for module in imported_modules(path)
        if re.search(r"^\.|^tests\b|^conftest$|\btest_", module)
    }
    found.discard(("authoring/test_bridge.py", "test_pipelines"))  # it takes `library`, which is in `support`
    assert found == set()


def test_helpers_lie_in_their_folder():
    others = [path for path in TESTS.rglob("*.py") if not path.name.startswith("test_") and path.name != "conftest.py"]
    assert {path.parent for path in others} == {TESTS / "helpers"}


def test_the_list_of_slow_tests_names_tests_that_exist():
    existing = set()
    for path in TESTS.rglob("test_*.py"):
        name = path.relative_to(TESTS).as_posix()
        functions = re.findall(r"^ *def (test_\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        existing |= {name, *(f"{name}::{function}" for function in functions)}
    assert SLOW - existing == set()


def test_cibuildwheel_runs_tests_that_exist():
    command = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["cibuildwheel"]["test-command"]
    paths = re.findall(r"\{project\}/(\S+)", command)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
