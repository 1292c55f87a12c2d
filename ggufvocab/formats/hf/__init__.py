"""Hugging Face's files, to and from a `Recipe` and a `Vocab`. `rows` has each step's form in tokenizer.json."""
