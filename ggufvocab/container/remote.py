"""A file on an HTTP server, fetched by ranges and only as far as it is read."""

import re
import ssl
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cache
from http.client import responses
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ggufvocab.container.source import UNKNOWN_SIZE, changed
from ggufvocab.errors import SourceError
from ggufvocab.escape import printable

TIMEOUT_SECONDS = 15.0
RETRY = urllib3.Retry(
    total=3,
    other=0,  # a bad certificate stays bad
    backoff_factor=0.5,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    retry_after_max=30,
    raise_on_status=False,
)
# A header gives no length, so ranges double between these sizes: few requests, and little fetched past its end.
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 1 << 21


class UnreachableError(SourceError):
    """A server did not answer, or kept failing."""


class _Adapter(HTTPAdapter):
    """Trusts the system's certificates too. Left alone, requests knows only its own."""

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": _trusted()} if host["scheme"] == "https" else pool


_trusted = cache(ssl.create_default_context)


def without_secrets(url: str) -> str:
    """`url` for a message. A password or a signed query would give access to whoever reads the log."""
    return printable(re.sub(r"(?<=://)[^/]*@|[?#].*", "", url, flags=re.DOTALL))


def unreachable(name: str, cause: str) -> UnreachableError:
    return UnreachableError(f"{name} cannot be fetched: {cause}.\nCheck the address and the network, then try again.")


def refusal(name: str, status: int) -> SourceError:
    cause = f"the server answers {status} {responses.get(status, '')}".strip()
    if status in RETRY.status_forcelist:
        return unreachable(name, cause)
    private = "Use a link that needs no login or has not expired, or download the file."
    return SourceError(f"{name} cannot be fetched: {cause}.\n{private if status in (401, 403) else 'Check the URL.'}")


def failure(name: str, error: BaseException) -> SourceError:
    """Only the system's own words are passed on. An HTTP library's may quote a signed address or a token."""
    if isinstance(error, requests.TooManyRedirects):
        return SourceError(f"{name} cannot be fetched: the server redirects without end.\nCheck the address.")
    if isinstance(error, ValueError):
        return SourceError(f"{name} cannot be fetched: the address or the token is malformed.\nCheck both.")
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return unreachable(name, "the server timed out")
    return unreachable(name, printable(getattr(error, "strerror", None) or "the connection broke"))


class RemoteFile:
    def __init__(self, url: str) -> None:
        self.location, self.name = url, without_secrets(url)
        self.size, self.stamp = UNKNOWN_SIZE, ""
        self.adapter = _Adapter(max_retries=RETRY)
        self.session = requests.Session()
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, self.adapter)
        self._buffer = bytearray()
        self._header = self._stream(0, to_the_end=False)
        self._answered = False

    def open(self) -> "RemoteFile":
        try:
            self.prefix(1 << 12)
        except BaseException:
            self.close()
            raise
        return self

    def prefix(self, size: int) -> bytearray:
        while len(self._buffer) < size and (chunk := next(self._header, b"")):
            self._buffer += chunk
        return self._buffer

    def chunks(self, start: int) -> Iterator[bytes]:
        self._header.close()
        return self._stream(start, to_the_end=True)

    def close(self) -> None:
        self._header.close()
        self.session.close()

    def request(self, headers: dict[str, str]) -> requests.Response:
        # requests drops Authorization at a redirect to another origin.
        parts = urlsplit(self.location)
        auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return self.session.get(url, headers=headers, auth=auth, stream=True, timeout=TIMEOUT_SECONDS)

    def stamp_of(self, response: requests.Response) -> str:
        return response.headers.get("ETag") or response.headers.get("Last-Modified") or ""

    def refusal(self, response: requests.Response) -> SourceError:
        return refusal(self.name, response.status_code)

    def _stream(self, at: int, *, to_the_end: bool) -> Generator[bytes, None, None]:
        empty_answers = 0
        while at < self.size:
            if empty_answers > (RETRY.total or 0):
                raise unreachable(self.name, "the server sends no data")
            empty_answers += 1
            end = self.size if to_the_end else min(self.size, at + min(max(at, _FIRST_RANGE), _LARGEST_RANGE))
            for chunk in self._range(at, end):
                at, empty_answers = at + len(chunk), 0
                yield chunk

    def _range(self, start: int, end: int) -> Iterator[bytes]:
        """Bytes from `start` on: up to `end`, further if the server ignores Range, fewer if the connection breaks."""
        try:
            response = self.request({"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"})
        except (OSError, ValueError) as error:  # requests' own errors are OSErrors
            raise failure(self.name, error) from None
        with response, suppress(urllib3.exceptions.HTTPError):
            at = self._accept(response, start)
            while at < self.size and (chunk := response.raw.read1(1 << 16, decode_content=True)):
                if wanted := chunk[max(0, start - at) : self.size - at]:
                    yield wanted
                at += len(chunk)
            if self.size == UNKNOWN_SIZE and response.status_code == 200:
                self.size = at

    def _accept(self, response: requests.Response, start: int) -> int:
        """Takes in what a response says of the file. Returns where in the file its body starts."""
        status, headers = response.status_code, response.headers
        compressed = headers.get("Content-Encoding", "identity") != "identity"
        if status == 200:
            first, size = 0, None if compressed else _number(headers.get("Content-Length"))
        elif status == 206:
            found = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("Content-Range", ""))
            if not found or int(found[1]) > start or compressed:
                raise SourceError(f"The server of {self.name} sends other bytes than asked for.\nDownload the file.")
            first, size = int(found[1]), _number(found[2])
        elif status == 416:  # the file ends at or before `start`
            first = size = start
        else:
            raise self.refusal(response)
        stamp = self.stamp if status == 416 else self.stamp_of(response)
        if self._answered and (stamp != self.stamp or (size is not None and self.size not in (size, UNKNOWN_SIZE))):
            raise changed(self.name)
        self.size, self.stamp, self._answered = self.size if size is None else size, stamp, True
        return first


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,18}", text) else None
