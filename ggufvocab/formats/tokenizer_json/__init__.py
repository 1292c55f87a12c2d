"""Hugging Face's tokenizer.json, to and from a `Recipe`. `rows` has each step's form in the file."""
