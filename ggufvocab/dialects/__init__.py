"""Each dialect is one pure function from a `Vocab` to a `Recipe`."""
