"""Deletes files, counts them, and says which are old enough to go."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.walking import File

# What was written or held more recently may belong to a running task.
GRACE = timedelta(days=3)


class Sweeper:
    """Deletes files from a folder, and keeps the totals in `files` and `bytes`."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._now = folder, datetime.now(UTC)
        self.files = self.bytes = 0

    def is_old(self, file: File, age: timedelta = GRACE) -> bool:
        """Return whether `file` was last modified more than `age` before the pruning began."""
        return self._now - file.modified > age

    def delete(self, files: Iterable[File]) -> None:
        """Delete `files` on several threads, and add them to the totals."""
        for size in threaded_map(self._delete, files, threads=READ_THREADS):
            self.files, self.bytes = self.files + 1, self.bytes + size

    def _delete(self, file: File) -> int:
        self._folder.delete(file.path)
        if self._folder.is_local and file.path.startswith("runs/"):
            # Each attempt has a folder of its own, which no writer comes back to.
            with suppress(OSError):
                Path(self._folder.full(file.path)).parent.rmdir()
        return file.size


def is_draft(file: File) -> bool:
    """Return whether `file` is the temporary file of an unfinished local write."""
    return bool(re.fullmatch(r"\.[0-9a-f]{32}\.tmp", file.name))
