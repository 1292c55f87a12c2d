"""A file on the Hugging Face Hub. huggingface_hub supplies the endpoint, the token, the cache and offline mode."""

import re
import warnings
from contextlib import AbstractContextManager
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import HfUri, constants, get_session, get_token, hf_hub_url, parse_hf_uri, try_to_load_from_cache

from ggufvocab.container.remote import RemoteFile, UnreachableError, without_secrets
from ggufvocab.container.source import ByteSource, LocalFile
from ggufvocab.errors import GGUFVocabWarning, SourceError

_COMMIT = re.compile(r"[0-9a-f]{40}")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def is_hub_url(url: str) -> bool:
    """Whether `url` is a file's page or download link on the Hub."""
    try:
        on_hub = url.startswith(constants.ENDPOINT + "/") or urlsplit(url).netloc in ("huggingface.co", "hf.co")
        return on_hub and bool(_parse(url))
    except (SourceError, ValueError):
        return False


def open_hub(location: str) -> ByteSource:
    uri = _parse(location)
    remote = _HubFile(location, uri)
    cached = _cached(uri, uri.revision)
    if cached and (constants.is_offline_mode() or remote.commit):
        return LocalFile(cached, remote.name)
    if constants.is_offline_mode():
        raise SourceError(
            f"{remote.name} is not in the Hugging Face cache, and offline mode is on.\nUnset HF_HUB_OFFLINE."
        )
    waits = remote.retry_waits
    remote.retry_waits = () if cached else waits
    try:
        remote.open()
    except UnreachableError:
        if not cached:
            raise
        warnings.warn(f"The Hub cannot be reached; using the cached copy of {remote.name}.", GGUFVocabWarning, 2)
        return LocalFile(cached, remote.name)
    remote.retry_waits = waits
    if remote.commit and (cached := _cached(uri, remote.commit)):
        remote.close()
        return LocalFile(cached, remote.name)
    return remote


class _HubFile(RemoteFile):
    def __init__(self, location: str, uri: HfUri) -> None:
        super().__init__(location)
        self.uri = uri
        self.commit = uri.revision if _COMMIT.fullmatch(uri.revision or "") else None

    def request(self, headers: dict[str, str]) -> AbstractContextManager[httpx2.Response]:
        uri = self.uri
        url = hf_hub_url(uri.id, uri.path_in_repo, repo_type=uri.type, revision=self.commit or uri.revision)
        # httpx2 drops Authorization at a redirect to another origin, such as the Hub's CDN.
        if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
            headers = {**headers, "Authorization": f"Bearer {token}"}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        return get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout)

    def stamp_of(self, response: httpx2.Response) -> str:
        """The commit, to which every later request is pinned so that a push cannot mix two versions."""
        commits = (hop.headers.get("X-Repo-Commit", "") for hop in (*response.history, response))
        self.commit = self.commit or next(filter(_COMMIT.fullmatch, commits), None)
        if not self.commit:
            return super().stamp_of(response)
        self.location = f"hf://{self.uri.type}s/{self.uri.id}@{self.commit}/{self.uri.path_in_repo}"
        return self.commit

    def refusal(self, response: httpx2.Response) -> SourceError:
        code, status = response.headers.get("X-Error-Code"), response.status_code
        if code == "GatedRepo":
            cause, step = "its repository is gated", f"Accept its terms on the model's page, then {_LOG_IN}."
        elif code == "RevisionNotFound":
            cause, step = "its repository has no such revision", "Give a branch, a tag or a commit after the @."
        elif code == "EntryNotFound":
            cause, step = "its repository has no such file", "Check the file's name, its folder and its case."
        elif "Invalid credentials" in response.headers.get("X-Error-Message", ""):
            cause, step = "the Hub rejects the token", f"Get a new token, then {_LOG_IN}."
        elif code == "RepoNotFound" or status == 401:
            cause, step = (
                "its repository does not exist or is private",
                f"Check the name; for a private one, {_LOG_IN}.",
            )
        else:
            return super().refusal(response)
        return SourceError(f"{self.name} cannot be fetched: {cause}.\n{step}")


def _parse(location: str) -> HfUri:
    try:
        uri = parse_hf_uri(location, constants.ENDPOINT)
        if uri.path_in_repo and uri.type != "bucket":
            return uri
    except ValueError:
        pass
    raise SourceError(
        f"{without_secrets(location)} names no file on the Hub.\nWrite it as hf://owner/repo[@revision]/file.gguf."
    )


def _cached(uri: HfUri, revision: str | None) -> str | None:
    try:
        found = try_to_load_from_cache(uri.id, uri.path_in_repo, revision=revision, repo_type=uri.type)
    except (OSError, ValueError):
        return None
    return found if isinstance(found, str) else None
