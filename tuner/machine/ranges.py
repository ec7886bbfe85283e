"""A file elsewhere, read in ranges, so that a model's header can be had without its weights."""

import io
from collections.abc import Callable
from typing import Any

BLOCK_BYTES = 4 * 2**20  # the most in one range; a header with Qwen's vocabulary has about 10 MiB


class RangeReader(io.RawIOBase):
    def __init__(self, size: int, fetch: Callable[[int, int], bytes], on_close: Callable[[], object] = bool) -> None:
        """`fetch` gives the bytes from a start, up to a count."""
        self._size, self._fetch, self._on_close, self._position = size, fetch, on_close, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(BLOCK_BYTES), b""))

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), BLOCK_BYTES, self._size - self._position)
        data = self._fetch(self._position, count) if count > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        super().close()
        self._on_close()
