"""Zip archives. A member is fetched with one request, and without the archive's directory."""

from __future__ import annotations

import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from lvad_ops.errors import UnreadableImage
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.archives.base import Address, Archive, DamagedArchive, Member, member_path

# A local header's signature, flags, method, and the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<4s2xHH16xHH")
# Enough for nearly every local header with its name, and for what deflate adds to random bytes.
_SLACK_BYTES, _SLACK_SHARE = 1024, 0.002
_ENCRYPTED = 1


class ZipArchive(Archive):
    def members(self, settings: SourceSettings) -> Iterator[Member]:
        file = self.open()
        try:
            directory = _directory(file)
        except (FileNotFoundError, PermissionError):
            raise
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
            raise DamagedArchive(
                f"in the directory at its end, so it may be cut short: {error}"
            ) from error
        self.require_within_limit(sum(info.file_size for info in directory))

        def read_range(start: int, length: int) -> bytes:
            file.seek(start)
            return file.read(length)

        def read(info: zipfile.ZipInfo, address: Address) -> bytes:
            # Reading far past a member could move the buffer beyond the start of the next.
            request = min(info.compress_size, address.size) + _LOCAL_HEADER.size
            data = _extract(read_range, address, request)
            if zlib.crc32(data) != info.CRC:
                raise UnreadableImage("damaged in its archive: its checksum is wrong")
            return data

        for info in sorted(directory, key=lambda info: info.header_offset):
            if stat.S_ISLNK(info.external_attr >> 16):
                yield Member(member_path(info.filename), None)
            elif not info.filename.endswith(("/", "\\")):
                address = Address(self.path, max(0, info.header_offset), info.file_size)
                yield Member(member_path(info.filename), address, partial(read, info, address))

    def read(self, address: Address) -> bytes:
        request = int(address.size * (1 + _SLACK_SHARE)) + _SLACK_BYTES
        return _extract(partial(self.folder.read_range, self.path), address, request)


def _directory(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    try:
        # macOS and Linux write names in UTF-8 without saying so.
        return zipfile.ZipFile(file, metadata_encoding="utf-8").infolist()
    except UnicodeDecodeError:
        return zipfile.ZipFile(file).infolist()


def _extract(read_range: Callable[[int, int], bytes], address: Address, request: int) -> bytes:
    """Return at most the member's stated size, of which the first read asks for `request` bytes."""
    chunk = read_range(address.position, request)
    if len(chunk) < _LOCAL_HEADER.size or not chunk.startswith(b"PK\3\4"):
        raise UnreadableImage(f"damaged in its archive: no header at byte {address.position:,}")
    _, flags, method, *lengths = _LOCAL_HEADER.unpack_from(chunk)
    if flags & _ENCRYPTED:
        raise UnreadableImage("encrypted in its archive")
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableImage("compressed with another method than deflate; unpack its archive")
    start = _LOCAL_HEADER.size + sum(lengths)
    position, chunk = address.position + max(start, len(chunk)), chunk[start:]
    inflater, data = zlib.decompressobj(-zlib.MAX_WBITS), bytearray()
    while missing := address.size - len(data):
        if not chunk:
            chunk = read_range(position, _SLACK_BYTES)
            position += len(chunk)
        if not chunk or inflater.eof:
            raise UnreadableImage("damaged in its archive: it is shorter than stated")
        try:
            data += inflater.decompress(chunk, missing) if method else chunk[:missing]
        except zlib.error as error:
            raise UnreadableImage(f"damaged in its archive: {error}") from error
        chunk = b""
    return bytes(data)
