"""An array that is too large for memory, in a scratch file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_BATCH_ROWS = 4096


class ScratchArray:
    """Rows of equal width, by position. A memory map would count against the task's memory."""

    def __init__(self, descriptor: int) -> None:
        self._file, self._rows = descriptor, 0
        self._like: NDArray[Any] = np.empty(0)

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        with tempfile.TemporaryFile() as file:
            yield cls(file.fileno())

    def __len__(self) -> int:
        return self._rows

    def put(self, positions: list[int], rows: NDArray[Any]) -> None:
        """Store each of `rows` at its position."""
        self._like, self._rows = np.empty_like(rows[0]), max(self._rows, max(positions) + 1)
        for position, row in zip(positions, rows, strict=True):
            written = 0
            while written < row.nbytes:
                rest = row.data.cast("B")[written:]
                written += os.pwrite(self._file, rest, position * row.nbytes + written)

    def read(self, start: int, count: int) -> NDArray[Any]:
        """Return `count` consecutive rows, beginning at the position `start`."""
        rows = np.empty((count, len(self._like)), self._like.dtype)
        for first in range(0, count, _BATCH_ROWS):
            offset = (start + first) * self._like.nbytes
            os.preadv(self._file, [rows[first : first + _BATCH_ROWS].data], offset)
        return rows

    def batches(self, start: int, count: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield `count` rows from `start` in batches, each with its first row's position."""
        for first in range(start, start + count, _BATCH_ROWS):
            yield first, self.read(first, min(_BATCH_ROWS, start + count - first))

    def __getitem__(self, positions: int | NDArray[np.int64]) -> NDArray[Any]:
        """Return one row, or several, as indexing a NumPy array does."""
        if not isinstance(positions, np.ndarray):
            return np.asarray(self.read(positions, 1)[0])
        if len(positions) and (np.diff(positions) == 1).all():
            return self.read(positions[0], len(positions))
        size = self._like.nbytes
        data = b"".join(os.pread(self._file, size, size * n) for n in positions.tolist())
        return np.frombuffer(data, self._like.dtype).reshape(-1, len(self._like))
