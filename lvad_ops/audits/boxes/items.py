"""Gives a scan's boxes the shape of its files, so that the same steps serve both."""

from __future__ import annotations

import pyarrow as pa

from lvad_ops.scans.cached import as_work
from lvad_ops.scans.records import BOXES, FILES, WORK, Scan
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

_CROP = pa.struct(map(BOXES.field, ["image_id", "crop"]))
# A row for each image, with those of its boxes that are to be embedded.
BOX_WORK = pa.schema([*WORK, ("boxes", pa.list_(_CROP))])
_AS_FILES = pa.schema(field for field in BOXES if field.name in FILES.names)


def read_boxes(db: Workspace, store: Store, scan: Scan, schema: pa.Schema = BOXES) -> Relation:
    """Load a scan's boxes. The table is empty if its layout has none."""
    if scan.box_count is None:
        return db.from_rows(schema, [])
    return db.read(store.folder, scan.boxes, schema)


def read_boxes_as_files(db: Workspace, store: Store, scan: Scan) -> Relation:
    """Load only the columns that a box shares with a file."""
    return read_boxes(db, store, scan, _AS_FILES)


def all_to_embed(db: Workspace, files: Relation, boxes: Relation) -> Relation:
    """Return the `image_id` and `status` of the files, and of the boxes that can be embedded."""
    return db.table(
        "SELECT image_id, status FROM files "
        "UNION ALL SELECT image_id, status FROM boxes WHERE image_id IS NOT NULL",
        files=files,
        boxes=boxes,
    )


def as_box_work(db: Workspace, files: Relation, boxes: Relation, wanted: Relation) -> Relation:
    """Return the boxes whose `image_id` is in `wanted`, with the schema BOX_WORK."""
    by_image = db.table(
        """
        SELECT image_id: whole_id,
               boxes: list({'image_id': image_id, 'crop': crop} ORDER BY image_id)
        FROM (
            SELECT DISTINCT whole_id: f.image_id, b.image_id, crop
            FROM (FROM boxes SEMI JOIN wanted USING (image_id)) b
            JOIN files f ON f.path = image_path
        )
        GROUP BY whole_id
        """,
        files=files,
        boxes=boxes,
        wanted=wanted,
    )
    return db.table(
        "FROM images JOIN by_image USING (image_id)",
        images=as_work(db, files, by_image),
        by_image=by_image,
    )
