"""Today's chat models from the shared data: each has a `source` folder, and most llama.cpp's `official.gguf`."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

from support import shared_data


@cache
def _scratch():
    return tempfile.TemporaryDirectory()  # removed when the process ends


@cache
def family(name):
    """The folder of one family, unpacked once in a process. Tests must not change it."""
    [archive] = (shared_data() / "families").glob(f"{name}.t*")
    shutil.unpack_archive(archive, _scratch().name, filter="data")
    return Path(_scratch().name) / name
