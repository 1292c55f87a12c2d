"""Compiles every module that imports `cython`. The rest of the packaging is in pyproject.toml."""

import os
import runpy
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

PACKAGE = Path("ggufvocab")
STAMP = runpy.run_path(str(PACKAGE / "base/stamp.py"))
COMPILED = STAMP["compiled_sources"](PACKAGE)
# Taken before compiling, so that an edit made during the build counts as stale.
CHECKSUMS = STAMP["checksums"](PACKAGE, [*COMPILED, *sorted(PACKAGE.rglob("*.pxd"))])
# scripts/rebuild.py lists the stale modules here, and the others are then left as they are.
ONLY = os.environ.get("GGUFVOCAB_COMPILE_ONLY")
TO_COMPILE = COMPILED if ONLY is None else [Path(name) for name in ONLY.split()]
NO_COMPILER = (
    "error: ggufvocab needs a C compiler and Python's headers to install from source, and found none that works.\n"
    "       Debian or Ubuntu: apt install gcc python3-dev. macOS: xcode-select --install.\n"
    "       Windows: install Microsoft C++ Build Tools. Then run the same command again."
)


class Build(build_ext):
    def build_extensions(self) -> None:
        self.require_compiler()
        if self.compiler.compiler_type != "msvc":
            for extension in self.extensions:
                # Fused multiply-adds would round differently from the references.
                extension.extra_compile_args += ["-ffp-contract=off", "-fno-strict-aliasing"]
                if "-fsanitize" not in os.environ.get("CFLAGS", ""):
                    extension.extra_compile_args += ["-O3", "-g0"]
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath("ggufvocab.ugm")).parent
        (package / STAMP["NAME"]).write_text(CHECKSUMS, encoding="utf-8")

    def require_compiler(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <Python.h>\n")
            try:
                self.compiler.compile([str(probe)], output_dir=folder)
            except (CCompilerError, ExecError, PlatformError, OSError):
                raise SystemExit(NO_COMPILER) from None


setup(
    cmdclass={"build_ext": Build},
    ext_modules=cythonize(
        [Extension(".".join(path.with_suffix("").parts), [path.as_posix()]) for path in TO_COMPILE],
        build_dir="build/c",
        force=ONLY is not None,
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False, "infer_types": True},
    ),
)
