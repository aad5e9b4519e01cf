"""Copies of a name's latest files, at paths that stay the same from run to run."""

from __future__ import annotations

from collections.abc import Mapping

from lvad_ops.storage.records import Step
from lvad_ops.storage.store import Store


def latest_path(name: str, file: str = "") -> str:
    """Return the store path of a name's latest copy of `file`, or of their folder by default."""
    return f"runs/{name}/latest/{file}".rstrip("/")


def publish_latest(store: Store, step: Step, files: Mapping[str, str | None]) -> None:
    """Copy each of the stored `files` to its stable name, or delete the copy where it is None.

    Nothing happens if a later run has reached this kind of step, as when an old task is cleared.
    """
    run = store.run_of(step)
    if next(store.steps(run.name, run.pipeline, type(step))).location != step.location:
        return
    for name, original in files.items():
        if original is None:
            store.folder.delete(latest_path(run.name, name))
        else:
            store.folder.copy(original, latest_path(run.name, name))
