"""The `ggufvocab` command. Exit 0 means clean, 1 findings, 2 could not run."""

import importlib
import pkgutil
import sys

import click

from ggufvocab import __version__
from ggufvocab.cli import commands
from ggufvocab.cli.output import print_error
from ggufvocab.errors import GGUFVocabError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except GGUFVocabError as error:
            print_error(error)
            sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ggufvocab")
def main() -> None:
    """Run, verify and repair the tokenizer inside a GGUF file."""
