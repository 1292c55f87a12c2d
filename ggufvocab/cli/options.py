"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ggufvocab.dialects import DEFAULT_DIALECT
from ggufvocab.upstream import RELEASE_NAMES

Command = TypeVar("Command", bound=Callable[..., Any])

input_file = click.Path(exists=True, dir_okay=False, allow_dash=True)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The text's encoding, such as cp1252.  [default: UTF-8, or as its BOM says]"
)
raw_option = click.option(
    "--raw", is_flag=True, help="Take the text's bytes exactly: no decoding, and BOM and CR stay."
)
add_special_option = click.option(
    "--add-special/--no-add-special", default=None, help="Add BOS, EOS and the like.  [default: by dialect]"
)
parse_special_option = click.option(
    "--parse-special/--no-parse-special", default=None, help="Match special tokens in the text.  [default: by dialect]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dialect_option = click.option(
    "--dialect",
    metavar="NAME",
    default=DEFAULT_DIALECT,
    show_default=True,
    help=f"llama.cpp, sentencepiece or hf, or one release, such as llama.cpp@{RELEASE_NAMES[-1]}.",
)
runtime_option = click.option(
    "--runtime",
    metavar="NAME",
    help=f"Judge by this release of llama.cpp: {' or '.join(RELEASE_NAMES)}.  [default: {RELEASE_NAMES[0]}]",
)
allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="KIND",
    help="Accept a difference by its kind, or a finding by its rule's code or name. May be repeated.",
)
rows_option = click.option(
    "--rows",
    type=click.Choice(["sample", "all", "none"], case_sensitive=False),
    default="sample",
    show_default=True,
    help="How much of the embedding to check the tokens against. A sample is at most 4 MB of each file.",
)


def rule_options(command: Command) -> Command:
    select = click.option(
        "--select", multiple=True, metavar="RULES", help="Only these rules: codes, their beginnings or names."
    )
    ignore = click.option("--ignore", multiple=True, metavar="RULES", help="Leave these rules out.")
    return select(ignore(command))


def output_options(command: Command) -> Command:
    output = click.option("-o", "--output", metavar="OUT", help="The file to write.")
    in_place = click.option("--in-place", is_flag=True, help="Change MODEL itself; if possible, its header alone.")
    dry_run = click.option("--dry-run", is_flag=True, help="List the changes and write nothing.")
    return output(in_place(dry_run(command)))


def output_file(name: str) -> Path:
    """The type of an option that names a file to write."""
    from ggufvocab.locations.guard import output_path

    return output_path(name)
