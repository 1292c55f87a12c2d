"""The Hugging Face Hub: a file's bytes, and a repository's GGUFs, model card and history.

huggingface_hub supplies the endpoint, the token, the cache and offline mode.
"""

import json
import re
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
import requests
from huggingface_hub import (
    HfApi,
    constants,
    get_token,
    hf_hub_download,
    hf_hub_url,
    metadata_load,
    scan_cache_dir,
    try_to_load_from_cache,
)
from huggingface_hub.errors import CacheNotFound, EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

from ggufvocab.base.messages import printable
from ggufvocab.errors import GGUFVocabWarning, SourceError
from ggufvocab.locations import hub, hub_names, remote
from ggufvocab.locations.hub_names import COMMIT, HubName, choose_model, parse
from ggufvocab.locations.local import ByteSource, LocalFile
from ggufvocab.locations.remote import RemoteFile, UnreachableError, without_secrets

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
# In the order in which transformers prefers them.
_TEMPLATE_FILES = ("chat_template.jinja", "tokenizer_config.json", "chat_template.json")
MOST_COMMITS = 50


def file_location(location: str) -> str:
    """Returns `location` if it names a file, or else that of the model which its repository or folder stands for."""
    address, name = _parse(location), without_secrets(location)
    if address.file and not address.file.endswith("/"):
        return location
    files = [file for file in sorted(listing_of(address, name)[0]) if file.startswith(address.file)]
    return str(address._replace(file=choose_model(files, address.quant, name)))


def open_hub(location: str) -> ByteSource:
    """Opens a file on the Hub, or its cached copy if that is current or the Hub cannot be asked."""
    address = _parse(location)
    file = _HubFile(location, address)
    cached = _cached(address, address.revision)
    if cached and (constants.HF_HUB_OFFLINE or file.commit):
        return LocalFile(cached, file.name)
    if constants.HF_HUB_OFFLINE:
        raise _offline(file.name)
    if cached:  # with a copy at hand, there is no reason to wait
        file.adapter.max_retries = remote.RETRY.new(total=0)
    try:
        file.open()
    except UnreachableError as error:
        if not cached:
            raise
        warnings.warn(f"{error}\nThe cached copy is used, and may be out of date.", GGUFVocabWarning, 2)
        return LocalFile(cached, file.name)
    file.adapter.max_retries = remote.RETRY
    if file.commit and (cached := _cached(address, file.commit)):
        file.close()
        return LocalFile(cached, file.name)
    return file


class _HubFile(RemoteFile):
    def __init__(self, location: str, address: HubName) -> None:
        super().__init__(location)
        self.address, self.server_url = address, constants.ENDPOINT
        self.commit = address.revision if COMMIT.fullmatch(address.revision or "") else None

    def request(self, headers: dict[str, str]) -> requests.Response:
        address, timeout = self.address, constants.HF_HUB_DOWNLOAD_TIMEOUT
        url = hf_hub_url(address.id, address.file, repo_type=address.type, revision=self.commit or address.revision)
        return self.session.get(url, headers=headers, auth=_authorize, stream=True, timeout=timeout)

    def stamp_of(self, response: requests.Response) -> str:
        """Returns the commit, to which every later request is pinned so that a push cannot mix two versions."""
        commits = (hop.headers.get("X-Repo-Commit", "") for hop in (*response.history, response))
        self.commit = self.commit or next(filter(COMMIT.fullmatch, commits), None)
        if not self.commit:
            return super().stamp_of(response)
        self.location = str(self.address._replace(revision=self.commit))
        return self.commit

    def refusal(self, response: requests.Response) -> SourceError:
        return _refusal(self.name, response)


def _authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
    # requests drops the header at a redirect to another origin, such as the Hub's CDN.
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        request.headers["Authorization"] = f"Bearer {token}"
    return request


def listing_of(address: HubName, name: str) -> tuple[list[str], bool]:
    """Returns the repository's files and True or, where the Hub cannot be asked, the cached ones and False."""
    problem = _offline(name)
    if not constants.HF_HUB_OFFLINE:
        try:
            return _ask_for_files(address), True
        except Exception as error:
            problem = failure(name, error)
        if not isinstance(problem, UnreachableError):
            raise problem
    if cached := _cached_files(address):
        return cached, False
    raise problem


def _ask_for_files(address: HubName) -> list[str]:
    """Asks the Hub for a repository's files, and once more if it asks for a short wait."""
    ask = partial(
        HfApi(constants.ENDPOINT).repo_info,
        address.id,
        repo_type=address.type,
        revision=address.revision,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
    )
    try:
        return _file_names(ask())
    except HfHubHTTPError as error:
        wait = remote.requested_wait(error.response.status_code, error.response.headers)
        if wait is None or wait > remote.MAX_WAIT_SECONDS:
            raise
    time.sleep(wait)
    return _file_names(ask())


def _file_names(info: Any) -> list[str]:
    return [file.rfilename for file in getattr(info, "siblings", None) or ()]


