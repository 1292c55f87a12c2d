"""`ggufvocab inspect`. It builds no Tokenizer and loads no rich, so that it answers at once."""

import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

from ggufvocab.audit.builds import OldestBuild, oldest_build
from ggufvocab.audit.fingerprint import fingerprint
from ggufvocab.audit.purpose import ONLY_READS_TEXT, describes_model, pooling_of, purpose_of
from ggufvocab.base.messages import counted, first_few, json_text, printable, quoted
from ggufvocab.cli.options import json_option, output_file
from ggufvocab.cli.output import echo, json_number, print_json, print_text
from ggufvocab.container import changed_by_ollama
from ggufvocab.container.tensors import misfits, missing_bytes
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.fields import Field, ValueType
from ggufvocab.formats.reading import read
from ggufvocab.locations.atomic import new_files
from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.recipe.normalize import Charsmap
from ggufvocab.showing import quoted_token
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import type_name
from ggufvocab.vocab import OllamaChat, Vocab, context_length_of

_ORIGINS = {
    "file": "from the file",
    "default": "llama.cpp's default",
    "pre": "the pre-tokenizer's default",
    "type": "found by its type",
    "spelling": "found by its spelling",
    "name": "because of the model's name",
}
_ABILITIES = {"system": "a system prompt", "tools": "tools", "thinking": "thinking", "parts": "lists of parts"}
_LABEL_WIDTH = 16
_ITEMS_IN_JSON, _ITEMS_ON_SCREEN = 32, 5


@click.command()
@click.argument("model", required=False, metavar="MODEL")
@click.option(
    "--template",
    metavar="[NAME]",
    is_flag=False,
    flag_value="",
    help="Print a chat template exactly, and nothing else.  [default: the unnamed one]",
)
@click.option("--keys", is_flag=True, help="Also list every key of the file.")
@click.option("--html", metavar="FILE", type=output_file, help="Also write a self-contained page.")
@click.option("--force", is_flag=True, help="Replace the page if it exists.")
@json_option
def command(model: str | None, template: str | None, keys: bool, html: Path | None, force: bool, as_json: bool) -> None:
    """Say what a file's tokenizer is, as llama.cpp will load it."""
    if model is None:
        if not template:
            raise click.UsageError("Missing argument 'MODEL'.")
        model, template = template, ""  # `inspect --template model.gguf`
    if template is not None and (keys or html or as_json):
        raise click.UsageError("--template prints only the template. Leave out --keys, --html and --json.")
    vocab = read(model)
    if template is not None:
        _print_template(vocab, template or "default")
        return
    loaded = LLAMA_CPP.load(vocab)
    summary = _summary(vocab, loaded)
    if html:
        from ggufvocab.audit.report.pages import inspect_page

        with new_files([html], force=force) as (page,):
            page.write(inspect_page(vocab).encode())
    if as_json:
        if keys:
            summary["keys"] = {json_text(key): _described(found) for key, found in vocab.fields.items()}
        print_json(summary)
        return
    width = max(shutil.get_terminal_size().columns - _LABEL_WIDTH, 20)
    for label, text in _rows(vocab, loaded, summary):
        for index, line in enumerate(textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)):
            echo(click.style(("" if index else label).ljust(_LABEL_WIDTH), bold=True) + line)
    if keys:
        _print_keys(vocab)


def _print_template(vocab: Vocab, name: str) -> None:
    from ggufvocab.chat.renderer import named_template

    print_text(as_bytes(named_template(vocab, name)), newline=False)


def _summary(vocab: Vocab, loaded: Loaded) -> dict[str, Any]:
    stored_types = loaded.types if vocab.types is None else vocab.types[: len(vocab)]
    kinds, counts = np.unique(stored_types, return_counts=True)
    texts = {name: vocab.get(name) for name in ("name", "architecture", "model", "pre")}
    return {
        "file": vocab.source,
        **{name: None if text is None else json_text(text) for name, text in texts.items()},
        "purpose": purpose_of(vocab, loaded),
        "pooling": pooling_of(vocab),
        "context_length": context_length_of(vocab),
        "algorithm": loaded.algorithm,
        "size": len(vocab),
        "types": dict(zip(map(type_name, kinds.tolist()), counts.tolist(), strict=True)),
        "merges": None if vocab.merges is None else len(vocab.merges),
        "special": {
            json_text(role): {"id": token, "text": json_text(loaded.tokens[token]), "origin": _origin(loaded, role)}
            for role, token in loaded.special_ids.items()
        },
        "add_bos": loaded.add_bos,
        "add_eos": loaded.add_eos,
        "stop_ids": sorted(loaded.stop_ids),
        "charsmap_bytes": None if vocab.charsmap is None else len(vocab.charsmap),
        "chat_templates": list(map(json_text, vocab.chat_templates)),
        "template_supports": _template_supports(vocab, loaded),
        "embedding_rows": vocab.embedding_rows,
        "fingerprint": fingerprint(vocab, loaded),
        "runtime": loaded.runtime.name,
        "oldest_build": asdict(oldest_build(vocab, loaded)),
        "ollama_changes": changed_by_ollama(vocab),
        "ollama_chat": _ollama_chat(vocab),
        "refusals": [json_text(refusal.cause) for refusal in loaded.refusals],
        "warnings": list(map(json_text, _warnings(vocab, loaded))),
    }


