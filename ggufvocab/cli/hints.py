"""Advice for the slips that people make on a command line."""

import os
from collections.abc import Sequence

import click

from ggufvocab.escape import printable

_SYNONYMS = {"tokenize": "encode", "detokenize": "decode", "info": "inspect", "show": "inspect", "lint": "check"}
_COUNTERPARTS = {("verify", "--from"): "--against", ("fix", "--against"): "--from"}
_ONE_MODEL = ("inspect", "tokens", "encode", "decode", "verify", "fix", "edit")


def for_command(name: str, known: Sequence[str]) -> str:
    import difflib

    if name.endswith(".gguf") or "/" in name or ":" in name:
        return "Put a command before the model, as in `ggufvocab inspect MODEL`."
    if name == "help":
        return "Give --help, alone or after a command."
    near = difflib.get_close_matches(name.lower(), [*known, *_SYNONYMS], 1)
    return f"Did you mean {_SYNONYMS.get(near[0], near[0])}?" if near else ""


def for_usage(error: click.UsageError, words: Sequence[str]) -> str:
    """The whole message. `words` is the command's name and its arguments."""
    message, command = error.format_message(), words[0] if words else ""
    if isinstance(error, click.NoSuchOption) and (command, error.option_name) in _COUNTERPARTS:
        return f"No such option {error.option_name!r}. In {command} it is {_COUNTERPARTS[command, error.option_name]}."
    if command == "encode" and isinstance(error, click.NoSuchOption) and not error.option_name.startswith("--"):
        return f"{message} Put -- before a text that starts with a dash."
    if command == "encode" and "extra argument" in message:
        return f"{message}. Put the text in quotes."
    return message


def for_unreadable_model(message: str, words: Sequence[str]) -> str:
    """`message`, with a better next step if a GGUF was given, but not where the model belongs."""
    cause, (command, *arguments) = message.partition("\n")[0], words
    models = [word for word in arguments if word.endswith(".gguf") and os.path.isfile(word)]  # noqa: PTH113
    others = [word for word in arguments if not word.endswith(".gguf") and cause.startswith(printable(word) + " ")]
    if not (models and others):
        return message
    if command in _ONE_MODEL and others[0] == arguments[0] and not {"-o", "--output"} & {*arguments}:
        return f"{cause}\nThe GGUF comes first, as in `ggufvocab {command} {printable(models[0])} …`."
    return message
