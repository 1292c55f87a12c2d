"""The rare models, in plain Python. The four common ones are `ugm`, `spm`, `bpe` and `wpm`."""
