"""How two vocabularies differ, for `diff`, `verify` and `fix`."""
