"""A real llama-server: one that is running, or one started on a stand-in model for as long as it is needed."""

from __future__ import annotations

import math
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import requests
from urllib3.util import parse_url

from ggufvocab.audit.references.base import EngineReference
from ggufvocab.audit.references.llama_cpp import program_environment
from ggufvocab.base.child import Child, ChildEndedError, ChildStoppedError, stalled
from ggufvocab.base.messages import printable
from ggufvocab.chat.jobs import Rendering
from ggufvocab.chat.requests import Request
from ggufvocab.container.header import header_bytes
from ggufvocab.errors import ReferenceFailedError
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.locations.opening import scheme_of
from ggufvocab.vocab import Tensor, Vocab

_GUARD = Path(__file__).with_name("guarded.py")
MAX_WAIT_SECONDS = 120  # to start, and for each answer
_GRACE_SECONDS = 30  # for the guard to end the server
_MOST_STARTS = 5
_LOAD_ERROR = re.compile(r"error loading model: (.+)\n")
_PARSER_ERROR = re.compile(r"common_chat_templates_init: error: (.+)")
_TEMPLATE_ERROR = re.compile(r"chat template parsing error: (.*?)please consider", re.DOTALL)

# llama-server loads no file without weights, and runs a tokenizer on any. The stand-in is a model of zeros.
_WIDTH = 32
_F32, _F32_BYTES = 0, 4
_COUNTS = {
    "context_length": 4096,
    "block_count": 1,
    "attention.head_count": 1,
    "embedding_length": _WIDTH,
    "feed_forward_length": _WIDTH,
}
_VECTORS = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_ALIGNMENT = 32


class TemplateRefusedError(ReferenceFailedError):
    """llama-server loaded the vocabulary, and then exited because of the chat template."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class _Client(requests.Session):
    """Speaks to the server at `url`. `child` is its process, if we started it."""

    def __init__(self, url: str, child: Child | None = None) -> None:
        super().__init__()
        self.child = child
        # Clients of the OpenAI interface are given the address with /v1.
        self._url = url.rstrip("/").removesuffix("/v1")
        self.trust_env = False  # a proxy could not reach this machine's ports
        try:
            self.shown = parse_url(self._url)._replace(auth=None).url
        except ValueError:
            raise ReferenceFailedError("The server's URL is not valid.\nWrite it as http://127.0.0.1:8080.") from None

    def call(self, path: str, body: Any = None) -> requests.Response:
        method = "GET" if body is None else "POST"
        return self.request(method, f"{self._url}/{path}", json=body, timeout=MAX_WAIT_SECONDS, allow_redirects=False)

    def is_healthy(self) -> bool:
        """Returns whether the server has loaded its model. Raises `requests.ReadTimeout` if it stalls."""
        try:
            return self.call("health").ok
        except requests.ReadTimeout:
            raise
        except requests.RequestException:
            return False


class LlamaServer:
    """Renders and encodes through a running llama-server. `open_server` returns one."""

    def __init__(self, client: _Client, program: str | None) -> None:
        self._client, self.label = client, printable(program or client.shown)
        self.is_running_already = program is None
        self.properties = self._answer("props")
        self.version = printable(str(self.properties.get("build_info", "of an unknown build")))

    def render(self, request: Request) -> Rendering:
        """Returns the server's prompt, without a BOS or EOS that encoding adds."""
        response = self._send("apply-template", request.as_json())
        if response.status_code in (400, 500):
            return Rendering("failed", f"HTTP {response.status_code}, {_complaint(response)}")
        return Rendering("ok", self._field(self._parsed(response), "prompt", str))

    def encode(self, text: str) -> list[int]:
        answer = self._answer("tokenize", {"content": text, "add_special": True, "parse_special": True})
        ids: list[int] = self._field(answer, "tokens", list)
        return ids

    def _send(self, path: str, body: Any = None) -> requests.Response:
        try:
            return self._client.call(path, body)
        except requests.ReadTimeout:
            raise stalled(self.label, MAX_WAIT_SECONDS) from None
        except requests.RequestException:
            # A server that is gone would fail on every later text too, so the run ends here.
            if self._client.child is None:
                cause = "does not answer at all.\nCheck that llama-server is running there."
            else:
                reason = self._client.child.ending(_GRACE_SECONDS).reason
                cause = f"crashed: {reason}.\nRun `ggufvocab check` on the file, or verify against libllama."
            raise ChildStoppedError(f"{self.label} {cause}") from None

    def _answer(self, path: str, body: Any = None) -> dict[str, Any]:
        return self._parsed(self._send(path, body))

    def _parsed(self, response: requests.Response) -> dict[str, Any]:
        with suppress(ValueError):
            if response.ok and isinstance(answer := response.json(), dict):
                return answer
        path = printable(response.request.path_url)
        raise self._not_a_server(f"{path} gives HTTP {response.status_code}, {_complaint(response)}")

    def _field(self, answer: dict[str, Any], name: str, kind: type) -> Any:
        if not isinstance(answer.get(name), kind):
            raise self._not_a_server(f"an answer has no {name}")
        return answer[name]

    def _not_a_server(self, cause: str) -> ReferenceFailedError:
        return ReferenceFailedError(
            f"{self.label} does not answer as llama-server does: {cause}.\n"
            "Give the address of one that has loaded this model and wants no API key, or the program's path."
        )


