import threading

import pytest

from ggufvocab.explore.server import Explorer


@pytest.fixture
def serve():
    """Starts a server for some vocabularies, and stops it after the test."""
    running = []

    def start(*vocabs):
        explorer = Explorer(vocabs)
        thread = threading.Thread(target=explorer.serve)
        thread.start()
        running.append((explorer, thread))
        return explorer

    yield start
    for explorer, thread in running:
        explorer.stop()
        thread.join()
