"""Limits on the bytes that a process spends on reading and decoding images."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lvad_ops.cores import usable_cores
from lvad_ops.errors import UnreadableImage

# For one image, its file included. With the backbone and other files, a task stays within 4 GB.
MAX_DECODING_BYTES = 2**31


class Budget:
    """A number of bytes that threads share. A request for more than the total is served alone."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._used = 0
        self._released = threading.Condition()
        # Held while waiting, so that a stream of small requests cannot starve a large one.
        self._next_in_line = threading.Lock()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free, and hold them for the block."""
        with self._next_in_line, self._released:
            self._released.wait_for(lambda: not self._used or self._used + size <= self.total)
            self._used += size
        try:
            yield
        finally:
            with self._released:
                self._used -= size
                self._released.notify()


# A thread that needs both reserves its file first, so that no two threads wait for each other.
FILES = Budget(2**27 * max(2, usable_cores()))
PIXELS = Budget(2**29 * max(2, usable_cores()))


def require_room(needed: int) -> None:
    """Refuse an image that takes too many bytes to decode, even with no other in memory."""
    if needed > MAX_DECODING_BYTES:
        raise UnreadableImage(
            f"larger than the limit of {MAX_DECODING_BYTES:,} bytes of memory for one image: "
            f"decoding it would take {needed:,}"
        )
