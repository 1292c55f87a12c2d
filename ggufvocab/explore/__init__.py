"""The page of `ggufvocab explore`. `server` serves the files in page/, and answers their questions from `model`."""
