"""`verify`: a file against the real tokenizer, with a cause for each difference."""
