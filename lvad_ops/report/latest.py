"""Copies of a name's latest files, at paths that stay the same from run to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from lvad_ops.storage.store import Store


def latest_path(name: str, file: str = "") -> str:
    """Return the store path of a name's latest copy of `file`, or of their folder by default."""
    return f"runs/{name}/latest/{file}".rstrip("/")


def publish_latest(store: Store, name: str, newest: Callable[[], Mapping[str, str | None]]) -> None:
    """Copy the stored files that `newest` finds to their stable names. None deletes a copy.

    Runs can overlap, and end in any order. So each publishes the store's newest files and not its
    own, and does so again if they have changed while it was copying.
    """
    published = None
    while (files := newest()) != published:
        for file, original in files.items():
            if original is None:
                store.folder.delete(latest_path(name, file))
            else:
                store.folder.copy(original, latest_path(name, file))
        published = files
