"""Keeps a stale compiled module from shadowing an edited source file."""

import zlib
from collections.abc import Iterable
from pathlib import Path

NAME = "build-stamp.txt"
REBUILD = "Run `python scripts/rebuild.py` in the checkout, or `pip install -e .` the first time."


def compiled_sources(package: Path) -> list[Path]:
    """The modules that are compiled: those that import `cython`."""
    return sorted(path for path in package.rglob("*.py") if "\nimport cython\n" in path.read_text(encoding="utf-8"))


def checksums(package: Path, sources: Iterable[Path]) -> str:
    """The text of a stamp: a line for each source, with its checksum and its path within the package."""
    return "".join(f"{zlib.crc32(path.read_bytes())} {path.relative_to(package).as_posix()}\n" for path in sources)


def require_fresh_build(package: Path) -> None:
    """Raises ImportError unless each source in the stamp is as it was when it was compiled."""
    try:
        lines = (package / NAME).read_text(encoding="utf-8").splitlines(keepends=True)
    except FileNotFoundError:
        raise ImportError(
            f"{package} has not been compiled. {REBUILD} For an installed copy, run Python elsewhere."
        ) from None
    for line in lines:
        source = package / line.split()[1]
        if not source.exists() or checksums(package, [source]) != line:
            raise ImportError(f"{source} has changed since it was compiled. {REBUILD}")
