"""Bounds on what a file may ask for. Each is far above any real model; docs/limits.md lists them."""

MAX_HEADER_BYTES = 1 << 30
MAX_KEYS = 1 << 16
MAX_KEY_BYTES = (1 << 16) - 1
MAX_TENSORS = 1 << 18
MAX_ARRAY_ITEMS = 1 << 24
MAX_NESTING = 8
MAX_NESTED_ARRAYS = 1 << 16
MAX_TOKEN_BYTES = 1 << 14
# SPM's pieces as a list of merges: so many bytes, or so many times the pieces' own bytes if that is more.
MAX_MERGES_BYTES, MAX_MERGES_RATIO = 1 << 24, 16
MAX_SEARCHED_BYTES = 1 << 10  # in a token that is looked for at each place of a text
MAX_STEPS = 36  # normalizers and pre-tokenizers in one tokenizer
