"""Loads what a layout's label files say, and matches it with the images of an inventory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from lvad_ops.errors import InputError
from lvad_ops.phrases import count
from lvad_ops.progress import Progress
from lvad_ops.scans.inventory import CAN_BE_LISTED, KEY, STEM, Inventory
from lvad_ops.sources.layouts.base import Layout
from lvad_ops.storage.tables import Relation, Row, Workspace

_TEXT = dict.fromkeys(["name", "origin", "place", "label", "split", "extra"], "string")
_BOX = {
    "number": "int32",
    **dict.fromkeys(["x", "y", "width", "height"], "float64"),
    **dict.fromkeys(["is_relative", "is_crowd"], "bool"),
    **dict.fromkeys(["annotation_id", "original", "fault"], "string"),
}
# Entries and their boxes come in one stream, so they are loaded as one table. A box has a `number`.
_ROWS = pa.schema({"entry": "int64", **_TEXT, **_BOX})


@dataclass(frozen=True)
class Entries:
    """The entries of a layout. Each has a number, in the column `entry`."""

    # The fields of each `Entry`, with the `path` of its image, which is null if there is none.
    images: Relation
    # The fields of each `Box`, with its `number` within its entry.
    boxes: Relation


def load_entries(inventory: Inventory, layout: Layout, with_boxes: bool) -> Entries:
    """Raise `InputError` if two entries contradict each other."""
    db, rows = inventory.db, inventory.db.from_rows(_ROWS, _rows(layout, with_boxes), 4096)
    # A path comes before a stem, and that before a key, so that a.1.jpg and a.2.jpg stay apart.
    names = f"[{STEM}, {KEY}]" if layout.names_stems else "[path]"
    images = db.table(
        f"""
        WITH entries AS (
            SELECT entry, {", ".join(_TEXT)}, stated_width: width, stated_height: height
            FROM listed WHERE number IS NULL
        ),
        names AS (
            SELECT path, name: nfc_normalize(unnest({names})), nth: generate_subscripts({names}, 1)
            FROM files WHERE {CAN_BE_LISTED}
        ),
        matches AS (
            SELECT entry, path FROM entries e JOIN names n ON nfc_normalize(e.name) = n.name
            QUALIFY nth = min(nth) OVER (PARTITION BY path)
        )
        FROM entries LEFT JOIN matches USING (entry)
        """,
        listed=rows,
        files=inventory.files,
    )
    for row in db.rows(
        """
        SELECT path, places: list(coalesce(place, origin) ORDER BY entry) FROM images
        WHERE path IS NOT NULL GROUP BY path
        HAVING count(DISTINCT (label, split, if($has_boxes, entry, 0)))
            > greatest(1, count(DISTINCT split))
        ORDER BY path LIMIT 1
        """,
        images=images,
        has_boxes=layout.has_boxes,
    ):
        raise InputError(
            f"{row['path']} is described more than once: by {' and by '.join(row['places'][:2])}. "
            "List each image once, or leave a label file out with --exclude."
        )
    return Entries(images, db.table("FROM listed WHERE number IS NOT NULL", listed=rows))


def note_mismatches(
    db: Workspace, layout: Layout, entries: Entries, files: Relation
) -> Iterator[str]:
    """Yield a sentence on the entries with no image, or on the images of `files` with no entry.

    Where entries name paths, each missing one has a row of its own instead. Where they name stems,
    an image with no label file is usual.
    """
    if layout.names_stems:
        sentence, noun = "No image was found for {}, such as {}.", "label file"
        unmatched = "SELECT name: origin FROM entries WHERE path IS NULL"
    else:
        sentence, noun = "No label file lists {}, such as {}.", "image"
        unmatched = "SELECT name: path FROM files WHERE status = 'ok' AND entry IS NULL"
    if layout.names_stems or layout.label_files:
        for row in db.rows(
            f"SELECT items: count(*), example: min(name) FROM ({unmatched}) HAVING count(*) > 0",
            entries=entries.images,
            files=files,
        ):
            yield sentence.format(count(row["items"], noun), row["example"])


def _rows(layout: Layout, with_boxes: bool) -> Iterator[Row]:
    progress = None
    for number, entry in enumerate(layout.entries()):
        width, height = entry.size or (None, None)
        yield {**vars(entry), "entry": number, "width": width, "height": height}
        for nth, box in enumerate(entry.boxes if with_boxes else (), 1):
            yield {**box._asdict(), "entry": number, "number": nth}
        progress = progress or Progress("Reading labels")
        progress.advance()
