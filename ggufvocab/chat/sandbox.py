"""The child process that renders chat templates: a JSON list of jobs in, one line of JSON for each out.

Jinja's sandbox keeps a template away from Python's internals, but not from endless loops or huge strings. Hence a
process of its own, which the system ends when it passes a limit. It is run by path and imports nothing of ours.
"""

import contextlib
import json
import signal
import sys
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox


class _DeclinedError(Exception):
    """The template itself turned the conversation down."""


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training. Here it is only its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _decline(message: object) -> NoReturn:
    raise _DeclinedError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML, which no model was trained on.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _compile(source: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _decline, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment.from_string(source)


def _render(source: str, variables: dict[str, Any], max_characters: int) -> tuple[str, str]:
    try:
        parts, size = [], 0
        for part in _compile(source).generate(variables):
            size += len(part)
            if size > max_characters:
                return "limit", f"it writes more than {max_characters:,} characters"
            parts.append(part)
        return "ok", "".join(parts)
    except (MemoryError, RecursionError, OverflowError):
        return "limit", "it needs too much memory"
    except jinja2.TemplateSyntaxError as error:
        return "syntax", f"line {error.lineno}: {error.message}"[:300]
    except jinja2.exceptions.SecurityError as error:
        return "unsafe", str(error)[:300]
    except _DeclinedError as error:
        return "declined", str(error)[:300]
    except Exception as error:  # a template can raise whatever Python's operators can
        return "failed", f"{type(error).__name__}: {error}"[:300]


def main() -> None:
    request = json.load(sys.stdin)
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):  # macOS refuses, and so does a lower hard limit
            resource.setrlimit(resource.RLIMIT_AS, (request["memory"], request["memory"]))
    for source, variables in request["jobs"]:
        if sys.platform != "win32":
            # With no handler the signal ends the process, even in the middle of one long operation.
            signal.setitimer(signal.ITIMER_PROF, request["seconds"])
        print(json.dumps(_render(source, variables, request["characters"])), flush=True)


if __name__ == "__main__":
    main()
