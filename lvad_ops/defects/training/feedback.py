"""Chooses what a retraining takes from the line: marked images, and a folder of known defects."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from more_itertools import unique_everseen

from lvad_ops.defects.marks import KeptImages, Marks
from lvad_ops.defects.training.training_set import MOST_KNOWN_DEFECTS
from lvad_ops.defects.versions import Models
from lvad_ops.images.decode import THUMBNAIL_SIDE
from lvad_ops.methods import holdout
from lvad_ops.scans.bit_depth import image_id
from lvad_ops.scans.pictures import decoded
from lvad_ops.scans.records import Scan
from lvad_ops.sources.reading import SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row

# The newest marks of good images are taken, up to this many.
MOST_MARKED_GOOD = 400


@dataclass(frozen=True)
class Feedback:
    """Rows of the store's copies, with their sizes and signatures."""

    good: list[Row]
    defects: list[Row]
    # The contents that have these roles or none, wherever else they are filed.
    decided: set[str]


def gather(
    store: Store, name: str, known: list[Row], validation: Collection[str], scan: Scan
) -> Feedback:
    """Join the marked images, the newest first, with the `known` defects, which are kept already.

    The contents in `validation` are left to it. High-bit-depth images get the depth of `scan`.
    """
    kept = KeptImages(store, name)
    depth = scan.bit_depth if len(scan.bit_depths or {}) <= 1 else None
    marked = [
        {**_row(kept, image.model_dump(), mark.kind == "defective", depth), "is_marked": True}
        for mark, image in Marks(store, name).standing().values()
    ]
    every = marked + [_row(kept, row, True, depth) for row in known]
    every = list(unique_everseen(every, key=lambda row: row["content_id"]))
    usable = kept.content_ids() - set(validation) if every else set()

    def readable(defective: bool, most: int) -> list[Row]:
        rows = [r for r in every if r["defective"] == defective and r["content_id"] in usable]
        return looked_at(rows[:most], store.folder)

    good, defects = readable(False, MOST_MARKED_GOOD), readable(True, MOST_KNOWN_DEFECTS)
    decided = {row["content_id"] for row in good + [row for row in every if row["defective"]]}
    return Feedback(good, defects, decided)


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
    defects: list[Row], validation: list[Row], models: Models, learnt: Collection[str]
) -> list[Row]:
    """Drop copies of each other and of validation images, and hold some out for the gate.

    A defect that has been held out stays so. `learnt` has the contents that the live model knows.
    """
    if not defects:
        return []
    recorded, rows = models.held_out(), defects + validation
    original = holdout.originals(
        [row["signature"] for row in rows],
        [min(row["width"], row["height"]) for row in rows],
        [recorded.get(row["content_id"], "train") for row in defects]
        + ["validation"] * len(validation),
    )
    distinct = {row["content_id"]: row for n, row in enumerate(defects) if original[n] == n}
    held_out = holdout.defects_to_hold_out(distinct, recorded, learnt)
    models.hold_out(dict.fromkeys(held_out - recorded.keys(), "gate"))
    return [
        {**row, "role": "gate_defect" if content in held_out else "known_defect"}
        for content, row in distinct.items()
    ]


def _row(kept: KeptImages, image: Row, defective: bool, usual_depth: int | None) -> Row:
    content, depth = image["content_id"], image["bit_depth"] and (usual_depth or image["bit_depth"])
    return {
        "image_id": image_id(content, depth, None),
        "content_id": content,
        "bit_depth": depth,
        "size": image.get("size"),
        "paths": [kept.path(content).encode()],
        "kept_from": image["path"],
        "defective": defective,
    }
