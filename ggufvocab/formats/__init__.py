"""SentencePiece models and Hugging Face tokenizers, to and from a `Vocab`."""
