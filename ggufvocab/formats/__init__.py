"""The sources that a tokenizer ships in, to and from a `Vocab`.

Tokens are laid out as llama.cpp's converter lays them out. What GGUF has no key for goes in `Vocab.token_options` and
`Vocab.facts`.
"""
