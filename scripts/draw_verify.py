"""Draws docs/verify.svg from a real run of `ggufvocab verify`.

usage: draw_verify.py path/to/t5-small.gguf
"""

import argparse
import os
import subprocess
import sys
from html import escape
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

COLUMNS = 112
CELL_WIDTH, LINE_HEIGHT, MARGIN = 7.8, 17, 16
BACKGROUND, INK, DIM = "#0d1117", "#e6edf3", "#9198a1"
COLOURS = [(0, 0, 0), (255, 123, 114), (86, 211, 100), (227, 179, 65), (88, 166, 255), (210, 168, 255), (57, 197, 207)]
THEME = TerminalTheme((13, 17, 23), (230, 237, 243), [*COLOURS, (230, 237, 243)])
FONTS = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


def transcript(model: Path, against: str) -> Text:
    """The command runs in the model's folder, so that no path shows."""
    arguments = ["verify", model.name, "--against", against]
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment |= {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS), "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-m", "ggufvocab", *arguments]
    done = subprocess.run(command, cwd=model.parent, env=environment, capture_output=True, check=False)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr.decode())
    prompt = Text.assemble(("$ ", "dim"), (" ".join(["ggufvocab", *arguments]), "bold"), "\n")
    return prompt + Text.from_ansi(done.stdout.decode().rstrip("\n"))


def draw(text: Text) -> str:
    lines = text.split("\n", allow_blank=True)
    width = round(2 * MARGIN + CELL_WIDTH * max(line.cell_len for line in lines))
    height = 2 * MARGIN + LINE_HEIGHT * len(lines)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
        f' font-family="{FONTS}" font-size="13">',
        f"<title>{escape(lines[0].plain)}</title>",
        f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>',
    ]
    for row, line in enumerate(lines):
        column = 0
        for words, style, _ in line.render(Console()):
            if shown := words.strip(" "):
                colour = style.color.get_truecolor(THEME).hex if style and style.color else INK
                x = MARGIN + CELL_WIDTH * (column + len(words) - len(words.lstrip(" ")))
                # textLength holds the columns in line whichever font the viewer has.
                parts.append(
                    f'<text x="{x:.1f}" y="{MARGIN + LINE_HEIGHT * row + 13}" xml:space="preserve"'
                    f' textLength="{CELL_WIDTH * cell_len(shown):.1f}" fill="{DIM if style and style.dim else colour}"'
                    f' font-weight="{"bold" if style and style.bold else "normal"}">{escape(shown)}</text>'
                )
            column += cell_len(words)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw a run of `ggufvocab verify` as an SVG picture.")
    parser.add_argument("model", type=Path, help="llama.cpp's conversion of t5-small")
    parser.add_argument("--against", default="google-t5/t5-small", help="a Hub name, or a path from the model's folder")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/verify.svg")
    options = parser.parse_args()
    options.output.write_text(draw(transcript(options.model.absolute(), options.against)), encoding="utf-8")


if __name__ == "__main__":
    main()
