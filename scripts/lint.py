"""Lints the code, checks its formatting and checks its types. Each tool runs, even if an earlier one has failed."""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKS = ["ruff check .", "ruff format --check .", "mypy"]
FIXES = ["ruff check --fix .", "ruff format .", "mypy"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="format the code, and apply ruff's safe fixes")
    commands = FIXES if parser.parse_args().fix else CHECKS
    statuses = [subprocess.call([sys.executable, "-m", *command.split()], cwd=ROOT) for command in commands]
    return 1 if any(statuses) else 0


if __name__ == "__main__":
    sys.exit(main())
