"""`verify`. docs/architecture.md follows one run from start to end; verifier.py is where it begins."""
