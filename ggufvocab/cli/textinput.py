"""The options for text files, and the readers that take them."""

import click

from ggufvocab.formats.text import read_blocks, read_lines, read_text

__all__ = ["encoding_option", "raw_option", "read_blocks", "read_lines", "read_text"]

encoding_option = click.option(
    "--encoding", metavar="NAME", help="The text's encoding, such as cp1252.  [default: UTF-8, or as its BOM says]"
)
raw_option = click.option(
    "--raw", is_flag=True, help="Take the text's bytes exactly: no decoding, and BOM and CR stay."
)
