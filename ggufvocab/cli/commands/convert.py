"""`ggufvocab convert`."""

import dataclasses
from typing import TYPE_CHECKING

import click

from ggufvocab.base.messages import printable
from ggufvocab.cli.options import json_option
from ggufvocab.cli.output import print_json

if TYPE_CHECKING:
    from ggufvocab.authoring.convert import Conversion


@click.command()
@click.argument("source")
@click.option("-o", "--output", metavar="OUT", required=True, help="A .gguf, a .model, a .json, or else a folder.")
@click.option("--pre", metavar="NAME", help="llama.cpp's name for a BPE's pre-tokenizer.  [default: recognised]")
@click.option(
    "--embed-json/--no-embed-json",
    default=True,
    help="Keep the tokenizer.json inside a GGUF whose keys cannot say it all.  [default: keep]",
)
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@json_option
def command(source: str, output: str, pre: str | None, embed_json: bool, force: bool, as_json: bool) -> None:
    """Convert between GGUF, SentencePiece and Hugging Face.

    SOURCE is a GGUF, a SentencePiece .model, a tokenizer.json, a tokenizer's folder or a name on the Hugging Face Hub.
    Every token keeps its id. Whatever OUT cannot hold is listed.

    \b
      ggufvocab convert google-bert/bert-base-cased -o bert.gguf
      ggufvocab convert model.gguf -o tokenizer.model
      ggufvocab convert model.gguf -o my-tokenizer/
    """
    from ggufvocab.authoring.convert import convert

    report(convert(source, output, pre=pre, embed_json=embed_json, force=force), as_json=as_json)


def report(result: "Conversion", *, as_json: bool) -> None:
    if as_json:
        print_json(dataclasses.asdict(result))
        return
    click.echo(
        f"Wrote {printable(result.output)}: {result.size:,} tokens." + ("" if result.lost else " Nothing is lost.")
    )
    if result.lost:
        click.echo("Lost:")
    for sentence in result.lost:
        click.echo(f"  {printable(sentence)}")
    if result.embedded_json:
        click.echo("The tokenizer.json is embedded, for the hf dialect. llama.cpp does not read it.")
