"""Split patterns: the well-known ones, and how any pattern is run."""
