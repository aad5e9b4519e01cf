"""Chooses what a retraining takes from the line: marked images, and a folder of known defects."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from lvad_ops.defects.marks import KeptImages, Marks
from lvad_ops.defects.training.training_set import MOST_KNOWN_DEFECTS
from lvad_ops.defects.versions import Models
from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import THUMBNAIL_SIDE
from lvad_ops.methods import holdout
from lvad_ops.scans.bit_depth import image_id
from lvad_ops.scans.pictures import decoded
from lvad_ops.sources.reading import Fetched, SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row

# The newest marks of good images are taken, up to this many.
MOST_MARKED_GOOD = 400


def kept_defects(store: Store, name: str, defects: list[Row], folder: Folder) -> list[Row]:
    """Copy the images of a folder of defects into the store, and return their rows there."""
    kept = KeptImages(store, name)
    present = kept.content_ids()

    def copy(row: Row, data: Fetched) -> None:
        if not isinstance(data, UnreadableImage):
            kept.add(row["content_id"], data)

    missing = [row for row in defects if row["content_id"] not in present]
    list(SourceReader(folder).map(copy, in_reading_order(missing)))
    return [_row(kept, row, defective=True) for row in defects]


def marked_images(store: Store, name: str) -> list[Row]:
    """Return a row for each image that has a mark, the newest first."""
    kept = KeptImages(store, name)
    return [
        {**_row(kept, image.model_dump(), mark.kind == "defective"), "is_marked": True}
        for mark, image in Marks(store, name).standing().values()
    ]


def readable(store: Store, rows: list[Row]) -> list[Row]:
    """Return as many of the store's copies as a training takes, with sizes and signatures."""
    good = [row for row in rows if not row["defective"]][:MOST_MARKED_GOOD]
    defects = [row for row in rows if row["defective"]][:MOST_KNOWN_DEFECTS]
    found = looked_at(good + defects, store.folder)
    return sorted(found, key=lambda row: row["image_id"])


def looked_at(rows: list[Row], folder: Folder) -> list[Row]:
    """Return the rows that can be read, with what the search for copies needs."""
    rows = in_reading_order(rows)
    pictures = decoded(rows, SourceReader(folder), THUMBNAIL_SIDE, lambda _: np.empty(0, np.uint8))
    return [
        {**row, **{key: seen[key] for key in ("width", "height", "signature")}}
        for row, (seen, pixels) in zip(rows, pictures, strict=True)
        if pixels is not None
    ]


def with_defect_roles(
    defects: list[Row], tested_on: list[Row], models: Models, learnt: Collection[str]
) -> list[Row]:
    """Keep one of each group of copies, and none of a test image, and hold some out for the gate.

    A defect that has been held out stays so. `learnt` has the contents that the live model knows.
    """
    if not defects:
        return []
    recorded, rows = models.held_out(), defects + tested_on
    original = holdout.originals(
        [row["signature"] for row in rows],
        [min(row["width"], row["height"]) for row in rows],
        [recorded.get(row["content_id"], "train") for row in defects]
        + ["validation"] * len(tested_on),
    )
    distinct = {row["content_id"]: row for n, row in enumerate(defects) if original[n] == n}
    held_out = holdout.defects_to_hold_out(distinct, recorded, learnt)
    models.hold_out(dict.fromkeys(held_out - recorded.keys(), "gate"))
    return [
        {**row, "role": "gate_defect" if content in held_out else "known_defect"}
        for content, row in distinct.items()
    ]


def _row(kept: KeptImages, image: Row, defective: bool) -> Row:
    content, depth = image["content_id"], image["bit_depth"]
    return {
        "image_id": image_id(content, depth, None),
        "content_id": content,
        "bit_depth": depth,
        "size": image.get("size"),
        "paths": [kept.path(content).encode()],
        "kept_from": image["path"],
        "defective": defective,
    }
