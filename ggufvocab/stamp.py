"""Keeps a stale compiled module from shadowing an edited source file."""

import zlib
from collections.abc import Iterable
from pathlib import Path

NAME = "build-stamp.txt"
REBUILD = "Run `pip install -e .` in the checkout."


def checksums(package: Path, sources: Iterable[Path]) -> str:
    return "".join(f"{zlib.crc32(path.read_bytes())} {path.relative_to(package).as_posix()}\n" for path in sources)


def require_fresh_build(package: Path) -> None:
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
