"""Fetches images' bytes, telling a fault of a file from a fault of the storage."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, TypeVar

from more_itertools import constrained_batches

from lvad_ops.concurrency import READ_THREADS, chunked_map, threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.errors import Unavailable, UnreadableImage
from lvad_ops.images import memory
from lvad_ops.sources.archives import open_archive
from lvad_ops.sources.archives.base import Address, Archive
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.walking import walk

T = TypeVar("T")
R = TypeVar("R")
# A row with the `paths` of an image's copies as bytes, its `size`, and the `content_id` that it
# must have, or None for any. A path may be the text of an `Address`.
Work = TypeVar("Work", bound=Mapping[str, Any])
Fetched = bytes | UnreadableImage

_CHUNK_BYTES, _CHUNK_FILES = 2**22, 8


def content_id(data: bytes) -> str:
    """Return the digest that identifies a file's content, whatever the file is called."""
    return hashlib.sha256(data).hexdigest()


def in_reading_order(work: Iterable[Work]) -> list[Work]:
    """Sort images so that each compressed archive is read once, from front to back."""
    return sorted(work, key=lambda item: item["paths"][0])


def map_fetched(
    function: Callable[[T, Fetched], R], fetched: Iterable[tuple[T, Fetched]]
) -> Iterator[R]:
    """Apply `function` on threads and in order, while this thread reads on in a stream."""
    chunks = constrained_batches(
        fetched,
        _CHUNK_BYTES,
        _CHUNK_FILES,
        get_len=lambda pair: len(pair[1]) if isinstance(pair[1], bytes) else 0,
        strict=False,
    )
    for results in threaded_map(
        lambda chunk: [function(*pair) for pair in chunk], chunks, threads=usable_cores()
    ):
        yield from results


class SourceReader:
    """Reads a source's files and its archives' members. It keeps its place in the last stream."""

    def __init__(self, source: Folder, fetched: Mapping[str, bytes] | None = None) -> None:
        """`fetched` has the bytes of files that need not be read again."""
        self.source, self._fetched = source, fetched or {}
        self._streamed: Archive | None = None
        self._streaming = threading.Lock()

    def read(self, path: str | bytes, expected_id: str | None = None) -> bytes:
        """Return the bytes of the file or member at `path`.

        Raise `UnreadableImage` if this one file is missing, is locked or no longer has the content
        `expected_id`. Raise `Unavailable` if the whole source is gone.
        """
        path = os.fsdecode(path)
        with self.explaining_faults():
            address = Address.parse(path)
            data = self._fetched.get(path) or (
                self._read_member(address) if address else self.source.read(path)
            )
        if expected_id is not None and content_id(data) != expected_id:
            raise UnreadableImage("changed during the run")
        return data

    def bytes_before(self, path: str | bytes) -> int:
        """Estimate how much of an archive must be read before the member at `path`."""
        address = Address.parse(os.fsdecode(path))
        return self._stream_of(address).bytes_before(address) if address and address.stream else 0

    def map(
        self, function: Callable[[Work, Fetched], R], work: Iterable[Work], chunked: bool = True
    ) -> Iterator[R]:
        """Apply `function` to each image and its bytes, on threads and in order.

        An image that cannot be read comes with its error in place of bytes. Turn `chunked` off if
        the results are large, so that only a few are made ahead of the caller.
        """

        def within_budget(item: Work) -> R:
            with memory.FILES.reserve(self._size_of(item)):
                return function(item, self._fetch(item))

        def in_order(run: Iterable[Work], is_streamed: bool) -> Iterator[R]:
            if not is_streamed:
                mapping = chunked_map if chunked else threaded_map
                return mapping(within_budget, run, threads=cores + (READ_THREADS if chunked else 0))
            fetched = ((item, self._fetch(item)) for item in run)
            if chunked:
                return map_fetched(function, fetched)
            return threaded_map(lambda pair: function(*pair), fetched, threads=cores)

        cores = usable_cores()
        for is_streamed, run in groupby(work, _is_streamed):
            yield from in_order(run, is_streamed)

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """Turn a missing or locked file into `UnreadableImage`."""
        source = self.source
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            # A lost mount looks like a great many deleted files.
            if not (source.names("") if source.is_local else next(walk(source), None)):
                raise Unavailable(
                    f"The folder {source} has disappeared or been emptied."
                ) from error
            raise UnreadableImage("deleted during the run") from error
        except PermissionError as error:
            raise UnreadableImage("permission denied" if source.is_local else "archived") from error

    def _read_member(self, address: Address) -> bytes:
        if not address.stream:
            return open_archive(self.source, address.archive).read(address)
        with self._streaming:
            return self._stream_of(address).read(address)

    def _stream_of(self, address: Address) -> Archive:
        if self._streamed is None or self._streamed.path != address.archive:
            self._streamed = open_archive(self.source, address.archive)
        return self._streamed

    def _fetch(self, item: Mapping[str, Any]) -> Fetched:
        """Return the bytes of the first copy that can be read, or else the last error."""
        for path in item["paths"]:
            try:
                return self.read(path, item["content_id"])
            except UnreadableImage as error:
                failure = error
        return failure

    def _size_of(self, item: Mapping[str, Any]) -> int:
        """The first release stored no sizes, and asking for one costs a request."""
        if (size := item.get("size")) is None:
            # Reading says what is wrong with a file that has no size.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                path = self.source.full(os.fsdecode(item["paths"][0]))
                size = self.source.retried(self.source.fs.size, path)
        return size or 0


def _is_streamed(item: Mapping[str, Any]) -> bool:
    address = Address.parse(os.fsdecode(item["paths"][0]))
    return bool(address and address.stream)
