"""Moves inspections' heatmaps out of `cache/`, where earlier releases kept the only copy."""

from __future__ import annotations

import errno
import re
from contextlib import suppress
from pathlib import Path

from lvad_ops.storage.folder import Folder, explaining_read_only
from lvad_ops.storage.walking import walk

HEATMAPS = "heatmaps"
FORMER_HEATMAPS = "cache/inspections"
_PART_OR_MARK = re.compile(rf"{FORMER_HEATMAPS}/([^/]+/[^/]+\.(?:parquet|retired))")


def move_heatmaps(folder: Folder) -> None:
    """Move every heatmap file from `cache/inspections/` to `heatmaps/`.

    The move is safe to interrupt, and to run while other tasks do. Each file is always whole in at
    least one of its two places, and readers look in both.
    """
    for file in walk(folder, FORMER_HEATMAPS):
        if match := _PART_OR_MARK.fullmatch(file.path):
            # Another task may have moved it since the listing.
            with suppress(FileNotFoundError):
                _move(folder, file.path, f"{HEATMAPS}/{match[1]}")
    if folder.is_local:
        for key in (*folder.names(FORMER_HEATMAPS), ""):
            with suppress(OSError):
                Path(folder.full(FORMER_HEATMAPS), key).rmdir()


def _move(folder: Folder, old: str, new: str) -> None:
    if not (folder.is_local and _renamed(folder, old, new)):
        folder.write(new, folder.read(old))
        folder.delete(old)


def _renamed(folder: Folder, old: str, new: str) -> bool:
    """Rename a file, or return False if the target is on another disk.

    Unlike a copy, a rename keeps the modification time that retention depends on.
    """
    target = Path(folder.full(new))
    try:
        with explaining_read_only(folder.root):
            target.parent.mkdir(exist_ok=True)
            Path(folder.full(old)).rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True
