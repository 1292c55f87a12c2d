"""Decides whether two recipes give the same ids on every text, step by step. What it cannot decide, it leaves open."""
