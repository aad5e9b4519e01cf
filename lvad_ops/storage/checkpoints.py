"""Checkpoints in the store, from which an interrupted training resumes."""

from __future__ import annotations

import hashlib
from contextlib import suppress

from lvad_ops.storage.store import Store

CHECKPOINT_CACHE = "cache/checkpoints"


class StoredCheckpoints:
    """The checkpoints of one training, of which only the newest is kept.

    `key` must identify everything that affects the training's result.
    """

    def __init__(self, store: Store, key: str) -> None:
        self._folder, self._root = store.folder, f"{CHECKPOINT_CACHE}/{key}"

    def newest(self) -> tuple[int, bytes] | None:
        """Return the step and bytes of the newest intact checkpoint, or None if there is none."""
        for name in reversed(self._folder.names(self._root)):
            # A second run of the same training may have just replaced it.
            with suppress(FileNotFoundError):
                step, data = int(name.partition(".")[0]), self._folder.read(f"{self._root}/{name}")
                if name == _name(step, data):
                    return step, data
                self._delete([name])
        return None

    def save(self, step: int, data: bytes) -> None:
        """Write the checkpoint for `step`, and then delete the earlier ones."""
        newest = _name(step, data)
        self._folder.write(f"{self._root}/{newest}", data)
        self._delete([name for name in self._folder.names(self._root) if name < newest])

    def clear(self) -> None:
        """Delete all checkpoints of this training."""
        self._delete(self._folder.names(self._root))

    def _delete(self, names: list[str]) -> None:
        for name in names:
            self._folder.delete(f"{self._root}/{name}")


def _name(step: int, data: bytes) -> str:
    """Name a checkpoint with its digest, because safetensors would load a damaged file."""
    return f"{step:09}.{hashlib.sha256(data).hexdigest()[:16]}.safetensors"
