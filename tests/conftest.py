import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings
from support import shared_data

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


@pytest.fixture(scope="session")
def shared():
    return shared_data()


@pytest.fixture(scope="session")
def faults(shared, tmp_path_factory):
    """The folder of faulty and damaged files that the shared data's script writes."""
    folder = tmp_path_factory.mktemp("faults")
    subprocess.run([sys.executable, "-B", shared / "faults/make_faults.py", folder], check=True)
    return folder
