"""The interface of an archive's reader, and the limits that all of them share."""

from __future__ import annotations

import io
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.settings import SourceSettings
from lvad_ops.storage.folder import Folder, printable

# Several members are in memory at once while a stream is read ahead of the decoding threads.
MAX_MEMBER_BYTES = 2**28
# Images hardly compress, so only a fault or an attack expands to so many times its size.
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 2**28

_REQUEST_BYTES = 2**23


class DamagedArchive(LvadOpsError):
    """The rest of an archive cannot be read. The message says from where, and why."""


@dataclass(frozen=True)
class Address:
    """Where a member's bytes are. A member is found by its position, and never by its name."""

    archive: str
    # An offset in bytes, or the number of a Parquet row.
    position: int
    size: int
    # Empty if the member can be fetched on its own. Otherwise the compression or the Parquet column
    # through which it is reached, by reading on from an earlier place.
    stream: str = ""

    def __str__(self) -> str:
        """No file's path holds a NUL. The addresses of one archive sort in reading order."""
        return f"{self.archive}\0{self.position:020}\0{self.size}\0{self.stream}"

    @classmethod
    def parse(cls, text: str) -> Address | None:
        """Return None for the path of an ordinary file."""
        if "\0" not in text:
            return None
        archive, position, size, stream = text.split("\0", 3)
        return cls(archive, int(position), int(size), stream)


@dataclass(frozen=True)
class Member:
    """One file or row of an archive."""

    name: str
    # None for a link, a device and the like.
    address: Address | None
    # Works only until the next member is asked for, and may raise `UnreadableImage`.
    read: Callable[[], bytes] = bytes
    # The `label`, `split` and `extra` of a Parquet row.
    columns: dict[str, str | None] = field(default_factory=dict)


class Archive(ABC):
    """The reader of one archive. Only one thread at a time may read from a stream."""

    def __init__(self, folder: Folder, path: str) -> None:
        self.folder, self.path = folder, path

    @abstractmethod
    def members(self, settings: SourceSettings) -> Iterator[Member]:
        """Yield the members in one pass.

        Raise `DamagedArchive` after those that can be read, if others cannot, and `InputError` if
        the archive expands past the limit.
        """

    @abstractmethod
    def read(self, address: Address) -> bytes:
        """Return a member's bytes, or raise `UnreadableImage`. A stream is fastest in order."""

    def bytes_before(self, address: Address) -> int:
        """Estimate how much a new reader must pass over to reach a member."""
        return address.position if address.stream else 0

    @property
    def name(self) -> str:
        return printable(self.folder.locate(self.path))

    @cached_property
    def size(self) -> int:
        return int(self.folder.retried(self.folder.fs.size, self.folder.full(self.path)))

    def open(self, request_bytes: int = _REQUEST_BYTES) -> io.BufferedReader:
        """Open the file. A storage fault raises `Unavailable`, and so never looks like damage."""
        return io.BufferedReader(_RangeRequests(self.folder, self.path, self.size), request_bytes)

    def require_within_limit(self, expanded: int) -> None:
        if expanded > (limit := max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * self.size)):
            raise InputError(
                f"{self.name} expands to more than its limit of {limit:,} bytes, which is "
                f"{MAX_EXPANSION} times its size or {ALWAYS_ALLOWED_BYTES // 2**20} MiB. If it is "
                "sound, unpack it. Otherwise leave it out with --exclude."
            )


def member_path(name: str) -> str:
    """Return a member's name as a relative path, with no `..` that leads out of the archive."""
    return posixpath.normpath("/" + name.replace("\\", "/").replace("\0", "")).lstrip("/")


class _RangeRequests(io.RawIOBase):
    """A file whose every read is one retried request."""

    def __init__(self, folder: Folder, path: str, size: int) -> None:
        self._folder, self._path, self._size, self._position = folder, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("An offset lies before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._size - self._position))
        data = self._folder.read_range(self._path, self._position, length)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
