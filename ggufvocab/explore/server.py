"""Serves the page to the one person who started it.

It listens on loopback, which every user of the machine and every site in their browser can reach. So each address has
a random part, and a request for another host (DNS rebinding) or from another origin is refused. A request names a model
by its number and a file of the page by a name from a fixed list, so no request can make the server open anything.
"""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from flask import Flask, Response, abort, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.serving import WSGIRequestHandler, make_server

from ggufvocab.chat.requests import checked_request, parsed_json
from ggufvocab.dialects import DIALECTS
from ggufvocab.errors import GGUFVocabError, InputError
from ggufvocab.explore.model import MAX_TEXT_BYTES, Explored, Json, Tokens, partings, stages_of, tokenize
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab

_LOOPBACK = "127.0.0.1"
# JSON can spell one byte of text in six.
_MAX_REQUEST_BYTES = 8 * MAX_TEXT_BYTES
# Not from `mimetypes`, which on Windows may call a script plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types required and none allowed, the browser refuses every way of turning a string into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NOT_HERE = "There is nothing at this address.\nOpen the one that `ggufvocab explore` printed."


class Explorer:
    """Listens from the moment it is made. `serve` answers until `stop` is called from another thread, or Ctrl-C."""

    def __init__(self, vocabs: Sequence[Vocab], *, port: int = 0) -> None:
        self._secret = secrets.token_urlsafe(18)
        self._tickets: set[str] = set()
        self._models = [Explored(vocab) for vocab in vocabs]
        self._page = {file.name: file.read_bytes() for file in files(__package__).joinpath("page").iterdir()}
        self._page["page.css"] = files("ggufvocab.audit.report").joinpath("page.css").read_bytes()
        try:
            listener = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used: {os.strerror(error.errno or 0)}.\n"
                "Give another, or leave out --port to take a free one."
            ) from None
        # werkzeug gets a socket that is open already, since it would exit the process if the port were taken.
        with listener:
            port = listener.getsockname()[1]
            self._server = make_server(
                _LOOPBACK, port, self._app(), threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
            )
        self._host = _LOOPBACK if port == 80 else f"{_LOOPBACK}:{port}"
        self.url = f"http://{self._host}/{self._secret}/"

    def single_use_url(self) -> str:
        """Returns an address that leads to `url` once. It suits a command line, which other users can read."""
        ticket = secrets.token_urlsafe(18)
        self._tickets.add(ticket)
        return f"http://{self._host}/{ticket}/"

    def serve(self) -> None:
        threading.Thread(target=self._models[0].prepare, daemon=True).start()  # while the browser loads the page
        self._server.serve_forever(poll_interval=0.1)

    def stop(self) -> None:
        self._server.shutdown()

    def _app(self) -> Flask:
        app = Flask(__name__, static_folder=None)
        app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
        app.before_request(self._admit)
        app.after_request(_with_headers)
        app.register_error_handler(GGUFVocabError, lambda error: _refusal(str(error), 422))
        app.register_error_handler(HTTPException, _http_refusal)
        app.add_url_rule(f"/{self._secret}/", "index", lambda: self._file("index.html"))
        app.add_url_rule(f"/{self._secret}/<name>", "file", self._file)
        for name, answer in _Questions(self._models).by_name().items():
            app.add_url_rule(f"/{self._secret}/api/{name}", name, answer, methods=["POST"])
        return app

    def _admit(self) -> ResponseReturnValue | None:
        """Returns None for a request that may go on, and else the answer to it."""
        origin = f"http://{self._host}"
        if request.headers.get("Host") != self._host or request.headers.get("Origin", origin) != origin:
            return _refusal(f"Only the page at {origin} is answered.\nOpen the address as it was printed.", 403)
        key = request.path.removeprefix("/").partition("/")[0]
        if secrets.compare_digest(key.encode(errors="replace"), self._secret.encode()):
            return None
        try:
            self._tickets.remove(key)
        except KeyError:
            return _refusal(_NOT_HERE, 404)
        return redirect(self.url)

    def _file(self, name: str) -> Response:
        if name not in self._page:
            abort(404)
        return Response(self._page[name], mimetype=_MEDIA_TYPES[PurePath(name).suffix])


