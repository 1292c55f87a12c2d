"""Many lines in one block of bytes, which the engine reads with no Python object for each line."""

from collections.abc import Iterator

import numpy as np


class Lines:
    """`data` has a line feed between each two lines. `is_utf8` says that it is known to be valid."""

    def __init__(self, data: bytes, *, is_utf8: bool) -> None:
        self.data, self.is_utf8, self._count = data, is_utf8, line_feeds_in(data) + 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.data.split(b"\n"))


def line_feeds_in(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 0x0A))  # several times as fast as bytes.count
