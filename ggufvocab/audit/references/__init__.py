"""The real tokenizers, behind one interface."""
