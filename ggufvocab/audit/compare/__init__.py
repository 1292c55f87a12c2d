"""A file's data and stop tokens against those of the source that it was converted from."""
