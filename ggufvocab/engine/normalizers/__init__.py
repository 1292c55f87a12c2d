"""Stages that rewrite text."""
