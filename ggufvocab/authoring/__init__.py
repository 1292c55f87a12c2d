"""Making and changing vocabularies: `edit`, `fix`, `convert` and `train`."""
