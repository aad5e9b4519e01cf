"""Where an unfinished training keeps its progress."""

from __future__ import annotations

from contextlib import suppress

from lvad_ops.store.store import Store


class StoredCheckpoints:
    """Only the newest is kept. `key` must name everything that shapes the training."""

    def __init__(self, store: Store, key: str) -> None:
        self._folder, self._root = store.folder, f"cache/checkpoints/{key}"

    def newest(self) -> tuple[int, bytes] | None:
        for name in reversed(self._folder.names(self._root)):
            # A second run of the same training may have just replaced it.
            with suppress(FileNotFoundError):
                return int(name.partition(".")[0]), self._folder.read(f"{self._root}/{name}")
        return None

    def save(self, step: int, data: bytes) -> None:
        newest = f"{step:09}.safetensors"
        self._folder.write(f"{self._root}/{newest}", data)
        self._delete([name for name in self._folder.names(self._root) if name < newest])

    def clear(self) -> None:
        self._delete(self._folder.names(self._root))

    def _delete(self, names: list[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._folder.delete(f"{self._root}/{name}")