class ServerReference(EngineReference):
    """The server at a URL, or the program at a path, as a reference."""

    decodes = False  # /detokenize joins the tokens' texts, which is not what llama.cpp's decoder does

    def __init__(self, location: str, vocab: Vocab) -> None:
        self._stack, self.vocab = ExitStack(), vocab
        self.server: LlamaServer = self._stack.enter_context(open_server(location, vocab))
        self.name, self.label = f"llama-server {self.server.version}", self.server.label
        self.current = self.mode.runtime.release in self.server.version

    def close(self) -> None:
        self._stack.close()

    def _encode(self, text: str) -> Iterable[int]:
        return self.server.encode(text)


@contextmanager
def open_server(location: str | os.PathLike[str], vocab: Vocab) -> Iterator[LlamaServer]:
    """Yields the running server at the URL `location`, or runs the program at that path on `vocab` for the block."""
    name = os.fspath(location)
    is_url = scheme_of(name) in ("http", "https")
    with _Client(name) if is_url else _started(name, vocab) as client:
        yield LlamaServer(client, None if is_url else name)


@contextmanager
def _started(name: str, vocab: Vocab) -> Iterator[_Client]:
    program = shutil.which(name) or shutil.which(str(Path(name).absolute()))
    if program is None:
        raise ReferenceFailedError(
            f"{printable(name)} is not a program that can be run.\n"
            "Give the path of llama-server or of llama, or the URL of a running server."
        )
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "stand-in.gguf")
        write_stand_in(vocab, model)
        # A server that exits often loses the end of its log, and another program may have taken the port.
        for _ in range(_MOST_STARTS):
            port = _free_port()
            with _running(program, model, port) as child, _Client(f"http://127.0.0.1:{port}", child) as client:
                try:
                    child.wait_until(client.is_healthy, MAX_WAIT_SECONDS)
                except requests.ReadTimeout:
                    raise stalled(printable(name), MAX_WAIT_SECONDS) from None
                except ChildEndedError as ended:
                    log = ended.log.decode(errors="replace").replace("\r\n", "\n")
                else:
                    yield client
                    return
            if _TEMPLATE_ERROR.search(log) or _LOAD_ERROR.search(log):
                break
    raise _failure(name, vocab, log)


@contextmanager
def _running(program: str, model: Path, port: str) -> Iterator[Child]:
    """Runs the server under the guard script, which ends it even if this process is killed."""
    options = ["-m", str(model), "--host", "127.0.0.1", "--port", port, "--no-warmup", "-t", "1", "-np", "1"]
    if Path(program).stem.lower() == "llama":  # the single program, which has the server as a subcommand
        options.insert(0, "serve")
    with program_environment() as environment:
        guard = Child([sys.executable, "-I", "-S", str(_GUARD), program, *options], printable(program), environment)
        try:
            yield guard
        finally:
            guard.close(_GRACE_SECONDS, farewell=b"\n")  # closing its input is not enough once a fork shares the pipe


def write_stand_in(vocab: Vocab, path: Path) -> None:
    """Writes a one-layer llama with the vocabulary's keys, and its name, which some of llama.cpp's load rules read."""
    name_key = KEYS["name"].name
    fields = {
        KEYS["architecture"].name: Field(ValueType.STRING, "llama"),
        **{f"llama.{name}": Field(ValueType.UINT32, count) for name, count in _COUNTS.items()},
        "llama.attention.layer_norm_rms_epsilon": Field(ValueType.FLOAT32, 1e-5),
        **{key: field for key, field in vocab.fields.items() if key.startswith("tokenizer.") or key == name_key},
    }
    shapes = {
        "token_embd": (_WIDTH, len(vocab)),
        **dict.fromkeys(_VECTORS, (_WIDTH,)),
        **{f"blk.0.{name}": (_WIDTH, _WIDTH) for name in _MATRICES},
    }
    tensors, size = [], 0
    for name, shape in shapes.items():
        tensors.append(Tensor(f"{name}.weight", shape, _F32, size))
        size += math.prod(shape) * _F32_BYTES
    with path.open("wb") as file:
        header = file.write(header_bytes(fields, tensors))
        file.truncate(header + -header % _ALIGNMENT + size)


def _free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def _failure(name: str, vocab: Vocab, log: str) -> ReferenceFailedError:
    start, step = f"{printable(name)} does not start on {vocab.source}", "Run `ggufvocab check` on the file."
    if found := _TEMPLATE_ERROR.search(log):
        # What the parser says comes earlier in the log, and only its exception's type here.
        parsing = _PARSER_ERROR.search(log)
        reason = _gist(parsing[1] if parsing else found[1].rpartition("\n")[0])
        return TemplateRefusedError(f"{start}, because of its chat template: {reason}.\n{step}", reason)
    found = _LOAD_ERROR.search(log) or re.search(r"(?i)((?:error|\w*assert).*)", log)
    return ReferenceFailedError(f"{start}: {_gist(found[1]) if found else 'it gave no reason'}.\n{step}")


def _complaint(response: requests.Response) -> str:
    try:
        return _gist(str(response.json()["error"]["message"]))
    except (ValueError, LookupError, TypeError):
        return "with no reason in JSON"


def _gist(message: str) -> str:
    """Returns the cause in an error of llama.cpp's engine, which comes last, after some lines of the template."""
    lines = message.strip().splitlines() or [""]
    cause = next((line for line in reversed(lines) if line.startswith("Error: ")), lines[0])
    return printable(cause.removeprefix("Error: ").strip(" .")[:300])
