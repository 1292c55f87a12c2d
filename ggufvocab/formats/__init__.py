"""SentencePiece models and Hugging Face tokenizers, to and from a Vocab.

Tokens are laid out as llama.cpp's converter lays them out. What GGUF has no key for goes in `Vocab.token_options`
and in `Vocab.extras`:

- `whitespace_as_suffix`, `unk_surface` (bytes), `escape_whitespaces`, `denormalizer`: SentencePiece's own settings,
  present only where they differ from its defaults;
- `huggingface_json`: the tokenizer.json that was read, without its vocabulary and merges;
- `unsupported`: a sentence for each part of the source that no GGUF key describes;
- `overruled_pre`: the pre-tokenizer that the tokenizer.json has, where AutoTokenizer runs another.
"""
