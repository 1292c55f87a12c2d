"""Reports of `verify` and `inspect`, as an outline, as Markdown and as web pages."""
