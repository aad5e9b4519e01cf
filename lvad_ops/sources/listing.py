"""Finds every file under a source, and says which ones may be images."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import pathspec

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
EXCLUDED = "excluded"
NOT_FOUND = "listed, but not found"
NOT_A_FILE = "not a regular file"

_HIDDEN = "hidden or system file"
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db"})
# What the various file systems change when a file's content changes.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class ListedFile:
    """A file of a source, as far as it is known without reading it."""

    path: str
    # Changes whenever the content may have. None if the storage gives nothing to go by.
    fingerprint: str | None = None
    status: Literal["ok", "unreadable", "skipped"] = "ok"
    reason: str | None = None
    # These four are set only for an image that a manifest or a Parquet row describes. `extra` is a
    # JSON object of its other columns.
    label: str | None = None
    split: str | None = None
    extra: str | None = None
    line: int | None = None
    size: int | None = None
    # Where the bytes are, if the file is inside an archive.
    address: str | None = None


# Says whether a file's path, or a folder's with a slash at its end, is to be left out.
Exclusion = Callable[[str], bool]


def exclusion(patterns: Sequence[str]) -> Exclusion:
    """Compile patterns that are written as in a .gitignore file."""
    try:
        spec = pathspec.GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in patterns)
    except ValueError as error:
        raise InputError(f"A pattern to exclude cannot be used: {error}") from None
    return spec.match_file if patterns else lambda _: False


def list_files(source: Folder, is_excluded: Exclusion) -> Iterator[ListedFile]:
    """Yield every file under `source`, in any order. Status "ok" means that it may be an image."""
    if source.is_local:
        found = _walk_disk(Path(source.root), "", (Path(source.root),), source, is_excluded)
    else:
        found = _walk_objects(source)
    return (unless_excluded(file, is_excluded) for file in found)


def unless_excluded(file: ListedFile, is_excluded: Exclusion) -> ListedFile:
    return ListedFile(file.path, None, "skipped", EXCLUDED) if is_excluded(file.path) else file


def look_up(folder: Folder, path: str) -> ListedFile:
    """Describe one file that the user named. Hidden folders in its path do not make it skipped."""
    name = PurePosixPath(path).name
    try:
        if folder.is_local:
            found = _on_disk(name, Path(folder.full(path)).stat())
        else:
            found = _object(name, folder.retried(folder.fs.info, folder.full(path)))
    except FileNotFoundError:
        found = ListedFile(name, None, "unreadable", NOT_FOUND)
    except OSError as error:
        if not folder.is_local:
            raise
        found = _inaccessible(name, error)
    return replace(found, path=path)


def _walk_objects(source: Folder) -> Iterator[ListedFile]:
    # A marker sorts before all that the product writes beside it.
    own_output: tuple[str, ...] = ()
    for file in walk(source):
        if file.name == OUTPUT_MARKER:
            own_output += (file.path.removesuffix(OUTPUT_MARKER),)
        if not file.path.startswith(own_output):
            yield _object(file.path, file.details)


def _walk_disk(
    folder: Path, prefix: str, entered: tuple[Path, ...], source: Folder, is_excluded: Exclusion
) -> Iterator[ListedFile]:
    """Walk a local folder, following links but not loops. fsspec's walk cannot do both."""
    try:
        names = source.retried(os.listdir, folder)
    except PermissionError as error:
        if is_excluded(prefix) or _is_hidden(PurePosixPath(prefix)):
            reason = EXCLUDED if is_excluded(prefix) else _HIDDEN
            yield ListedFile(prefix.rstrip("/"), None, "skipped", reason)
            return
        # Reported as one unreadable file, a whole missing class could pass the gate.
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
                    yield ListedFile(path, None, "skipped", "link to a folder above it")
                else:
                    yield from _walk_disk(real, f"{path}/", (*entered, real), source, is_excluded)
            else:
                yield _on_disk(path, status)
        except OSError as error:
            yield _inaccessible(path, error)


def _on_disk(path: str, status: os.stat_result) -> ListedFile:
    if not stat.S_ISREG(status.st_mode):
        return ListedFile(path, None, "skipped", NOT_A_FILE)
    # Copying tools can preserve a file's size and mtime, but not its ctime.
    fingerprint = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return classify(path, status.st_size, fingerprint, MAX_FILE_BYTES)


def _object(path: str, entry: dict[str, Any]) -> ListedFile:
    if entry["type"] == "directory":
        return ListedFile(path, None, "skipped", NOT_A_FILE)
    version = next((entry[key] for key in _VERSION_KEYS if entry.get(key)), None)
    fingerprint = f"{entry['size']}:{version}" if version else None
    return classify(path, entry["size"], fingerprint, MAX_OBJECT_BYTES)


def classify(path: str, size: int, fingerprint: str | None, limit: int) -> ListedFile:
    """Describe a regular file by its name and size. An image over `limit` bytes is unreadable."""
    if reason := _reason_to_skip(path):
        return ListedFile(path, fingerprint, "skipped", reason, size=size)
    if size > limit:
        return ListedFile(path, None, "unreadable", f"larger than the limit of {limit:,} bytes")
    return ListedFile(path, fingerprint, size=size)


def _inaccessible(path: str, error: OSError) -> ListedFile:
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
        return ListedFile(path, None, "skipped", reason)
    return ListedFile(path, None, "unreadable", reasons[error.errno])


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
