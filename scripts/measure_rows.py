"""Counts the bytes and requests that `check` takes for a 40 GB model on a loopback server, for docs/rows.md.

The model is a sparse file with the vocabulary and the rows of a small real chat model. Each row is repeated sideways,
to the width of a large model, and the embedding is stored again as an output matrix.
"""

import argparse
import os
import re
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

import ggufvocab
from ggufvocab.container.header import header_bytes
from ggufvocab.container.rows import RowReader, matrix_of
from ggufvocab.container.tensors import EMBEDDING, OUTPUT, size_of
from ggufvocab.vocab import Tensor

SIZE = 40_000_000_000


def write_large(small: Path, path: Path, times: int) -> None:
    vocab = ggufvocab.read(small)
    matrix, norm = matrix_of(vocab, EMBEDDING), matrix_of(vocab, "output_norm.weight")
    assert matrix and norm
    rows = np.memmap(small, np.uint8, "r", matrix.start, (matrix.height, matrix.row_bytes))
    gain = np.tile(RowReader().rows(norm, [0])[0] / times, times).astype("<f4")  # so that each logit's bound stays
    embedding = Tensor(EMBEDDING, (len(gain), matrix.height), vocab.tensors[EMBEDDING].type, 0)
    size = size_of(embedding)
    layers = Tensor("layers", (SIZE // 4,), 0, size)
    tensors = [embedding, layers, embedding._replace(name=OUTPUT, offset=size + SIZE)]
    tensors.append(Tensor(norm.name, gain.shape, 0, 2 * size + SIZE))
    with path.open("wb") as file:
        file.write(header_bytes(vocab.fields, tensors))
        file.write(bytes(-file.tell() % 32))
        for hole in (SIZE, 0):
            file.writelines(row.tobytes() * times for row in rows)
            file.seek(hole, os.SEEK_CUR)
        file.write(gain.tobytes())


def serve(path: Path, sent: list[int]) -> ThreadingHTTPServer:
    """Serves ranges of the file, and adds the size of each to `sent`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            with path.open("rb") as file:
                file.seek(first)
                data = file.read(last + 1 - first)
            sent.append(len(data))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(data) - 1}/{path.stat().st_size}")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def handle(self) -> None:
            with suppress(ConnectionError):  # the client hangs up at the end of the header
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a small chat model in one GGUF, with tied embeddings")
    parser.add_argument("--times", type=int, default=14, help="how often each row is repeated")
    options = parser.parse_args()
    sent: list[int] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.gguf")
        write_large(options.model, path, options.times)
        with serve(path, sent) as server:
            vocab = ggufvocab.read(f"http://127.0.0.1:{server.server_port}/large.gguf")
            print(f"file: {path.stat().st_size:,} bytes\nheader: {sum(sent):,} bytes in {len(sent)} requests")
            sent.clear()
            report = ggufvocab.check(vocab, select=["R"])
            print(f"rows: {sum(sent):,} bytes in {len(sent)} requests\n{report}")
            server.shutdown()


if __name__ == "__main__":
    main()
