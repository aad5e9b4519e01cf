"""Lists everything under a folder, a page at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder

KEYS_PER_PAGE = 1000
# The names that different file systems have for a file's modification time.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True)
class File:
    """A listed file, with its path relative to the folder that was walked."""

    path: str
    # The file's entry in fsspec's listing.
    details: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def size(self) -> int:
        return int(self.details["size"])

    @property
    def modified(self) -> datetime:
        """The modification time. If the storage gives none it is now, so the file is never old."""
        time = next((self.details[key] for key in _TIME_KEYS if self.details.get(key)), None)
        if isinstance(time, int | float):
            return datetime.fromtimestamp(time, UTC)
        return time.astimezone(UTC) if isinstance(time, datetime) else datetime.now(UTC)


def walk(folder: Folder, path: str = "") -> Iterator[File]:
    """Yield all files under `path`, sorted by name within each folder. A missing path has none."""
    return _s3_pages(folder, path) if folder.is_s3 else _folder_by_folder(folder, path)


def _s3_pages(folder: Folder, path: str) -> Iterator[File]:
    """List an S3 prefix a page at a time.

    s3fs would hold the whole listing in memory, and make a request for each folder. Directory
    buckets are refused, because they list their keys in no order.
    """
    bucket, _, root = folder.root.partition("/")
    if bucket.endswith("--x-s3"):
        raise InputError(f"{folder} is in a directory bucket. Use a general purpose one.")
    root = root and f"{root}/"
    query = {"Bucket": bucket, "Prefix": root + (path and f"{path}/"), "MaxKeys": KEYS_PER_PAGE}
    while True:
        page = folder.retried(folder.fs.call_s3, "list_objects_v2", **query, **folder.fs.req_kw)
        for entry in page.get("Contents", []):
            # Consoles make such keys to stand for folders.
            if not entry["Key"].endswith("/"):
                details = {**entry, "type": "file", "size": entry["Size"]}
                yield File(entry["Key"].removeprefix(root), details)
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _folder_by_folder(folder: Folder, path: str) -> Iterator[File]:
    try:
        entries = sorted(folder.entries(path), key=lambda entry: entry["name"])
    except FileNotFoundError:
        return
    for entry in entries:
        below = f"{path}/{entry['name']}" if path else entry["name"]
        if entry["type"] == "directory":
            yield from _folder_by_folder(folder, below)
        else:
            yield File(below, entry)