def _template_supports(vocab: Vocab, loaded: Loaded) -> dict[str, bool] | None:
    if not vocab.chat_templates:
        return None
    from ggufvocab.chat.abilities import abilities_of

    abilities = abilities_of(vocab, loaded)
    return None if abilities is None else abilities._asdict()


def _support_rows(supports: dict[str, bool] | None) -> Iterator[tuple[str, str]]:
    if supports is None:
        yield "Supports", "not known: the template gives no prompt for a plain message. Run `ggufvocab check` on it."
        return
    for label, answer in ("Supports", True), ("No support for", False):
        yield label, ", ".join(words for name, words in _ABILITIES.items() if supports[name] is answer)


def _ollama_chat(vocab: Vocab) -> dict[str, Any] | None:
    if not is_in_ollama(vocab.source):
        return None
    chat = vocab.ollama
    return {
        "prompt": chat.prompt,
        "renderer": chat.renderer and json_text(chat.renderer),
        "template": chat.template and json_text(chat.template),
        "stop_words": list(map(json_text, chat.stop_words)),
    }


def _ollama_rows(chat: OllamaChat) -> Iterator[tuple[str, str]]:
    if chat.prompt_maker:
        yield "Prompt", f"made by Ollama with {chat.prompt_maker}; it ignores any template in the GGUF"
    else:
        yield "Prompt", "made by llama.cpp, with the GGUF's template"
    if chat.template is not None:
        unused = "" if chat.prompt == "template" else ", unused"
        yield "Go template", f"{quoted(chat.template, limit=200)} ({len(chat.template):,} characters{unused})"
    yield "Stop words", first_few(chat.stop_words, quoted, most=20) or "none"


def _warnings(vocab: Vocab, loaded: Loaded) -> Iterator[str]:
    yield from loaded.warnings
    if any(missing_bytes(shard) for shard in vocab.shards):
        yield "The tensor data is cut short, so the model will not load.\nFetch the file again."
    if misfits(vocab):
        yield "The tokens do not match the embedding's rows, so the model will not load.\nRun `ggufvocab check` on it."


def _origin(loaded: Loaded, setting: str) -> str:
    return loaded.origins.get(setting, "default")


