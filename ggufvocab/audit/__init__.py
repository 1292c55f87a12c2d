"""Judging a vocabulary: `check`, `diff` and `verify`."""
