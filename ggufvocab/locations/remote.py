"""A file on an HTTP server, fetched by ranges and only as far as it is read."""

import json
import math
import os
import re
import socket
import ssl
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from http.client import responses
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ggufvocab.base.messages import printable
from ggufvocab.errors import SourceError
from ggufvocab.locations.local import UNKNOWN_SIZE, changed

TIMEOUT_SECONDS = 15.0
MAX_WAIT_SECONDS = 30  # if a server asks for a longer pause, the user is told instead
# A header gives no length, so ranges double between these sizes: few requests, and little fetched past its end.
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 1 << 21
# The Hub sends `RateLimit: "api";r=0;t=55`: no request remains, and the count is reset in 55 seconds.
_SPENT_QUOTA = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*([0-9]{1,9})")
_CHECK_PROXY = "Check HTTPS_PROXY and HTTP_PROXY and their login, or add the host to NO_PROXY."


class UnreachableError(SourceError):
    """A server could not be reached, or kept failing. A cached copy may stand in for its file."""


def requested_wait(status: int, headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a response asks the client to wait, by `RateLimit` or `Retry-After`, or None."""
    if status == 429 and (quota := _SPENT_QUOTA.search(headers.get("RateLimit", ""))):
        return int(quota[1]) + 1  # the server may have rounded down
    try:
        return urllib3.Retry().parse_retry_after(headers.get("Retry-After", ""))
    except urllib3.exceptions.InvalidHeader:
        return None


class _Retry(urllib3.Retry):
    """Waits as long as the server asks, and gives up at once if that is too long."""

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        return requested_wait(response.status, response.headers)

    def increment(self, *arguments: Any, **options: Any) -> Self:
        response = options.get("response")
        if response is not None and (self.get_retry_after(response) or 0) > MAX_WAIT_SECONDS:
            raise urllib3.exceptions.MaxRetryError(options["_pool"], "")  # urllib3 then returns the response
        return super().increment(*arguments, **options)


RETRY = _Retry(
    total=3,
    other=0,  # a bad certificate stays bad
    backoff_factor=0.5,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    raise_on_status=False,
)


def without_secrets(url: str) -> str:
    """Returns `url` for a message, without the password or the signed query that would give access to its reader."""
    return printable(re.sub(r"(?<=://)[^/]*@|[?#].*", "", url, flags=re.DOTALL))


def unreachable(
    name: str, cause: str, step: str = "Check the address and the network, then try again."
) -> UnreachableError:
    return UnreachableError(f"{name} cannot be fetched: {cause}.\n{step}")


def refusal(name: str, status: int, headers: Mapping[str, str], server: str = "the server") -> SourceError:
    """Returns the error for a response with a failing status."""
    cause = f"{server} answers {status} {responses.get(status, '')}".strip()
    wait = requested_wait(status, headers)
    later = f"Try again in {math.ceil(wait):,} s." if wait else "Try again later."
    if status == 429:
        return unreachable(name, f"{server}'s rate limit is reached", later)
    if status == 407:
        return unreachable(name, "the proxy wants a login", _CHECK_PROXY)
    if status in RETRY.status_forcelist:
        return unreachable(name, cause, later) if wait else unreachable(name, cause)
    private = "Use a link that needs no login or has not expired, or download the file."
    return SourceError(f"{name} cannot be fetched: {cause}.\n{private if status in (401, 403) else 'Check the URL.'}")


def causes_of(error: BaseException) -> list[BaseException]:
    """Returns `error` and the errors that led to it, with the first to be raised last."""
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    return chain


def failure(name: str, error: BaseException, url: str) -> SourceError:
    """Returns the error for a request to `url` that raised `error`, in requests or in huggingface_hub's HTTP library.

    Only the system's own words are passed on. An HTTP library's may quote a signed address or a token.
    """
    if isinstance(error, requests.TooManyRedirects):
        return SourceError(f"{name} cannot be fetched: the server redirects without end.\nCheck the address.")
    if isinstance(error, json.JSONDecodeError):
        return unreachable(name, "the answer is not JSON, and may be the login page of a network")
    if isinstance(error, ValueError):
        return SourceError(f"{name} cannot be fetched: the address or the token is malformed.\nCheck both.")
    chain = causes_of(error)
    root = chain[-1]
    reason = printable(getattr(root, "strerror", None) or "")
    for link in chain:
        if isinstance(link, ssl.SSLCertVerificationError):
            reason = printable(getattr(link, "verify_message", None) or reason)
            step = "If your network has a CA of its own, set REQUESTS_CA_BUNDLE and SSL_CERT_FILE to its bundle."
            return unreachable(name, f"the server's certificate is not trusted ({reason})", step)
    # Each HTTP library has a class of this name. httpx raises it only once it has reached the proxy.
    if any(type(link).__name__ == "ProxyError" for link in chain) or _is_proxy_down(root, url):
        cause = f"the proxy cannot be reached ({reason})" if reason else "the proxy refuses the connection"
        return unreachable(name, cause, _CHECK_PROXY)
    if variable := _missing_bundle(root):
        cause = f"the CA bundle {printable(os.environ[variable])} does not exist"
        return unreachable(name, cause, f"Correct {variable}, or unset it.")
    if isinstance(root, TimeoutError):
        return unreachable(name, "the server timed out")
    return unreachable(name, reason or "the connection broke")


def _is_proxy_down(root: BaseException, url: str) -> bool:
    """Returns whether `root` is a failure to connect, and the connection for `url` was one to a proxy."""
    if not isinstance(root, ConnectionRefusedError | socket.gaierror):
        return False
    return bool(requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url)))


def _missing_bundle(root: BaseException) -> str | None:
    """Returns the environment variable that names an absent CA bundle, if `root` is the error that this causes."""
    if isinstance(root, FileNotFoundError):  # from httpx
        variables = ["SSL_CERT_FILE"]
    elif type(root) is OSError and root.errno is None:  # from requests
        variables = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    else:
        return None
    for variable in variables:
        if path := os.environ.get(variable):
            return None if Path(path).exists() else variable
    return None


class RemoteFile:
    """A `ByteSource` at a URL."""

    def __init__(self, url: str) -> None:
        self.location, self.name = url, without_secrets(url)
        self.server_url = url  # where requests go
        self.size, self.stamp = UNKNOWN_SIZE, ""
        self.adapter = HTTPAdapter(max_retries=RETRY)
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

    def read(self, offset: int, size: int) -> bytes:
        data = bytearray()
        empty_answers = 0
        while len(data) < min(size, self.size - offset):  # one request, unless its connection breaks
            if empty_answers > (RETRY.total or 0):
                raise unreachable(self.name, "the server sends no data")
            empty_answers += 1
            with closing(self._range(offset + len(data), offset + size, needs_ranges=True)) as chunks:
                for chunk in chunks:
                    data += chunk
                    empty_answers = 0
                    if len(data) >= size:
                        break
        return bytes(data[:size])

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
        return refusal(self.name, response.status_code, response.headers)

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

    def _range(self, start: int, end: int, *, needs_ranges: bool = False) -> Generator[bytes, None, None]:
        """Yields the bytes from `start` to `end`: more if the server ignores Range, fewer if the connection ends."""
        try:
            response = self.request({"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"})
        except (OSError, ValueError) as error:  # requests' own errors are OSErrors
            raise failure(self.name, error, self.server_url) from None
        with response, suppress(urllib3.exceptions.HTTPError):
            at = self._accept(response, start)
            if needs_ranges and start - at > _LARGEST_RANGE:  # each read would fetch all that lies before it
                raise SourceError(f"The server of {self.name} cannot send a part of a file.\nDownload the file.")
            while at < self.size and (chunk := response.raw.read1(1 << 16, decode_content=True)):
                if wanted := chunk[max(0, start - at) : self.size - at]:
                    yield wanted
                at += len(chunk)
            if self.size == UNKNOWN_SIZE and response.status_code == 200:
                self.size = at

    def _accept(self, response: requests.Response, start: int) -> int:
        """Records the file's size and version from a response. Returns where in the file its body starts."""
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
