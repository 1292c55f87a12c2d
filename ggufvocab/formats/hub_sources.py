"""A tokenizer on the Hub that is named by an address, by hf://, or with a revision."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ggufvocab.base.messages import first_few, printable
from ggufvocab.container import hub_names
from ggufvocab.container.locations import is_on_hub, scheme_of
from ggufvocab.errors import GGUFVocabWarning, SourceError, WrongFormatError

_SUFFIXES = (".json", ".model", ".spm", ".tiktoken")
_FILES = (
    *("tokenizer*.json", "tokenizer.model*", "tekken.json", "*.model", "*.spm", "*.tiktoken", "vocab*", "merges.txt"),
    *("config.json", "generation_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    "additional_chat_templates/*",
)
# Without one of these, a tokenizer loads all the same, and may be another.
_SIDE_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("config.json", "generation_config.json", "chat_template.jinja", "chat_template.json"),
)


class Located(NamedTuple):
    name: str  # what to read
    unread: tuple[str, ...] = ()  # the files that may lie beside it on the Hub, and could not be fetched


def unread_cause(files: Sequence[str]) -> str:
    return (
        f"The Hub cannot be reached, and the cache has no {first_few(files, str, most=len(_SIDE_FILES))}, which the "
        "source may have. Run this once with the Hub in reach and HF_HUB_OFFLINE unset, or give the model's folder."
    )


def names_source_file(name: str) -> bool:
    """Whether `name` is a tokenizer's own file on the Hub, such as hf://owner/repo/tokenizer.json."""
    place = _place(name)
    return place is not None and place.file.endswith(_SUFFIXES)


def is_hub_source(name: str) -> bool:
    """Whether `name` is a tokenizer's own file on the Hub, or a repository there that has no GGUF."""
    if (place := _place(name)) is None or place.quant or (place.file and not place.file.endswith("/")):
        return names_source_file(name)
    from ggufvocab.container.hub import files_of

    return not any(file.endswith(".gguf") for file in files_of(place, printable(str(place))))


def local_source(name: str) -> Located:
    """Downloads a tokenizer that is named by a place on the Hub, and returns its path.

    A repository with no revision or folder becomes `owner/repo`, for AutoTokenizer to fetch. Other names are unchanged.
    """
    if (place := _place(name)) is None:
        if scheme_of(name) in ("http", "https", "hf") and not os.path.lexists(name):
            from ggufvocab.container.remote import without_secrets

            raise SourceError(
                f"{without_secrets(name)} is no repository or file on the Hub.\n"
                "Write it as owner/repo[@revision], or download the tokenizer and give its path."
            )
        return Located(name)
    if place.quant or place.file.endswith(".gguf"):
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, not the tokenizer that one was made from.\n"
            "Give the repository of the original model. To compare two GGUF files, run `ggufvocab diff`."
        )
    if place == hub_names.HubName(place.id):
        return Located(place.id)
    return _downloaded(place)


def fetch_side_files(repository: str) -> tuple[dict[str, Path], tuple[str, ...]]:
    """Fetches the side files that AutoTokenizer does not.

    Returns the path of each one that the repository has, and the names of those that could not be asked for.
    """
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    from ggufvocab.container.hub import failure
    from ggufvocab.container.hub_cache import note_absent, unfetched

    place, is_reachable = hub_names.HubName(repository), True
    absent = []
    # AutoTokenizer has just brought the cache to the latest commit, so what the cache knows is not asked again.
    for file in _SIDE_FILES:
        try:
            if is_reachable and try_to_load_from_cache(repository, file) is None:
                hf_hub_download(repository, file)
        except errors.LocalEntryNotFoundError as error:  # a mirror's plain 404 ends up here too
            cause = error.__cause__
            status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
            if status == 404:
                absent.append(file)
            else:
                is_reachable = False
            if status == 429:  # the report will only say that the Hub could not be reached
                warnings.warn(str(failure(printable(f"{place}/{file}"), error)), GGUFVocabWarning, 2)
        except errors.EntryNotFoundError:
            absent.append(file)
        except Exception as error:  # its HTTP library, and so the kinds of its errors, differ between releases
            raise failure(printable(f"{place}/{file}"), error) from None
    note_absent(place, absent)
    paths = {file: try_to_load_from_cache(repository, file) for file in _SIDE_FILES}
    unread = unfetched(place, (file for file in _SIDE_FILES if file not in absent))
    return {file: Path(path) for file, path in paths.items() if isinstance(path, str)}, tuple(unread)


def _downloaded(place: hub_names.HubName) -> Located:
    """Fetches the tokenizer's files from the folder that `place` is, or lies in."""
    from ggufvocab.container.hub import download, listing_of
    from ggufvocab.container.hub_cache import note_absent, unfetched

    name = printable(str(place))
    files, is_whole = listing_of(place, name)
    folder = PurePosixPath(place.file).parent if place.file in files else PurePosixPath(place.file)
    wanted = [file for file in files if file == place.file or any(_matches(file, folder / glob) for glob in _FILES)]
    if not wanted:
        raise SourceError(f"{name} holds no tokenizer.\nCheck the file's name, its folder and its case.")
    paths = [download(place._replace(file=file)) for file in wanted]
    lacking = [path for file in _SIDE_FILES if (path := str(folder / file)) not in files]
    if is_whole:
        note_absent(place, lacking)
    unread = () if is_whole else tuple(PurePosixPath(file).name for file in unfetched(place, lacking))
    return Located(str(paths[0].parents[wanted[0].count("/")] / place.file), unread)


def _matches(file: str, pattern: PurePosixPath) -> bool:
    return PurePosixPath("/", file).match(f"/{pattern}")


def _place(name: str) -> hub_names.HubName | None:
    with_revision = "@" in name and scheme_of(name) is None and not os.path.lexists(name)
    return hub_names.parse(name) if with_revision or is_on_hub(name) else None
