"""A tokenizer on the Hub that is named by an address, by hf://, or with a revision."""

import os
from collections.abc import Sequence

from ggufvocab.base.messages import first_few, printable
from ggufvocab.container import hub_names
from ggufvocab.container.locations import is_on_hub, scheme_of
from ggufvocab.errors import SourceError, WrongFormatError
from ggufvocab.formats import OPTIONAL_FILES, SIDE_FILES, SUFFIXES, TOKENIZER_PATTERNS


def unread_cause(files: Sequence[str]) -> str:
    return (
        f"The Hub cannot be reached, and the cache has no {first_few(files, str, most=len(OPTIONAL_FILES))}, which the "
        "source may have. Run this once with the Hub in reach and HF_HUB_OFFLINE unset, or give the model's folder."
    )


def _is_source_file_on_hub(name: str) -> bool:
    """Whether `name` is a tokenizer's own file on the Hub, such as hf://owner/repo/tokenizer.json."""
    address = _hub_name(name)
    return address is not None and address.file.endswith(SUFFIXES) and not address.file.endswith(".gguf")


def is_hub_source(name: str) -> bool:
    """Whether `name` is a tokenizer's own file on the Hub, or a repository there that has no GGUF."""
    if (address := _hub_name(name)) is None or address.quant or (address.file and not address.file.endswith("/")):
        return _is_source_file_on_hub(name)
    from ggufvocab.container.hub import listing_of

    return not any(file.endswith(".gguf") for file in listing_of(address, printable(str(address)))[0])


def _downloaded(name: str) -> tuple[str, tuple[str, ...]]:
    """Downloads a tokenizer that is named by an address on the Hub. Returns its path, and `Place.unread`.

    A repository with no revision or folder becomes `owner/repo`, for AutoTokenizer to fetch. Other names are unchanged.
    """
    if (address := _hub_name(name)) is None:
        if scheme_of(name) in ("http", "https", "hf") and not os.path.lexists(name):
            from ggufvocab.container.remote import without_secrets

            raise SourceError(
                f"{without_secrets(name)} is no repository or file on the Hub.\n"
                "Write it as owner/repo[@revision], or download the tokenizer and give its path."
            )
        return name, ()
    if address.quant or address.file.endswith(".gguf"):
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, not the tokenizer that one was made from.\n"
            "Give the repository of the original model. To compare two GGUF files, run `ggufvocab diff`."
        )
    if address == hub_names.HubName(address.id):
        return address.id, ()
    from ggufvocab.container.hub import download_folder

    return download_folder(address, (*TOKENIZER_PATTERNS, *SIDE_FILES), OPTIONAL_FILES)


def _hub_name(name: str) -> hub_names.HubName | None:
    with_revision = "@" in name and scheme_of(name) is None and not os.path.lexists(name)
    return hub_names.parse(name) if with_revision or is_on_hub(name) else None
