"""A file on the Hugging Face Hub. huggingface_hub supplies the endpoint, the token, the cache and offline mode."""

import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import requests
from huggingface_hub import (
    HfApi,
    constants,
    get_token,
    hf_hub_download,
    hf_hub_url,
    scan_cache_dir,
    try_to_load_from_cache,
)
from huggingface_hub.errors import CacheNotFound, HfHubHTTPError

from ggufvocab.base.messages import printable
from ggufvocab.container import remote
from ggufvocab.container.hub_names import COMMIT, HubName, choose_model, parse
from ggufvocab.container.remote import RemoteFile, UnreachableError, without_secrets
from ggufvocab.container.source import ByteSource, LocalFile
from ggufvocab.errors import GGUFVocabWarning, SourceError

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def file_location(location: str) -> str:
    """Returns `location` if it names a file, or else that of the model which its repository or folder stands for."""
    place, name = _parse(location), without_secrets(location)
    if place.file and not place.file.endswith("/"):
        return location
    files = [file for file in sorted(files_of(place, name)) if file.startswith(place.file)]
    return str(place._replace(file=choose_model(files, place.quant, name)))


def open_hub(location: str) -> ByteSource:
    """Opens a file on the Hub, or its cached copy if that is current or the Hub cannot be asked."""
    place = _parse(location)
    file = _HubFile(location, place)
    cached = _cached(place, place.revision)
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
    if file.commit and (cached := _cached(place, file.commit)):
        file.close()
        return LocalFile(cached, file.name)
    return file


class _HubFile(RemoteFile):
    def __init__(self, location: str, place: HubName) -> None:
        super().__init__(location)
        self.place, self.server_url = place, constants.ENDPOINT
        self.commit = place.revision if COMMIT.fullmatch(place.revision or "") else None

    def request(self, headers: dict[str, str]) -> requests.Response:
        place, timeout = self.place, constants.HF_HUB_DOWNLOAD_TIMEOUT
        url = hf_hub_url(place.id, place.file, repo_type=place.type, revision=self.commit or place.revision)
        return self.session.get(url, headers=headers, auth=_authorize, stream=True, timeout=timeout)

    def stamp_of(self, response: requests.Response) -> str:
        """Returns the commit, to which every later request is pinned so that a push cannot mix two versions."""
        commits = (hop.headers.get("X-Repo-Commit", "") for hop in (*response.history, response))
        self.commit = self.commit or next(filter(COMMIT.fullmatch, commits), None)
        if not self.commit:
            return super().stamp_of(response)
        self.location = str(self.place._replace(revision=self.commit))
        return self.commit

    def refusal(self, response: requests.Response) -> SourceError:
        return _refusal(self.name, response)


def _authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
    # requests drops the header at a redirect to another origin, such as the Hub's CDN.
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        request.headers["Authorization"] = f"Bearer {token}"
    return request


def files_of(place: HubName, name: str) -> list[str]:
    """Returns the repository's files, or the cached ones where the Hub cannot be asked."""
    return listing_of(place, name)[0]


def listing_of(place: HubName, name: str) -> tuple[list[str], bool]:
    """Returns what `files_of` does, and whether that is the Hub's whole list and not the cache's."""
    problem = _offline(name)
    if not constants.HF_HUB_OFFLINE:
        try:
            return _ask_for_files(place), True
        except Exception as error:
            problem = failure(name, error)
        if not isinstance(problem, UnreachableError):
            raise problem
    if cached := _cached_files(place):
        return cached, False
    raise problem


def _ask_for_files(place: HubName) -> list[str]:
    """Asks the Hub for a repository's files, and once more if it asks for a short wait."""
    ask = partial(
        HfApi(constants.ENDPOINT).repo_info,
        place.id,
        repo_type=place.type,
        revision=place.revision,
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


def download(place: HubName) -> Path:
    """Fetches a small file into huggingface_hub's cache."""
    try:
        return Path(hf_hub_download(place.id, place.file, repo_type=place.type, revision=place.revision))
    except Exception as error:
        raise failure(printable(str(place)), error) from None


def failure(name: str, error: BaseException) -> SourceError:
    """Returns our error for one of huggingface_hub, whose HTTP library and so whose errors differ between releases."""
    if constants.HF_HUB_OFFLINE:
        return _offline(name)
    for cause in remote.causes_of(error):
        if isinstance(cause, HfHubHTTPError):
            return _refusal(name, cause.response)
    return remote.failure(name, error, constants.ENDPOINT)


def _cached_files(place: HubName) -> list[str]:
    with suppress(CacheNotFound, OSError, ValueError):
        return [
            Path(file.file_path).relative_to(revision.snapshot_path).as_posix()
            for repository in scan_cache_dir(constants.HF_HUB_CACHE).repos
            if (repository.repo_id, repository.repo_type) == (place.id, place.type)
            for revision in repository.revisions
            if (place.revision or "main") in (revision.commit_hash, *revision.refs)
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
    if place := parse(location):
        return place
    raise SourceError(
        f"{without_secrets(location)} names no file on the Hub.\n"
        "Write it as hf://owner/repo[@revision]/file.gguf, or as owner/repo:Q4_K_M."
    )


def _cached(place: HubName, revision: str | None) -> str | None:
    try:
        found = try_to_load_from_cache(place.id, place.file, revision=revision, repo_type=place.type)
    except (OSError, ValueError):
        return None
    return found if isinstance(found, str) else None
