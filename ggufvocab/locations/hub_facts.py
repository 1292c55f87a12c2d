"""What the Hub says of a repository beyond a file's bytes: its GGUFs, its model card and its history."""

import json
import re
import warnings
from collections.abc import Iterator
from datetime import date
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import HfApi, constants, metadata_load

from ggufvocab.base.messages import printable
from ggufvocab.errors import GGUFVocabWarning
from ggufvocab.locations import hub, hub_names
from ggufvocab.locations.hub_names import HubName

_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
# In the order in which transformers prefers them.
_TEMPLATE_FILES = ("chat_template.jinja", "tokenizer_config.json", "chat_template.json")
MOST_COMMITS = 50


def files_of(address: HubName) -> list[str]:
    """Returns the names of a repository's files or, where the Hub cannot be asked, of those in the cache."""
    return hub.listing_of(address, printable(str(address)))[0]


def gguf_locations(location: str) -> list[str]:
    """Returns each GGUF in a repository or a folder of one, with one shard for a split model.

    Returns none if `location` names a file or a quantization.
    """
    address = hub_names.parse(location)
    if address is None or address.quant or (address.file and not address.file.endswith("/")):
        return []
    name = printable(str(address))
    files, is_whole = hub.listing_of(address, name)
    if not is_whole:
        message = f"The Hub cannot be asked what {name} holds, so only its files in the cache are read."
        warnings.warn(message, GGUFVocabWarning, stacklevel=2)
    return [
        str(address._replace(file=file))
        for file in sorted(files)
        if file.startswith(address.file) and file.lower().endswith(".gguf") and not _LATER_SHARD.search(file)
    ]


def origin_in_cache(path: Path) -> HubName | None:
    """If `path` lies in a snapshot of a Hugging Face cache, returns where on the Hub it came from."""
    for snapshot in path.absolute().parents:
        repository = re.fullmatch(r"models--(.+?)--(.+)", snapshot.parent.parent.name)
        if repository and snapshot.parent.name == "snapshots":
            return hub_names.parse(
                f"hf://{repository[1]}/{repository[2]}/{path.absolute().relative_to(snapshot).as_posix()}"
            )
    return None


def card_of(address: HubName) -> dict[str, Any]:
    """Returns the metadata of a repository's model card. It is empty if there is none that parses."""
    if "README.md" not in files_of(address):
        return {}
    path = hub.download(address._replace(file="README.md"))
    try:
        return metadata_load(path) or {}
    except Exception:  # YAML's errors have no common base with Python's
        return {}


def template_history(address: HubName) -> Iterator[tuple[date, str | None]]:
    """Yields the day and the default chat template of each of a model's latest commits, the newest first."""
    try:
        commits = HfApi(constants.ENDPOINT).list_repo_commits(address.id, revision=address.revision)
    except Exception as error:  # its HTTP library, and so the kinds of its errors, differ between releases
        raise hub.failure(f"The history of {printable(str(address))}", error) from None
    for commit in commits[:MOST_COMMITS]:
        yield commit.created_at.date(), _template_at(address._replace(revision=commit.commit_id))


def _template_at(address: HubName) -> str | None:
    files = files_of(address)
    named = PurePosixPath(address.file)
    folder = named.parent if address.file in files else named
    for file in (str(folder / name) for name in _TEMPLATE_FILES):
        if file in files and (template := _template_in(hub.download(address._replace(file=file)))):
            return template
    return None


def _template_in(path: Path) -> str | None:
    try:
        text = path.read_text(encoding="utf-8")
        template = text if path.suffix == ".jinja" else json.loads(text)["chat_template"]
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}["default"]
    except (ValueError, LookupError, TypeError, RecursionError):  # an old commit may hold a broken file
        return None
    return template if isinstance(template, str) else None
