"""Patterns: how they are read, how they become automata, and whether two split alike."""
