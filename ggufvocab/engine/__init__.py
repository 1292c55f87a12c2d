"""Runs a recipe, as a chain of stages that hand text on and emit ids."""
