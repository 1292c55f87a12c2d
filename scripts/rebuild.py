"""Compiles again, in place, just the modules that have changed since the last build, and refreshes the build stamp.

    python scripts/rebuild.py

A module has changed if its source has, or any .pxd file that it reads. It needs Cython, setuptools and a C compiler.
"""

import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

PACKAGE = Path("ggufvocab")
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def stale_modules(modules: list[Path], changed: set[Path]) -> list[Path]:
    """Those of `modules` that have no binary, or that depend on one of the `changed` files."""
    from Cython.Build.Dependencies import create_dependency_tree

    tree = create_dependency_tree()  # type: ignore[no-untyped-call]
    stale = []
    for module in modules:
        sources = {Path(name).resolve() for name in tree.all_dependencies(str(module))}
        if sources & changed or not module.with_suffix(SUFFIX).exists():
            stale.append(module)
    return stale


def main() -> int:
    os.chdir(Path(__file__).resolve().parents[1])
    stamp = runpy.run_path(str(PACKAGE / "base/stamp.py"))  # a stale package refuses to be imported
    stamp_file = PACKAGE / stamp["NAME"]
    built = stamp_file.read_text(encoding="utf-8").splitlines(keepends=True) if stamp_file.exists() else []
    modules = stamp["compiled_sources"](PACKAGE)
    sources = [*modules, *sorted(PACKAGE.rglob("*.pxd"))]
    changed = {source.resolve() for source in sources if stamp["checksums"](PACKAGE, [source]) not in built}

    # The binary of a module that is gone, or is now plain Python, would still be imported.
    for binary in set(PACKAGE.rglob(f"*{SUFFIX}")) - {module.with_suffix(SUFFIX) for module in modules}:
        binary.unlink()

    stale = stale_modules(modules, changed)
    print(f"Compiling {len(stale)} of {len(modules)} modules.", flush=True)
    if not stale:
        stamp_file.write_text(stamp["checksums"](PACKAGE, sources), encoding="utf-8")
        return 0
    environment = os.environ | {"GGUFVOCAB_COMPILE_ONLY": " ".join(module.as_posix() for module in stale)}
    return subprocess.call([sys.executable, "setup.py", "-q", "build_ext", "--inplace", "--force"], env=environment)


if __name__ == "__main__":
    sys.exit(main())
