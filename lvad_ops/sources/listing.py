"""Finds every file under a source, and says which are worth opening."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from lvad_ops.errors import InputError
from lvad_ops.storage.folder import OUTPUT_MARKER, Folder, printable
from lvad_ops.storage.walking import walk

MAX_FILE_BYTES = 2**31
# A download is in memory twice while its pieces are joined.
MAX_OBJECT_BYTES = 2**30
IMAGE_SUFFIXES = frozenset({
    ".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".hif", ".j2k", ".jfif", ".jp2", ".jpe",
    ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
})  # fmt: skip
NOT_AN_IMAGE_FILE = "not an image file"

_HIDDEN = "hidden or system file"
_NOT_A_FILE = "not a regular file"
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db"})
# What the various file systems change when a file's content changes.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class Found:
    path: str
    # Changes whenever the content may have. None if the storage gives nothing to go by.
    fingerprint: str | None = None
    status: Literal["ok", "unreadable", "skipped"] = "ok"
    reason: str | None = None
    # From a manifest.
    label: str | None = None
    split: str | None = None
    line: int | None = None
    # In bytes, of a file that may be an image.
    size: int | None = None


def list_files(source: Folder) -> Iterator[Found]:
    """Every file under `source`, in no set order. "ok" means only that it may be an image."""
    if source.is_local:
        yield from _walk_disk(Path(source.root), "", (Path(source.root),), source)
    else:
        yield from _walk_objects(source)


def look_up(folder: Folder, path: str) -> Found:
    """One file that a manifest lists. Listing it says that its folders are meant, hidden or not."""
    name = PurePosixPath(path).name
    try:
        if folder.is_local:
            found = _on_disk(name, Path(folder.full(path)).stat())
        else:
            found = _object(name, folder.retried(folder.fs.info, folder.full(path)))
    except FileNotFoundError:
        found = Found(name, None, "unreadable", "listed, but not found")
    except OSError as error:
        if not folder.is_local:
            raise
        found = _out_of_reach(name, error)
    return replace(found, path=path)


def _walk_objects(source: Folder) -> Iterator[Found]:
    # A marker sorts before all that the product writes beside it.
    own_output: tuple[str, ...] = ()
    for file in walk(source):
        if file.name == OUTPUT_MARKER:
            own_output += (file.path.removesuffix(OUTPUT_MARKER),)
        if not file.path.startswith(own_output):
            yield _object(file.path, file.details)


def _walk_disk(
    folder: Path, prefix: str, entered: tuple[Path, ...], source: Folder
) -> Iterator[Found]:
    """fsspec's walk either ignores links or follows them in circles, so disks get their own."""
    try:
        names = source.retried(os.listdir, folder)
    except PermissionError as error:
        if _is_hidden(PurePosixPath(prefix)):
            yield Found(prefix.rstrip("/"), None, "skipped", _HIDDEN)
            return
        # One row could stand for a whole class, and slip past the gate.
        locked = printable(source.locate(prefix))
        raise InputError(f"The folder {locked} cannot be listed: permission denied.") from error
    if OUTPUT_MARKER in names:
        return
    for name in names:
        path = prefix + name
        try:
            status = (folder / name).stat()
            if stat.S_ISDIR(status.st_mode):
                real = (folder / name).resolve()
                if any(above.is_relative_to(real) for above in entered):
                    yield Found(path, None, "skipped", "link to a folder above it")
                else:
                    yield from _walk_disk(real, f"{path}/", (*entered, real), source)
            else:
                yield _on_disk(path, status)
        except OSError as error:
            yield _out_of_reach(path, error)


def _on_disk(path: str, status: os.stat_result) -> Found:
    if not stat.S_ISREG(status.st_mode):
        return Found(path, None, "skipped", _NOT_A_FILE)
    # Copying tools can preserve a file's size and mtime, but not its ctime.
    fingerprint = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return _file(path, status.st_size, fingerprint, MAX_FILE_BYTES)


def _object(path: str, entry: dict[str, Any]) -> Found:
    if entry["type"] == "directory":
        return Found(path, None, "skipped", _NOT_A_FILE)
    version = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), None)
    fingerprint = f"{entry['size']}:{version}" if version else None
    return _file(path, entry["size"], fingerprint, MAX_OBJECT_BYTES)


def _file(path: str, size: int, fingerprint: str | None, limit: int) -> Found:
    if reason := _reason_to_skip(path):
        return Found(path, None, "skipped", reason)
    if size > limit:
        return Found(path, None, "unreadable", f"larger than the limit of {limit:,} bytes")
    return Found(path, fingerprint, size=size)


def _out_of_reach(path: str, error: OSError) -> Found:
    reasons = {
        errno.ENOENT: "dead link, or deleted during the run",
        errno.ENOTDIR: "dead link",
        errno.ELOOP: "link that leads back to itself",
        errno.ENAMETOOLONG: "its name is too long",
        errno.EACCES: "permission denied",
    }
    if error.errno not in reasons:
        raise error
    if reason := _reason_to_skip(path):
        return Found(path, None, "skipped", reason)
    return Found(path, None, "unreadable", reasons[error.errno])


def _reason_to_skip(path: str) -> str | None:
    parsed = PurePosixPath(path)
    if _is_hidden(parsed):
        return _HIDDEN
    # Buckets often name images by an id alone, so a file without a suffix is given a try.
    if parsed.suffix and parsed.suffix.lower() not in IMAGE_SUFFIXES:
        return NOT_AN_IMAGE_FILE
    return None


def _is_hidden(path: PurePosixPath) -> bool:
    return any(part.startswith(".") or part in _SYSTEM_NAMES for part in path.parts)