def _rows(vocab: Vocab, loaded: Loaded, summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "File", vocab.source + _container(vocab)
    if summary["name"] or summary["architecture"]:
        name = f"{quoted(summary['name'])}, " if summary["name"] else ""
        yield "Model", f"{name}architecture {_word(summary['architecture'])}"
    yield "Purpose", summary["purpose"]
    writes = summary["purpose"] not in ONLY_READS_TEXT
    if not writes:
        yield from _encoder_rows(vocab, summary)
    if summary["ollama_changes"]:
        yield "Ollama", f"{' and '.join(summary['ollama_changes'])} as it loads the blob; that is applied here"
    yield "Tokenizer", f"{loaded.algorithm_name} (model {_word(vocab.model)}, pre {_word(vocab.pre)})"
    counts = ", ".join(f"{count:,} {kind}" for kind, count in list(summary["types"].items())[:8])
    yield "Tokens", f"{len(vocab):,}: {counts}" if counts else f"{len(vocab):,}"
    if vocab.merges is not None:
        yield "Merges", f"{len(vocab.merges):,}"
    for index, text in enumerate(list(_special_lines(vocab, loaded, writes=writes)) or ["none"]):
        yield "" if index else "Special", text
    for label, setting, value in (
        ("Adds BOS", "add_bos", loaded.add_bos),
        ("Adds EOS", "add_eos", loaded.add_eos),
        ("Space prefix", "add_space_prefix", loaded.space_prefix),
        ("Lower-cases", "lowercase", loaded.lowercase),
    ):
        if value or setting in ("add_bos", "add_eos"):
            yield label, f"{'yes' if value else 'no'} ({_ORIGINS[_origin(loaded, setting)]})"
    if writes and loaded.clean_spaces:
        yield "Decoding", f"drops the space before punctuation ({_ORIGINS[_origin(loaded, 'clean_spaces')]})"
    if writes:
        stops = (f"{token} {quoted_token(vocab, token)}" for token in summary["stop_ids"])
        yield "Stops at", ", ".join(stops) or "no token"
    ignored = "" if loaded.recipe.find(Charsmap) else ", which llama.cpp does not apply"
    yield "Charsmap", f"{len(vocab.charsmap):,} bytes{ignored}" if vocab.charsmap else "none"
    templates = (f"{_word(name)} ({len(text):,} characters)" for name, text in vocab.chat_templates.items())
    yield "Templates", ", ".join(templates) or "none"
    if vocab.chat_templates:
        yield from _support_rows(summary["template_supports"])
    if summary["ollama_chat"]:
        yield from _ollama_rows(vocab.ollama)
    yield "Embedding", _embedding(vocab)
    yield "Fingerprint", summary["fingerprint"]
    yield "Runtime", loaded.runtime.title
    yield "Oldest build", printable(str(OldestBuild(**summary["oldest_build"])))
    for warning in summary["warnings"]:
        yield "Warning", printable(warning.replace("\n", " "))
    for refusal in loaded.refusals:
        yield "Will not load", printable(f"{refusal.cause}. {refusal.advice}")


def _encoder_rows(vocab: Vocab, summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What matters most in an embedder or a reranker."""
    if summary["pooling"] not in (None, "none"):
        yield "Pooling", summary["pooling"]
    elif summary["purpose"] == "reranking":
        yield "Pooling", "none in the file; llama-server's `--reranking` sets it"
    elif describes_model(vocab):
        yield "Pooling", "none, so llama-server answers 400 at /v1/embeddings unless it is given `--pooling`"
    if summary["context_length"] is not None:
        yield "Context", counted(summary["context_length"], "token")


def _word(text: str | None) -> str:
    return "absent" if text is None else quoted(text)


def _container(vocab: Vocab) -> str:
    if not vocab.shards:
        return " (not a GGUF: shown as `convert` would lay it out)"
    first = vocab.shards[0]
    order = ", big-endian" if first.byte_order == ">" else ""
    shards = f", {len(vocab.shards):,} shards" if len(vocab.shards) > 1 else ""
    return f" (GGUF v{first.version}{order}{shards}, {counted(len(vocab.tensors), 'tensor')})"


def _special_lines(vocab: Vocab, loaded: Loaded, *, writes: bool) -> Iterator[str]:
    """A line for each role, less those that serve only to generate text, unless the model `writes`."""
    rows = [
        (printable(role), str(token), quoted_token(vocab, token, limit=30), _ORIGINS[_origin(loaded, role)])
        for role, token in loaded.special_ids.items()
        if writes or not role.startswith(("fim_", "eot", "eom"))
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for role, token, text, origin in rows:
        yield f"{role:<{widths[0]}}  {token:>{widths[1]}}  {text:<{widths[2]}}  {origin}"


def _embedding(vocab: Vocab) -> str:
    rows = vocab.embedding_rows
    if rows is None:
        return "none" if vocab.tensors else "none (a vocab-only file)"
    return f"{rows:,} rows" + ("" if rows == len(vocab) else f", for {len(vocab):,} tokens")


def _print_keys(vocab: Vocab) -> None:
    width = min(max(map(len, vocab.fields)), 48)
    echo("")
    for key, found in vocab.fields.items():
        echo(f"{printable(key):<{width}}  {found.type_name:<9}  {_short(found)}")


def _items(found: Field, limit: int) -> list[Field]:
    items = found.value[:limit]
    if found.item_type in (None, ValueType.ARRAY):
        return list(items)
    return [Field(found.item_type, item) for item in (items.tolist() if isinstance(items, np.ndarray) else items)]


def _short(found: Field) -> str:
    if found.type is ValueType.STRING:
        return quoted(found.value)
    if found.type is not ValueType.ARRAY:
        return format(found.value, ".7g") if isinstance(found.value, float) else str(found.value).lower()
    more = f", … {len(found.value):,} in all" if len(found.value) > _ITEMS_ON_SCREEN else ""
    return f"[{', '.join(map(_short, _items(found, _ITEMS_ON_SCREEN)))}{more}]"


def _described(found: Field) -> dict[str, Any]:
    length = {"length": len(found.value)} if found.type is ValueType.ARRAY else {}
    return {"type": found.type_name, "value": _json_value(found), **length}


def _json_value(found: Field) -> Any:
    if found.type is ValueType.ARRAY:
        return list(map(_json_value, _items(found, _ITEMS_IN_JSON)))
    return json_text(found.value) if found.type is ValueType.STRING else json_number(found.value)
