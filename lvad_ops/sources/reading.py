"""Fetches an image's bytes, telling a fault of the file from a fault of the storage."""

from __future__ import annotations

import hashlib
from contextlib import AbstractContextManager, suppress

from lvad_ops.errors import Unavailable, UnreadableImage
from lvad_ops.images import memory
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.walking import walk


def content_id(data: bytes) -> str:
    """Return the digest that identifies a file's content, whatever the file is called."""
    return hashlib.sha256(data).hexdigest()


def read_image(source: Folder, path: str, expected_id: str | None = None) -> bytes:
    """Return the bytes of the image at `path`.

    Raise `UnreadableImage` if this one file is missing, is locked or no longer has the content
    `expected_id`. Raise `Unavailable` if the whole source is gone.
    """
    try:
        data = source.read(path)
    except (FileNotFoundError, NotADirectoryError) as error:
        # A lost mount looks like a great many deleted files.
        if not (source.names("") if source.is_local else next(walk(source), None)):
            raise Unavailable(f"The folder {source} has disappeared or been emptied.") from error
        raise UnreadableImage("deleted during the run") from error
    except PermissionError as error:
        raise UnreadableImage("permission denied" if source.is_local else "archived") from error
    if expected_id is not None and content_id(data) != expected_id:
        raise UnreadableImage("changed during the run")
    return data


def room_for_file(source: Folder, path: str, size: int | None) -> AbstractContextManager[None]:
    """Wait until a file fits in the memory budget that the reading threads share.

    Read the file, and release its bytes, inside the block. An unknown `size` costs a request.
    """
    if size is None:
        # `read_image` says what is wrong with a file that has no size.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            size = source.retried(source.fs.size, source.full(path))
    return memory.FILES.reserve(size or 0)
