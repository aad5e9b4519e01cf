"""Reports the progress of long steps to the log, and to any listeners in this process."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 15
_SECONDS_BETWEEN_UPDATES = 0.2


@dataclass(frozen=True)
class Update:
    activity: str
    done: int
    total: int | None


listeners: list[Callable[[Update], None]] = []


class Progress:
    """Counts the work of one activity. It is announced when it is created."""

    def __init__(self, activity: str, total: int | None = None) -> None:
        self._activity, self._total, self._done = activity, total, 0
        self._logged = self._sent = float("-inf")
        self.advance(0)

    def counting(self, items: Iterable[T], size: Callable[[T], int] = lambda _: 1) -> Iterator[T]:
        """Yield `items`, and count each when the next is asked for."""
        for item in items:
            yield item
            self.advance(size(item))

    def advance(self, count: int = 1) -> None:
        self._done += count
        now, finished = time.monotonic(), self._done == self._total
        if finished or now - self._sent > _SECONDS_BETWEEN_UPDATES:
            self._sent = now
            for listener in listeners:
                listener(Update(self._activity, self._done, self._total))
        if finished or now - self._logged > _SECONDS_BETWEEN_LOG_LINES:
            self._logged = now
            share = f": {self._done:,} of {self._total:,}" if self._total else ""
            log.info("%s%s", self._activity, share)