class _Questions:
    """What the page can ask. Each method reads its arguments from the request's JSON."""

    def __init__(self, models: list[Explored]) -> None:
        self._models = models

    def by_name(self) -> dict[str, Callable[[], Json]]:
        return {
            "start": self.start,
            "encode": self.encode,
            "compare": self.compare,
            "chat": self.chat,
            "details": self.details,
            "search": self.search,
            "settings": lambda: self._model().settings(),
            "templates": lambda: self._model().templates(),
            "findings": lambda: {"findings": self._model().findings},
        }

    def start(self) -> Json:
        names: dict[object, str] = {}
        for name, runtime in DIALECTS.items():  # a runtime's shortest name comes first
            names.setdefault(runtime, name)
        first, last = self._models[0].vocab, self._models[-1].vocab
        return {
            "models": [model.heading() for model in self._models],
            "dialects": list(names.values()),
            "related": 2 * int(first.tokens.same_as(last.tokens).sum()) > len(first) if first is not last else True,
        }

    def encode(self) -> Json:
        model, tokenizer, tokens = self._tokenized(request.json)
        answer = model.drawn(tokenizer, tokens) | {"options": _options(tokenizer)}
        if _given("stages", bool | None):
            answer["stages"] = stages_of(tokenizer, tokens.text, **_options(tokenizer))
        return answer

    def compare(self) -> Json:
        sides, tokenized = [], []
        for name in ("left", "right"):
            model, tokenizer, tokens = self._tokenized(_given(name, dict))
            sides.append(model.drawn(tokenizer, tokens) | {"options": _options(tokenizer)})
            tokenized.append(tokens)
        left, right = tokenized
        return {"sides": sides, "partings": partings(left, right, by_ids=_given("by_ids", bool))}

    def chat(self) -> Json:
        # What the user types as JSON is parsed here, since a browser would turn 1.0 into 1 and reorder keys.
        messages = checked_request(_given("messages", list)).messages
        for call in (call for message in messages for call in message.get("tool_calls") or ()):
            function = _given("function", dict, call)
            function["arguments"] = parsed_json(_given("arguments", str, function), "arguments of a tool call")
        tools, thinking = _given("tools", str | None), _given("thinking", bool | None)
        conversation = checked_request(
            messages,
            tools=parsed_json(tools, "tools") if tools and tools.strip() else None,
            add_generation_prompt=_given("add_generation_prompt", bool),
            template=_given("template", str | None),
            variables=None if thinking is None else {"enable_thinking": thinking},
        )
        return self._model().chat(_given("dialect", str), conversation)

    def details(self) -> Json:
        ids = _given("ids", list)
        if not all(isinstance(token, int) for token in ids):
            abort(400)
        return self._model().details(ids, _given("text", str | None))

    def search(self) -> Json:
        query = _given("query", str).encode(errors="replace").decode()
        return self._model().search(query, _given("type", int | None), _given("order", str), _given("start", int))

    def _model(self, choice: Any = None) -> Explored:
        number: int = _given("model", int, choice)
        if not 0 <= number < len(self._models):
            abort(400)
        return self._models[number]

    def _tokenized(self, choice: Any) -> tuple[Explored, Tokenizer, Tokens]:
        """Encodes the request's text with the model and the dialect that `choice` names."""
        model = self._model(choice)
        tokenizer = model.tokenizer(_given("dialect", str, choice))
        return model, tokenizer, tokenize(tokenizer, _given("text", str), **_options(tokenizer))


def _given(name: str, kind: Any, within: Any = None) -> Any:
    """Returns a member of the request's JSON, or of an object `within` it. One of another type ends the request."""
    within = request.json if within is None else within
    if not isinstance(within, dict) or not isinstance(within.get(name), kind):
        abort(400)
    return within.get(name)


def _options(tokenizer: Tokenizer) -> dict[str, bool]:
    """Returns the request's options for `encode`, with the dialect's default for each that it leaves open."""
    options = {name: _given(name, bool | None) for name in ("add_special", "parse_special")}
    return {name: getattr(tokenizer.loaded, name) if value is None else value for name, value in options.items()}


def _refusal(message: str, status: int) -> Response:
    return Response(message.encode(errors="backslashreplace"), status, mimetype="text/plain")


def _http_refusal(error: HTTPException) -> Response:
    if isinstance(error, RequestEntityTooLarge):
        message = f"The text is too long: this page takes {MAX_TEXT_BYTES:,} bytes.\nShorten it."
    else:
        message = _NOT_HERE if error.code == 404 else f"The request failed: {error.name}.\nLoad the page again."
    return _refusal(message, error.code or 500)


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


class _QuietHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Logs nothing: each line would hold the secret address, and werkzeug would set up a logger for it."""
