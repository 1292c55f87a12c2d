"""Texts as a model takes them: batches and chunks."""
