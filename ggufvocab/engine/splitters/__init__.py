"""Stages that cut text into special tokens and words."""
