"""The files and test functions that `pytest --quick` leaves out. A test may also carry `@pytest.mark.slow` itself."""

SLOW = {
    "test_algorithms.py::test_more_words_than_the_cache_holds",
    "test_docs.py::test_examples",
}
