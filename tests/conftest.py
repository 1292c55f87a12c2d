"""Shared fixtures, the `--quick` loop, and the summary of what was skipped. CONTRIBUTING.md says how to run tests."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from slow_tests import SLOW
from support import ROOT, shared_data

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["TRANSFORMERS_VERBOSITY"] = "warning"  # as the command sets it


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests, and those that need a reference")


def pytest_configure(config):
    # A test asks for its references as it runs, often for some parameters only, so it is the test that then skips.
    if config.getoption("quick"):
        for variable in [name for name in os.environ if name.startswith("GGUFVOCAB_TEST_")]:
            del os.environ[variable]


def pytest_ignore_collect(collection_path, config):
    """Importing the slow files only to deselect their tests would take seconds."""
    if config.getoption("quick") and any(collection_path == ROOT / "tests" / name for name in SLOW):
        return True
    return None


def pytest_itemcollected(item):
    path = item.nodeid.partition("::")[0].removeprefix("tests/")
    if path in SLOW or f"{path}::{item.originalname}" in SLOW:
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_terminal_summary(terminalreporter, config):
    """Prints one line for each reason to skip. `-rs` lists the tests."""
    if config.getoption("quick"):
        terminalreporter.line("--quick leaves out the slow tests, and skips those that need a reference.")
        return
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:>5} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session")
def shared():
    return shared_data()


@pytest.fixture(scope="session")
def faults(shared, tmp_path_factory):
    """The folder of faulty and damaged files that the shared data's script writes."""
    folder = tmp_path_factory.mktemp("faults")
    subprocess.run([sys.executable, "-B", shared / "faults/make_faults.py", folder], check=True)
    return folder
