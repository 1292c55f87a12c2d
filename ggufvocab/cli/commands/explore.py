"""`ggufvocab explore`."""

import threading
import webbrowser

import click

from ggufvocab.audit.session import read_model
from ggufvocab.cli.options import json_option
from ggufvocab.cli.output import print_json


@click.command()
@click.argument("model")
@click.argument("other", required=False, metavar="[MODEL]")
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), help="The port to use.  [default: a free one]")
@click.option("--no-open", is_flag=True, help="Only print the address, and open no browser.")
@json_option
def command(model: str, other: str | None, port: int | None, no_open: bool, as_json: bool) -> None:
    """Try a tokenizer in the browser, or compare two.

    The page is served to this machine alone, at an address that only you are told, until you press Ctrl-C.
    """
    from ggufvocab.explore.server import Explorer

    locations = [model] if other is None else [model, other]
    explorer = Explorer([read_model(location) for location in locations], port=port or 0)
    if as_json:
        print_json({"url": explorer.url})
    else:
        click.echo(explorer.url)
    click.echo("The page is at this address until you press Ctrl-C.", err=True)
    if not no_open:
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[explorer.single_use_url()], daemon=True).start()
    explorer.serve()
