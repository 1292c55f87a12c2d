"""A file on an HTTP server, fetched by ranges and only as far as it is read."""

import re
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from urllib.parse import unquote, urlsplit

import httpx2

from ggufvocab.container.source import UNKNOWN_SIZE, changed
from ggufvocab.errors import SourceError
from ggufvocab.escape import printable

TIMEOUT_SECONDS = 15.0
RETRY_WAITS = (0.5, 1.0, 2.0)
_LONGEST_WAIT = 30
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_ERRORS = (httpx2.TimeoutException, httpx2.NetworkError, httpx2.RemoteProtocolError)
# A header gives no length, so ranges double between these sizes: few requests, and little fetched past its end.
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 1 << 21


class UnreachableError(SourceError):
    """A server did not answer, or kept failing."""


class _TransientError(Exception):
    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


def without_secrets(url: str) -> str:
    """`url` for a message. A password or a signed query would give access to whoever reads the log."""
    return printable(re.sub(r"(?<=://)[^/]*@|[?#].*", "", url, flags=re.DOTALL))


class RemoteFile:
    def __init__(self, url: str) -> None:
        self.location, self.name = url, without_secrets(url)
        self.size, self.stamp = UNKNOWN_SIZE, ""
        self.retry_waits: tuple[float, ...] = RETRY_WAITS
        self._client: httpx2.Client | None = None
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
        if self._client:
            self._client.close()

    def request(self, headers: dict[str, str]) -> AbstractContextManager[httpx2.Response]:
        # httpx2 drops Authorization at a redirect to another origin. It logs URLs, so the password is taken out.
        self._client = self._client or httpx2.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS)
        parts = urlsplit(self.location)
        auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return self._client.stream("GET", url, headers=headers, auth=auth)

    def stamp_of(self, response: httpx2.Response) -> str:
        return response.headers.get("ETag") or response.headers.get("Last-Modified") or ""

    def refusal(self, response: httpx2.Response) -> SourceError:
        private = response.status_code in (401, 403)
        return SourceError(
            f"{self.name} cannot be fetched: the server answers {_status(response)}.\n"
            + (
                "Use a link that needs no login or has not expired, or download the file."
                if private
                else "Check the URL."
            )
        )

    def _stream(self, at: int, *, to_the_end: bool) -> Generator[bytes, None, None]:
        failures = 0
        while at < self.size:
            end = self.size if to_the_end else min(self.size, at + min(max(at, _FIRST_RANGE), _LARGEST_RANGE))
            try:
                for chunk in self._range(at, end):
                    at, failures = at + len(chunk), 0
                    yield chunk
            except _TransientError as error:
                if failures == len(self.retry_waits):
                    raise UnreachableError(
                        f"{self.name} cannot be fetched: {error}.\nCheck the address and the network, then try again."
                    ) from None
                time.sleep(max(self.retry_waits[failures], min(error.wait, _LONGEST_WAIT)))
                failures += 1

    def _range(self, start: int, end: int) -> Iterator[bytes]:
        """Bytes from `start` on: up to `end`, or further if the server ignores Range. Never an empty chunk."""
        try:
            with self.request({"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}) as response:
                at = self._accept(response, start)
                for chunk in response.iter_bytes() if self.size else ():
                    if wanted := chunk[max(0, start - at) : max(0, self.size - at)]:
                        yield wanted
                    at += len(chunk)
                    if at >= self.size:
                        return
                if self.size == UNKNOWN_SIZE and response.status_code == 200:
                    self.size = at
                elif self.size and at <= start:
                    raise _TransientError("the server sends no data")
        except _TRANSIENT_ERRORS as error:
            timed_out = isinstance(error, httpx2.TimeoutException)
            raise _TransientError("the server timed out" if timed_out else _cause(error)) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OSError) as error:
            raise SourceError(f"{self.name} cannot be fetched: {_cause(error)}.\nCheck the address.") from None

    def _accept(self, response: httpx2.Response, start: int) -> int:
        """Takes in what a response says of the file. Returns where in the file its body starts."""
        status, headers = response.status_code, response.headers
        if status in _TRANSIENT_STATUSES:
            raise _TransientError(f"the server answers {_status(response)}", _number(headers.get("Retry-After")) or 0)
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


def _status(response: httpx2.Response) -> str:
    return f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()


def _cause(error: Exception) -> str:
    # These would quote the header at fault, which may be a token.
    if isinstance(error, httpx2.LocalProtocolError | UnicodeError):
        return "the address or the token has a character that HTTP does not allow"
    return printable(str(error).rstrip(".")[:200]) or "the connection broke"
