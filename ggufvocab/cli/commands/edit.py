"""`ggufvocab edit`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from ggufvocab.authoring.edit import ROLES, SETTINGS
from ggufvocab.authoring.rewriting import edit
from ggufvocab.base.messages import quoted
from ggufvocab.cli.options import json_option, output_options
from ggufvocab.cli.output import print_changes, print_finding, print_json, progress
from ggufvocab.errors import InputError
from ggufvocab.tokens import TYPES_BY_NAME

_NAMES = (
    f"Roles, set to an id or a token's text: {', '.join(ROLES)}, or NAME_token_id for any other.\n\n"
    f"Settings: {', '.join(SETTINGS)}, chat_template.NAME, pooling (none, mean, cls, last or rank).\n\n"
    f"Types: {', '.join(TYPES_BY_NAME)}."
)


@click.command(epilog=_NAMES)
@click.argument("model")
@output_options
@click.option("--set", "values", multiple=True, metavar="NAME=VALUE", help="Set a role or a setting: eos=2, pre=qwen2.")
@click.option("--unset", multiple=True, metavar="NAME", help="Remove a role, a setting or the charsmap.")
@click.option("--set-text", "texts", multiple=True, nargs=2, metavar="TOKEN TEXT", help="Respell a token.")
@click.option("--set-type", "types", multiple=True, nargs=2, metavar="TOKEN TYPE", help="Retype a token.")
@click.option("--chat-template", metavar="FILE", help="Take it from a Jinja or JSON file, or - for standard input.")
@click.option("--add-token", "add_tokens", multiple=True, metavar="TEXT", help="Add a token that is matched whole.")
@click.option("--special", is_flag=True, help="Add control tokens rather than user-defined ones.")
@click.option("--fill-padding", is_flag=True, help="Put added tokens into padding slots first.")
@click.option("--unsafe", is_flag=True, help="Let a token move to another id, although its row stays.")
@click.option("--allow", multiple=True, metavar="RULES", help="Accept errors from these rules of `check`.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@json_option
def command(
    model: str,
    output: str | None,
    values: tuple[str, ...],
    texts: tuple[tuple[str, str], ...],
    types: tuple[tuple[str, str], ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Change a file by hand, or write a changed copy of it.

    A TOKEN is an id or a token's text. Tokens are added first, then respelt, then retyped, and roles are set last, so
    each step can name what an earlier one made. An edit that adds an error is refused. MODEL is changed only with
    --in-place. With --in-place alone, an edit that was cut short is undone.
    """
    for token, kind in types:
        if kind.startswith("-"):  # click has taken the next option for the type
            raise InputError(f"--set-type {quoted(token)} has no type.\nGive two words, as in --set-type 2 control.")
    options["set"] = _once_each(map(_assignment, values), "--set")
    options |= {"set_text": _once_each(texts, "--set-text"), "set_type": _once_each(types, "--set-type")}
    with progress("Editing") as update:
        report = edit(model, output, progress=lambda done, total: update(done, total, "Writing"), **options)
    if as_json:
        print_json(asdict(report))
        return
    print_changes(report.changes, report.written, dry_run=options["dry_run"])
    if report.findings:
        click.echo("The edit adds:", err=True)
    for finding in report.findings:
        print_finding(finding, err=True)


def _once_each(pairs: Iterable[tuple[str, str]], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise InputError(
                f"{option} gives {quoted(name)} both {quoted(found[name])} and {quoted(value)}.\nGive one of them."
            )
    return found


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {quoted(text)} has no value.\nWrite NAME=VALUE, as in --set eos=2.")
    return name, value
