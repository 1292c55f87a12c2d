"""`check`: what is wrong with a file, judged from the file alone."""
