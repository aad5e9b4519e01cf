"""Files that hold many images, and are read in place: tar, zip and Parquet."""

from __future__ import annotations

import re

from lvad_ops.sources.archives.base import Archive
from lvad_ops.sources.archives.parquet import ParquetShard
from lvad_ops.sources.archives.tar import TarArchive
from lvad_ops.sources.archives.zip import ZipArchive
from lvad_ops.storage.folder import Folder

# This pattern is also valid in SQL.
ARCHIVE_SUFFIX = r"(?i)\.(tar|tar\.gz|tgz|tar\.bz2|tbz2|tar\.xz|txz|zip|parquet)$"


def is_archive(path: str) -> bool:
    return re.search(ARCHIVE_SUFFIX, path) is not None


def open_archive(folder: Folder, path: str) -> Archive:
    """Choose the reader by the file's suffix. Nothing is read yet."""
    if path.lower().endswith(".zip"):
        return ZipArchive(folder, path)
    return (ParquetShard if path.lower().endswith(".parquet") else TarArchive)(folder, path)