def download_folder(address: HubName, patterns: Sequence[str], optional: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """Fetches the files that match `patterns` from the folder that `address` is or lies in, into the Hub's cache.

    Returns the path of `address` there, and the names of the `optional` files that could not be asked for.
    """
    name = printable(str(address))
    files, is_whole = listing_of(address, name)
    folder = PurePosixPath(address.file).parent if address.file in files else PurePosixPath(address.file)
    patterns = [f"/{folder / pattern}" for pattern in patterns]
    wanted = [file for file in files if file == address.file or any(map(PurePosixPath("/", file).match, patterns))]
    if not wanted:
        raise SourceError(f"{name} holds no tokenizer.\nCheck the file's name, its folder and its case.")
    paths = [download(address._replace(file=file)) for file in wanted]
    lacking = [path for file in optional if (path := str(folder / file)) not in files]
    if is_whole:
        note_absent(address, lacking)
    unread = () if is_whole else tuple(PurePosixPath(file).name for file in unfetched(address, lacking))
    return str(paths[0].parents[wanted[0].count("/")] / address.file), unread


def download(address: HubName) -> Path:
    """Fetches a small file into the Hub's cache, unless it is there, and returns its path."""
    try:
        return Path(hf_hub_download(address.id, address.file, repo_type=address.type, revision=address.revision))
    except Exception as error:
        raise failure(printable(str(address)), error) from None


def fetch_side_files(repository: str, files: Sequence[str]) -> tuple[dict[str, Path], tuple[str, ...]]:
    """Fetches those of `files` that AutoTokenizer has not.

    Returns the path of each one that the repository has, and the names of those that could not be asked for.
    """
    address, is_reachable = HubName(repository), True
    absent = []
    # AutoTokenizer has just brought the cache to the latest commit, so what the cache knows is not asked again. The
    # rest is asked of that very commit, since after a push the answer would move the cache away from those files.
    with suppress(OSError):
        address = address._replace(revision=_cached_commit(address))
    cached = partial(try_to_load_from_cache, repository, revision=address.revision)
    for file in files:
        try:
            if is_reachable and cached(file) is None:
                hf_hub_download(repository, file, revision=address.revision)
        except LocalEntryNotFoundError as error:  # a mirror's plain 404 ends up here too
            cause = error.__cause__
            status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else None
            if status == 404:
                absent.append(file)
            else:
                is_reachable = False
            if status == 429:  # the report will only say that the Hub could not be reached
                warnings.warn(str(failure(printable(f"{HubName(repository)}/{file}"), error)), GGUFVocabWarning, 2)
        except EntryNotFoundError:
            absent.append(file)
        except Exception as error:  # its HTTP library, and so the kinds of its errors, differ between releases
            raise failure(printable(f"{HubName(repository)}/{file}"), error) from None
    note_absent(address, absent)
    paths = {file: cached(file) for file in files}
    unread = unfetched(address, (file for file in files if file not in absent))
    return {file: Path(path) for file, path in paths.items() if isinstance(path, str)}, tuple(unread)


def failure(name: str, error: BaseException) -> SourceError:
    """Returns our error for one of huggingface_hub, whose HTTP library and so whose errors differ between releases."""
    if constants.HF_HUB_OFFLINE:
        return _offline(name)
    for cause in remote.causes_of(error):
        # Before version 1, its error for a file that is not in the cache is of this class too, with no response.
        if isinstance(cause, HfHubHTTPError) and cause.response is not None:
            return _refusal(name, cause.response)
    return remote.failure(name, error, constants.ENDPOINT)


def _cached_files(address: HubName) -> list[str]:
    with suppress(CacheNotFound, OSError, ValueError):
        return [
            Path(file.file_path).relative_to(revision.snapshot_path).as_posix()
            for repository in scan_cache_dir(constants.HF_HUB_CACHE).repos
            if (repository.repo_id, repository.repo_type) == (address.id, address.type)
            for revision in repository.revisions
            if (address.revision or "main") in (revision.commit_hash, *revision.refs)
            for file in revision.files
        ]
    return []


def _offline(name: str) -> SourceError:
    return SourceError(f"{name} is not in the Hugging Face cache, and offline mode is on.\nUnset HF_HUB_OFFLINE.")


def _refusal(name: str, response: Any) -> SourceError:
    code, status = response.headers.get("X-Error-Code"), response.status_code
    if code == "GatedRepo":
        cause, step = "its repository is gated", f"Accept its terms on the model's page, then {_LOG_IN}."
    elif code == "RevisionNotFound":
        cause, step = "its repository has no such revision", "Give a branch, a tag or a commit after the @."
    elif code == "EntryNotFound":
        cause, step = "its repository has no such file", "Check the file's name, its folder and its case."
    elif status == 401 and code is None and "Authorization" in response.request.headers:
        cause, step = "the Hub rejects the token", f"Get a new token, then {_LOG_IN}."
    elif code == "RepoNotFound" or status == 401:
        cause, step = (
            "its repository does not exist or is private",
            f"Check the name; for a private one, {_LOG_IN}.",
        )
    else:
        error = remote.refusal(name, status, response.headers, "the Hub")
        if status == 429 and "Authorization" not in response.request.headers:
            return UnreachableError(f"{error} For a higher limit, {_LOG_IN}.")
        return error
    return SourceError(f"{name} cannot be fetched: {cause}.\n{step}")


def _parse(location: str) -> HubName:
    if address := parse(location):
        return address
    raise SourceError(
        f"{without_secrets(location)} names no file on the Hub.\n"
        "Write it as hf://owner/repo[@revision]/file.gguf, or as owner/repo:Q4_K_M."
    )


def _cached(address: HubName, revision: str | None) -> str | None:
    try:
        found = try_to_load_from_cache(address.id, address.file, revision=revision, repo_type=address.type)
    except (OSError, ValueError):
        return None
    return found if isinstance(found, str) else None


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
    return Path(constants.HF_ASSETS_CACHE, "ggufvocab", "absent", _cache_name(address), _cached_commit(address))


def _cached_commit(address: HubName) -> str:
    """Returns the commit that the cache takes the address's revision for. Raises OSError if it knows none."""
    revision = address.revision or "main"
    if COMMIT.fullmatch(revision):
        return revision
    return Path(constants.HF_HUB_CACHE, _cache_name(address), "refs", revision).read_text(encoding="ascii")


def _cache_name(address: HubName) -> str:
    return f"{address.type}s--{address.id.replace('/', '--')}"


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
