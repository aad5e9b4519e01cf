"""Reads the images that a retraining has selected."""

from __future__ import annotations

import numpy as np

from lvad_ops.defects.records import SELECTED, Selection
from lvad_ops.defects.versions import Version
from lvad_ops.images.frames import Pixels, Size
from lvad_ops.scans.pictures import load_frames
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, read_table


def selected(store: Store, selection: Selection, *roles: str) -> list[Row]:
    """Return the rows of the selected images that have one of `roles`."""
    rows = read_table(store.folder, selection.images, SELECTED).to_pylist()
    return [row for row in rows if row["role"] in roles]


def trained_on(store: Store, version: Version | None) -> set[str]:
    """Return the content ids of the images that a version has learnt from."""
    if version is None:
        return set()
    remembered = ["calibration"] if version.settings.learns_from_calibration else []
    selection = store.step(version.selection, Selection)
    rows = selected(store, selection, "train", "known_defect", *remembered)
    return {row["content_id"] for row in rows}


def selected_frames(
    store: Store, rows: list[Row], source: Folder, size: Size, purpose: str
) -> tuple[list[str], Pixels]:
    """Return the ids and pixels of the readable rows: first those in `source`, then copies."""
    audited = [row for row in rows if row["kept_from"] is None]
    kept = [row for row in rows if row["kept_from"] is not None]
    ids, frames = list[str](), np.empty((0, size[1], size[0], 3), np.uint8)
    for own, folder in ((audited, source), (kept, store.folder)):
        if own:
            more_ids, more = load_frames(own, folder, size, purpose)
            ids, frames = ids + more_ids, np.concatenate([frames, more]) if ids else more
    return ids, frames
