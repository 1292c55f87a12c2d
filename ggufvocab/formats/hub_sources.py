"""A tokenizer on the Hub that is named by an address, by hf://, or with a revision."""

import os
from pathlib import PurePosixPath

from ggufvocab.container import hub_names
from ggufvocab.container.locations import is_on_hub, scheme_of
from ggufvocab.errors import SourceError, WrongFormatError
from ggufvocab.escape import printable

_SUFFIXES = (".json", ".model", ".spm", ".tiktoken")
_FILES = (
    *("tokenizer*.json", "tokenizer.model*", "tekken.json", "*.model", "*.spm", "*.tiktoken", "vocab*", "merges.txt"),
    *("config.json", "generation_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    "additional_chat_templates/*",
)


def names_source_file(name: str) -> bool:
    """Whether `name` is a tokenizer's own file on the Hub, such as hf://owner/repo/tokenizer.json."""
    place = _place(name)
    return place is not None and place.file.endswith(_SUFFIXES)


def is_hub_source(name: str) -> bool:
    """As `names_source_file`, or a repository that has no GGUF."""
    if (place := _place(name)) is None or place.quant or (place.file and not place.file.endswith("/")):
        return names_source_file(name)
    from ggufvocab.container.hub import files_of

    return not any(file.endswith(".gguf") for file in files_of(place, printable(str(place))))


def local_source(name: str) -> str:
    """The path of the downloaded files, or the plain `owner/repo` where that says it all. Other names are unchanged."""
    if (place := _place(name)) is None:
        if scheme_of(name) in ("http", "https", "hf") and not os.path.lexists(name):
            from ggufvocab.container.remote import without_secrets

            raise SourceError(
                f"{without_secrets(name)} is no repository or file on the Hub.\n"
                "Write it as owner/repo[@revision], or download the tokenizer and give its path."
            )
        return name
    if place.quant or place.file.endswith(".gguf"):
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, not the tokenizer that one was made from.\n"
            "Give the repository of the original model. To compare two GGUF files, run `ggufvocab diff`."
        )
    if place == hub_names.HubName(place.id):
        return place.id
    return _downloaded(place)


def _downloaded(place: hub_names.HubName) -> str:
    """Fetches the tokenizer's files from the folder that `place` is, or lies in."""
    from ggufvocab.container.hub import download, files_of

    name = printable(str(place))
    files = files_of(place, name)
    folder = PurePosixPath(place.file).parent if place.file in files else PurePosixPath(place.file)
    wanted = [file for file in files if file == place.file or any(_is(file, folder / one) for one in _FILES)]
    if not wanted:
        raise SourceError(f"{name} holds no tokenizer.\nCheck the file's name, its folder and its case.")
    paths = [download(place._replace(file=file)) for file in wanted]
    return str(paths[0].parents[wanted[0].count("/")] / place.file)


def _is(file: str, pattern: PurePosixPath) -> bool:
    return PurePosixPath("/", file).match(f"/{pattern}")


def _place(name: str) -> hub_names.HubName | None:
    with_revision = "@" in name and scheme_of(name) is None and not os.path.lexists(name)
    return hub_names.parse(name) if with_revision or is_on_hub(name) else None
