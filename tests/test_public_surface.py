"""What programs may rely on. A line may be added to tests/stored/public-surface.txt, and none ever removed."""

import inspect
import json
from pathlib import Path

import click
from support import FIXTURES, run

import ggufvocab
from ggufvocab.audit.allow import kind_labels
from ggufvocab.audit.check.rules import RULES
from ggufvocab.cli import main
from ggufvocab.dialects import DIALECTS
from ggufvocab.fields import KEYS

STORED = Path(__file__).parent / "stored/public-surface.txt"
# Other modules of the package use these. docs/api.md says that programs must not.
INTERNAL = {
    "Vocab.fields",
    "Vocab.shards",
    "Vocab.facts",
    "Vocab.ollama",
    "Vocab.replace_fields",
    "Tokenizer.recipe",
    "Tokenizer.loaded",
}


def parameters(name, function):
    yield f"python {name}"
    for at, one in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if one.kind == one.KEYWORD_ONLY else "any" if one.kind == one.VAR_KEYWORD else f"#{at}"
        yield f"python {name}({one.name}: {place}{'' if one.default is one.empty else f' = {one.default!r}'})"


def python():
    for name in (
        "check",
        "convert",
        "diff",
        "edit",
        "fix",
        "read",
        "to_transformers",
        "train",
        "verify",
        "write",
        "Tokenizer",
        "TokenOptions",
    ):
        yield from parameters(name, getattr(ggufvocab, name))
    yield from (f"python {name}" for name in ggufvocab.__all__)
    for name in ggufvocab.testing.__all__:
        yield from parameters(f"testing.{name}", getattr(ggufvocab.testing, name))
    for name, error in inspect.getmembers(ggufvocab.errors, inspect.isclass):
        yield from (f"python errors.{name} is a {base.__name__}" for base in error.__bases__)
    tokenizer = ggufvocab.Tokenizer(FIXTURES / "spm.gguf")
    yield from parameters("Tokenizer.__call__", tokenizer)
    for instance in tokenizer, tokenizer.vocab, tokenizer.encode_batch([]), tokenizer.stream():
        for name in dir(instance):
            member = f"{type(instance).__name__}.{name}"
            if not name.startswith("_") and member not in INTERNAL and member not in ("Batch.count", "Batch.index"):
                value = getattr(instance, name)
                yield from parameters(member, value) if inspect.ismethod(value) else [f"python {member}"]
    proof = ggufvocab.verify(FIXTURES / "spm.gguf", against=FIXTURES / "spm.model").proof
    yield from parameters("Proof.covers", proof.covers)
    yield from (f"python Proof.{name}" for name in dir(type(proof)) if name.startswith("covers_"))
    yield from (f"type {kind.name} = {kind.value}" for kind in ggufvocab.TokenType)
    yield from (f"setting {name}" for name in KEYS)
    yield from (f"dialect {name}" for name in DIALECTS)
    yield from (f"kind {label}" for label in kind_labels())
    yield from (f"rule {rule.code} {rule.name}" for rule in RULES)


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        for option in main.get_command(context, name).params:
            yield from (f"command {name} {flag}" for flag in (*option.opts, *option.secondary_opts))


def fields(path, value):
    yield path
    for item in value if isinstance(value, list) else ():
        yield from fields(f"{path}[]", item)
    for key, item in value.items() if isinstance(value, dict) else ():
        by_name = path.endswith((".special", ".types", ".keys"))
        yield from fields(f"{path}.{'*' if by_name else key}", item)


def json_fields(folder):
    good, source = FIXTURES / "bpe.gguf", FIXTURES / "bpe"
    (bad,) = ggufvocab.write(ggufvocab.read(good).replace(pre="gpt2"), folder / "bad.gguf")
    for arguments in (
        ("inspect", good, "--keys"),
        ("tokens", good, "--id", 1),
        ("encode", good, "a", "--chat", "--trace"),
        ("encode", good, "a", "--offsets", "--max-tokens", 9),
        ("count", good, "--file", __file__),
        ("decode", good, 1),
        ("verify", bad, "--against", source),
        ("check", bad, folder / "absent.gguf"),
        ("check", "--rules"),
        ("diff", good, bad),
        ("fix", bad, "--dry-run"),
        ("fix", bad, "--dry-run", "--from", source),
        ("edit", good, "--dry-run", "--set", "pre=gpt2", "--allow", "P002"),
        ("convert", good, "-o", folder / "out.json"),
        ("train", __file__, "-o", folder / "out.gguf", "--kind", "bpe", "--vocab-size", 300),
    ):
        for line in run(*arguments, "--json").stdout.splitlines():
            found = fields(f"json {arguments[0]} ", json.loads(line))
            yield from (path for path in found if not path.endswith((" ", "[]")) and ".verify." not in path)


def test_the_surface_is_the_stored_one(tmp_path):
    now = {*python(), *flags(), *json_fields(tmp_path)}
    stored = set(STORED.read_text(encoding="utf-8").splitlines())
    assert sorted(stored - now) == [], "programs rely on these"
    assert sorted(now - stored) == [], f"to promise these for good, add them to {STORED.name}"
