"""Stages around an algorithm: special tokens, normalizing, splitting, decoding, and their tables."""
