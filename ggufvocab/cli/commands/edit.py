"""`ggufvocab edit`."""

from dataclasses import asdict
from pathlib import Path

import click

from ggufvocab.audit.check.rules import rules_named
from ggufvocab.authoring import edit
from ggufvocab.authoring.changes import changes_between
from ggufvocab.cli.output import json_option, print_json
from ggufvocab.cli.repairing import destination, output_options, print_changes, print_finding, save
from ggufvocab.cli.textinput import read_text
from ggufvocab.errors import InputError
from ggufvocab.escape import json_text, quoted
from ggufvocab.formats.reading import read
from ggufvocab.tokens import TYPES_BY_NAME

_NAMES = (
    f"Roles, set to an id or a token's text: {', '.join(edit.ROLES)}, or NAME_token_id for any other.\n\n"
    f"Settings: {', '.join(edit.SETTINGS)}, chat_template.NAME.\n\n"
    f"Types: {', '.join(TYPES_BY_NAME)}."
)


@click.command(epilog=_NAMES)
@click.argument("model")
@output_options
@click.option("--set", "values", multiple=True, metavar="NAME=VALUE", help="Set a role or a setting: eos=2, pre=qwen2.")
@click.option("--unset", "removed", multiple=True, metavar="NAME", help="Remove a role, a setting or the charsmap.")
@click.option("--set-text", "texts", multiple=True, nargs=2, metavar="TOKEN TEXT", help="Respell a token.")
@click.option("--set-type", "types", multiple=True, nargs=2, metavar="TOKEN TYPE", help="Retype a token.")
@click.option("--chat-template", metavar="FILE", help="Take the chat template from a file, or - for standard input.")
@click.option("--add-token", "added", multiple=True, metavar="TEXT", help="Add a token that is matched whole.")
@click.option("--special", is_flag=True, help="Add control tokens rather than user-defined ones.")
@click.option("--fill-padding", is_flag=True, help="Put added tokens into padding slots first.")
@click.option("--allow", multiple=True, metavar="RULES", help="Accept errors from these rules of `check`.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists, and let added tokens outgrow the embedding.")
@json_option
def command(
    model: str,
    output: Path | None,
    dry_run: bool,
    values: tuple[str, ...],
    removed: tuple[str, ...],
    texts: tuple[tuple[str, str], ...],
    types: tuple[tuple[str, str], ...],
    chat_template: str | None,
    added: tuple[str, ...],
    special: bool,
    fill_padding: bool,
    allow: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Write a copy of a file with changes made by hand.

    A TOKEN is an id or a token's text. Tokens are added first, then respelt, then retyped, and roles are set last, so
    each step can name what an earlier one made. An edit that adds an error is refused. MODEL is never changed.
    """
    if (special or fill_padding) and not added:
        raise click.UsageError("--special and --fill-padding need --add-token.")
    if not (values or removed or texts or types or added or chat_template):
        raise click.UsageError("There is nothing to change. Give --set, --add-token or another edit.")
    allowed = rules_named([*allow, "embedding-size"] if force and added else allow)
    settings = list(map(_assignment, values))
    if chat_template:
        settings.append(("chat_template", read_text(chat_template).decode()))
    vocab = original = read(model)
    path = destination(output, vocab, dry_run=dry_run, force=force)
    if added:
        outgrow = any(rule.name == "embedding-size" for rule in allowed)
        vocab = edit.add_tokens(vocab, added, special=special, fill_padding=fill_padding, outgrow=outgrow)
    for token, text in texts:
        vocab = edit.set_text(vocab, token, text)
    for token, kind in types:
        vocab = edit.set_type(vocab, token, kind)
    for name in removed:
        vocab = edit.unset(vocab, name)
    for name, value in settings:
        vocab = edit.set_value(vocab, name, value)

    findings = edit.new_warnings(original, vocab, allowed=allowed)
    changes = list(changes_between(original, vocab, "edit"))
    written = save(vocab, path, force=force)
    if as_json:
        files = [json_text(str(one)) for one in written]
        print_json({"changes": list(map(asdict, changes)), "findings": list(map(asdict, findings)), "written": files})
        return
    print_changes(changes, written)
    if findings:
        click.echo("The edit adds:", err=True)
    for finding in findings:
        print_finding(finding, err=True)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {quoted(text)} has no value.\nWrite NAME=VALUE, as in --set eos=2.")
    return name, value
