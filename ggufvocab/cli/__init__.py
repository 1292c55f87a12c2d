"""The `ggufvocab` command, with advice on common slips. Exit 0 means clean, 1 findings, 2 could not run."""

import gc
import importlib
import io
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click

from ggufvocab import __version__
from ggufvocab.base.messages import printable, quoted
from ggufvocab.cli import commands
from ggufvocab.cli.output import print_error
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, SourceError, WrongFormatError

_SYNONYMS = {"tokenize": "encode", "detokenize": "decode", "info": "inspect", "show": "inspect", "lint": "check"}
_COUNTERPARTS = {("verify", "--from"): "--against", ("fix", "--against"): "--from"}
_ONE_MODEL = ("inspect", "tokens", "encode", "decode", "verify", "fix", "edit")


def _hint_for_command(name: str, known: Sequence[str]) -> str:
    """Returns advice for a command that does not exist, or an empty string."""
    import difflib

    if name.endswith(".gguf") or "/" in name or ":" in name:
        return "Put a command before the model, as in `ggufvocab inspect MODEL`."
    if name == "help":
        return "Give --help, alone or after a command."
    near = difflib.get_close_matches(name.lower(), [*known, *_SYNONYMS], 1)
    return f"Did you mean {_SYNONYMS.get(near[0], near[0])}?" if near else ""


def _hint_for_usage(error: click.UsageError, words: Sequence[str]) -> str:
    """Returns the error's message with any advice. `words` is the command's name and its arguments."""
    message, command = error.format_message(), words[0] if words else ""
    if isinstance(error, click.NoSuchOption) and (command, error.option_name) in _COUNTERPARTS:
        return f"No such option {error.option_name!r}. In {command} it is {_COUNTERPARTS[command, error.option_name]}."
    if command == "encode" and isinstance(error, click.NoSuchOption) and not error.option_name.startswith("--"):
        return f"{message} Put -- before a text that starts with a dash."
    return message


def _hint_for_misplaced_model(words: Sequence[str]) -> str:
    """Returns advice if a command line has a GGUF, but not where the model belongs, or else an empty string."""
    command, *arguments = words
    if command not in _ONE_MODEL or not arguments or {"-o", "--output"} & {*arguments}:
        return ""
    first, *rest = arguments
    if first.startswith("-") or first.endswith(".gguf") or ":" in first or os.path.isdir(first):  # noqa: PTH112
        return ""
    for word in rest:
        if word.endswith(".gguf") and os.path.isfile(word):  # noqa: PTH113 (Path raises on a name that is too long)
            return f"The GGUF comes first, as in `ggufvocab {command} {printable(word)} …`."
    return ""


# As a shell reports a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Commands(click.Group):
    """Each module of `commands` is a command, and is imported only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        import pkgutil

        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        # What an import makes lives until the end, so collecting it, now or at exit, only costs time.
        gc.disable()
        try:
            command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        finally:
            gc.freeze()
            gc.enable()
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _prepare_streams()
        ctx.meta["words"] = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if not set(self.list_commands(ctx)) & set(ctx.meta["words"]):
                raise
            raise click.UsageError(f"Put {quoted(error.option_name)} after the command.", ctx) from None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, known = args[0], self.list_commands(ctx)
        if name not in known and not name.startswith("-") and not ctx.resilient_parsing:
            raise click.UsageError(f"No such command {quoted(name)}. {_hint_for_command(name, known)}".strip(), ctx)
        found, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(click.Context(command, ctx, found, **command.context_settings), rest)
        return found, command, rest

    def invoke(self, ctx: click.Context) -> object:
        # No command multiplies matrices, and numpy would start a thread for each core as it loads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ["TRANSFORMERS_VERBOSITY"] = "warning"  # reports pass on what it says of a source
        from ggufvocab.locations.guard import guarding_inputs

        with _clean_exits(ctx.meta["words"]), _plain_warnings(), guarding_inputs():
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # here, so that a closed pipe or a full disk is met inside the handlers


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="ggufvocab")
def main() -> None:
    """Run, verify and repair the tokenizer inside a GGUF file.

    A MODEL is a path, an http(s) URL, hf://owner/repo[@revision]/file.gguf or ollama:name[:tag].

    Exit 0 means clean, 1 findings, 2 could not run.
    """


def _refuse_repeats(ctx: click.Context, words: list[str]) -> None:
    """Refuses an option that is given twice, since click would silently keep only the last value."""
    _, _, given = ctx.command.make_parser(ctx).parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, click.Option) and not option.multiple:
            name = max(option.opts, key=len)
            if not option.is_flag:
                raise click.UsageError(f"{name} is given {count} times, but takes one value. Give it once.", ctx)
            if {*option.opts} & {*words} and {*option.secondary_opts} & {*words}:
                raise click.UsageError(f"Give {name} or {option.secondary_opts[0]}, not both.", ctx)


def _prepare_streams() -> None:
    """Makes output to a file or a pipe UTF-8, with line ends as written. A terminal keeps its own encoding."""
    # Python sets a stream that the shell has closed to None.
    sys.stdin, sys.stdout = sys.stdin or io.TextIOWrapper(io.BytesIO()), sys.stdout or io.TextIOWrapper(io.BytesIO())
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def _plain_warnings() -> Iterator[None]:
    shown = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        line = " ".join(str(message).split("\n"))
        if line not in shown:
            shown.add(line)
            print_error(line, "warning")

    with warnings.catch_warnings():
        warnings.simplefilter("always", GGUFVocabWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _clean_exits(words: list[str]) -> Iterator[None]:
    try:
        yield
    except (SourceError, WrongFormatError) as error:
        hint = _hint_for_misplaced_model(words)
        print_error(f"{error}\n{hint}" if hint else error)
        sys.exit(2)
    except GGUFVocabError as error:
        print_error(error)
        sys.exit(2)
    except click.UsageError as error:  # click quotes some arguments as they came
        lines = _hint_for_usage(error, words).split("\n")
        raise click.UsageError("\n".join(map(printable, lines)), error.ctx) from None
    except KeyboardInterrupt:
        click.echo("\ninterrupted", err=True)
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        sys.exit(_PIPE_CLOSED)
    except MemoryError:
        print_error("There is not enough memory.\nFree some, or give less at a time (`encode --lines` streams).")
        sys.exit(2)
    except OSError as error:
        subject = printable(str(error.filename)) if error.filename else "Input or output"
        print_error(f"{subject} failed: {error.strerror or error}.\nCheck the disk's free space and permissions.")
        _discard_output()
        sys.exit(2)


def _discard_output() -> None:
    """Sends standard output to the null device, since Python flushes it at exit and would fail again."""
    with suppress(OSError):
        output = sys.stdout.fileno()
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
