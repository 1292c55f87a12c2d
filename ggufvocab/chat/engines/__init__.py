"""Jinja as each runtime runs it. Only the sandbox's worker imports these modules, since they run a stranger's code."""
