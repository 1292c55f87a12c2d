"""No option is dropped, and no message advises one that does not exist."""

import ast
import re
from pathlib import Path

import click
import pytest
from support import FIXTURES, run

import ggufvocab
from ggufvocab.cli import main

CONTEXT = click.Context(main)
COMMANDS = {name: main.get_command(CONTEXT, name) for name in main.list_commands(CONTEXT)}
OPTIONS = {
    name: {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
    for name, command in COMMANDS.items()
}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
PACKAGE = Path(ggufvocab.__file__).parent
BPE = FIXTURES / "bpe.gguf"


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_that_takes_one_value_cannot_be_given_two(name):
    for option in COMMANDS[name].params:
        if isinstance(option, click.Option) and not option.multiple and (option.secondary_opts or not option.is_flag):
            twice = option.opts + option.secondary_opts if option.is_flag else [option.opts[0], 1, option.opts[-1], 2]
            result = run(name, *twice)
            assert result.exit_code == 2
            assert re.search(f"{max(option.opts, key=len)} (is given 2 times|or .*not both)", result.stderr)


def test_what_may_be_repeated():
    assert run("encode", BPE, "--ids", "--ids", "--add-special", "--add-special", "--", "--file --file").exit_code == 0
    assert "2 changes" in run("edit", BPE, "--dry-run", "--set", "name=a", "--set", "add_bos=1").stdout
    assert 'both "a" and "b"' in run("edit", BPE, "--dry-run", "--set", "name=a", "--set", "name=b").stderr


def messages():
    """Each string of the package that has words in it, with a place-holder for what an f-string fills in."""
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.JoinedStr):
                yield path, "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
                yield path, node.value


def test_every_command_and_option_in_a_message_exists():
    wrong, examples = [], 0
    for path, text in messages():
        for name, rest in re.findall(r"`ggufvocab ([a-z]+)([^`]*)`", text):
            examples += 1
            if name not in OPTIONS or not {*FLAG.findall(rest)} <= OPTIONS[name]:
                wrong.append((path.name, name + rest))
        # Outside quoted commands, a command's own module speaks of its own options.
        own = OPTIONS.get(path.stem) if path.parent.name == "commands" else None
        known = own or set().union(*OPTIONS.values())
        wrong += [(path.name, flag) for flag in FLAG.findall(re.sub("`[^`]*`", "", text)) if flag not in known]
    assert examples > 20
    assert wrong == []


@pytest.mark.parametrize(
    "command",
    [
        "encode MODEL --file TEXT",
        "encode MODEL a --never-split TEXT",
        "decode MODEL --file TEXT",
        "edit MODEL --dry-run --chat-template TEXT",
        "verify MODEL --against SOURCE --corpus TEXT",
        "train TEXT -o OUT --kind bpe --vocab-size 300",
    ],
)
def test_text_in_another_encoding_gets_advice_that_can_be_followed(tmp_path, command):
    (tmp_path / "text").write_bytes("1 2 café".encode("cp1252"))
    paths = {"MODEL": BPE, "SOURCE": FIXTURES / "bpe/tokenizer.json", "TEXT": tmp_path / "text", "OUT": tmp_path / "o"}
    words = [paths.get(word, word) for word in command.split()]
    message = run(*words).stderr
    assert "Save it as UTF-8" in message
    for advice in re.findall(r"--encoding \S+?\b|--raw", message):
        assert not re.search("No such option|is not UTF-8", run(*words, *advice.split()).stderr)
