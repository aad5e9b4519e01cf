"""Thread pools with bounded memory. Airflow's workers cannot start processes of their own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from more_itertools import chunked

T = TypeVar("T")
R = TypeVar("R")

# Reads from object storage wait on the network, so they need more threads than there are cores.
READ_THREADS = 8
_CHUNK = 8


def threaded_map(function: Callable[[T], R], items: Iterable[T], *, threads: int) -> Iterator[R]:
    """Like `map`, in order, and at most two results a thread ahead of the caller."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def chunked_map(function: Callable[[T], R], items: Iterable[T], *, threads: int) -> Iterator[R]:
    """Like `threaded_map`, in chunks, for work that costs no more than handing it to a thread."""
    chunks = chunked(items, _CHUNK)
    for results in threaded_map(lambda chunk: [*map(function, chunk)], chunks, threads=threads):
        yield from results
