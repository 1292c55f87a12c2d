"""Where bytes are: on a disk, on a server, on the Hub or in Ollama's store. Nothing here parses a file."""

import os

# What a user names a model or a tokenizer by: a path, a URL, hf://owner/repo or ollama:name.
Source = str | os.PathLike[str]
