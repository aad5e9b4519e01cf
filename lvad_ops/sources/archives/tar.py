"""Tar archives, plain or compressed, such as WebDataset's shards."""

from __future__ import annotations

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, Self, cast

from lvad_ops.errors import UnreadableImage
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.archives.base import (
    MAX_MEMBER_BYTES,
    Address,
    Archive,
    DamagedArchive,
    Member,
    member_path,
)

_SIGNATURES = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz"}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "": lambda file: file,
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError, ValueError)


class TarArchive(Archive):
    _stream: IO[bytes] | None = None

    def members(self, settings: SourceSettings) -> Iterator[Member]:
        file = self.open()
        head = file.peek(8)
        compression = next(
            (kind for sign, kind in _SIGNATURES.items() if head.startswith(sign)), ""
        )
        stream = _Guarded(_DECOMPRESSORS[compression](file), self.require_within_limit)
        headers = _header_log(stream)
        last = None
        try:
            # Passing over zeros also reads joined archives, and finds the way past a bad header.
            with tarfile.TarFile(
                fileobj=cast(IO[bytes], stream),
                tarinfo=headers,
                ignore_zeros=True,
                encoding="utf-8",
            ) as tar:
                while info := tar.next():
                    # tarfile would keep every header in memory.
                    tar.members.clear()  # type: ignore[attr-defined]
                    self.require_within_limit(tar.offset)
                    last = info
                    if info.isreg() and not info.issparse():
                        address = Address(self.path, info.offset_data, info.size, compression)
                        yield Member(
                            member_path(info.name), address, partial(_cut, stream, address)
                        )
                    elif not info.isdir():
                        yield Member(member_path(info.name), None)
        except (FileNotFoundError, PermissionError):
            raise
        except _DAMAGE as error:
            raise DamagedArchive(f"{_after(last)}: {error}") from error
        if headers.first_bad is not None:
            raise DamagedArchive(f"no tar header at byte {headers.first_bad:,}")
        if not headers.has_ended:
            raise DamagedArchive(f"{_after(last)}: it ends with no end marker")

    def read(self, address: Address) -> bytes:
        if not address.stream:
            return self.folder.read_range(self.path, address.position, address.size)
        self._stream = self._stream or _DECOMPRESSORS[address.stream](self.open())
        try:
            return _cut(self._stream, address)
        except UnreadableImage:
            self._stream = None
            raise


class _Guarded:
    """A decompressed stream that cannot be made to go on for ever, or to fill the memory."""

    def __init__(self, stream: IO[bytes], require_within_limit: Callable[[int], None]) -> None:
        self._stream, self._require_within_limit = stream, require_within_limit
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        self._require_within_limit(self.tell() + size)
        if not 0 <= size <= MAX_MEMBER_BYTES:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        return self._stream.read(size)


class _Headers(tarfile.TarInfo):
    first_bad: int | None = None
    has_ended = False


def _header_log(stream: _Guarded) -> type[_Headers]:
    """Return a class of headers that records the faults which tarfile passes over in silence."""

    class Logged(_Headers):
        @classmethod
        def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
            start = stream.tell()
            try:
                header = super().fromtarfile(tar)
            except tarfile.HeaderError as error:
                if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                    cls.has_ended = True
                elif cls.first_bad is None and stream.tell() - start >= tarfile.BLOCKSIZE:
                    cls.first_bad = start
                raise
            cls.has_ended = False
            return header

    return Logged


def _cut(stream: IO[bytes] | _Guarded, address: Address) -> bytes:
    try:
        stream.seek(address.position)
        data = stream.read(address.size)
    except (FileNotFoundError, PermissionError):
        raise
    except _DAMAGE as error:
        raise UnreadableImage(f"damaged in its archive: {error}") from error
    if len(data) < address.size:
        raise UnreadableImage("cut short by the end of its archive")
    return data


def _after(last: tarfile.TarInfo | None) -> str:
    return f"from {last.name} on, at byte {last.offset:,}" if last else "at its start"
