"""Temporary folders that do not outlive a killed process for long."""

from __future__ import annotations

import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

_PREFIX = "lvad-ops-scratch-"
# A younger folder's owner may be about to lock it.
_GRACE_SECONDS = 60


class ScratchFolder(tempfile.TemporaryDirectory[str]):
    """A temporary folder that its process keeps locked.

    A task that is killed, as for lack of memory, cannot delete its gigabytes. But the operating
    system releases its lock, and the next process that needs a folder deletes the unlocked ones.
    """

    def __init__(self) -> None:
        _delete_abandoned(Path(tempfile.gettempdir()))
        super().__init__(prefix=_PREFIX)
        self._lock = _lock_of(Path(self.name))
        self._lock.acquire()

    def cleanup(self) -> None:
        self._lock.release()
        super().cleanup()


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder / ".lock", blocking=False, thread_local=False)


@cache
def _delete_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        # It may be locked, another user's, or gone by now.
        with suppress(OSError):
            is_old = time.time() - folder.lstat().st_mtime > _GRACE_SECONDS
            if is_old and not folder.is_symlink():
                with _lock_of(folder):
                    shutil.rmtree(folder)
