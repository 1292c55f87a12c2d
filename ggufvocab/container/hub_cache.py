"""Which files a repository is known to lack."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, try_to_load_from_cache

from ggufvocab.container.hub_names import COMMIT, HubName


def note_absent(address: HubName, files: Iterable[str]) -> None:
    """Records that the cached commit lacks these files, for when the Hub cannot be asked.

    huggingface_hub notes that in `.no_exist`, but not for a mirror's plain 404, nor for a file that a listing left out.
    Our notes of those go among its assets, where a mirror's mistake cannot mislead another program.
    """
    with suppress(OSError):
        for file in files:
            (note := _notes(address) / file).parent.mkdir(parents=True, exist_ok=True)
            note.touch()


def unfetched(address: HubName, files: Iterable[str]) -> list[str]:
    """Returns those of `files` that the cache lacks and the repository may have."""
    where: dict[str, Any] = {"repo_type": address.type, "revision": address.revision}
    found = [file for file in files if try_to_load_from_cache(address.id, file, **where) is None]
    with suppress(OSError):
        found = [file for file in found if not (_notes(address) / file).is_file()]
    # In newer releases, downloading a whole repository leaves its list of files.
    if found and (listing := getattr(huggingface_hub, "get_cached_repo_tree", None)):
        with suppress(Exception):  # the error for a missing list is as new
            listed = {entry.path for entry in listing(address.id, **where)}
            return [file for file in found if file in listed]
    return found


def _notes(address: HubName) -> Path:
    repository, revision = f"{address.type}s--{address.id.replace('/', '--')}", address.revision or "main"
    ref = Path(constants.HF_HUB_CACHE, repository, "refs", revision)
    commit = revision if COMMIT.fullmatch(revision) else ref.read_text(encoding="ascii")
    return Path(constants.HF_ASSETS_CACHE, "ggufvocab", "absent", repository, commit)
