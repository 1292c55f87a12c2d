"""Advice for the slips that people make on a command line."""

import os
from collections.abc import Sequence

import click

from ggufvocab.escape import printable

_SYNONYMS = {"tokenize": "encode", "detokenize": "decode", "info": "inspect", "show": "inspect", "lint": "check"}
_COUNTERPARTS = {("verify", "--from"): "--against", ("fix", "--against"): "--from"}
_ONE_MODEL = ("inspect", "tokens", "encode", "decode", "verify", "fix", "edit")


def for_command(name: str, known: Sequence[str]) -> str:
    """Returns advice for a command that does not exist, or an empty string."""
    import difflib

    if name.endswith(".gguf") or "/" in name or ":" in name:
        return "Put a command before the model, as in `ggufvocab inspect MODEL`."
    if name == "help":
        return "Give --help, alone or after a command."
    near = difflib.get_close_matches(name.lower(), [*known, *_SYNONYMS], 1)
    return f"Did you mean {_SYNONYMS.get(near[0], near[0])}?" if near else ""


def for_usage(error: click.UsageError, words: Sequence[str]) -> str:
    """Returns the error's message with any advice. `words` is the command's name and its arguments."""
    message, command = error.format_message(), words[0] if words else ""
    if isinstance(error, click.NoSuchOption) and (command, error.option_name) in _COUNTERPARTS:
        return f"No such option {error.option_name!r}. In {command} it is {_COUNTERPARTS[command, error.option_name]}."
    if command == "encode" and isinstance(error, click.NoSuchOption) and not error.option_name.startswith("--"):
        return f"{message} Put -- before a text that starts with a dash."
    return message


def for_misplaced_model(words: Sequence[str]) -> str:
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
