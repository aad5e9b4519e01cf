"""Finds the segmentation masks among a scan's images. Both name and pixels must be a mask's."""

from __future__ import annotations

import numpy as np

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import decode
from lvad_ops.methods.masks import is_mask_like
from lvad_ops.scans.inventory import STEM, Inventory, hash_and_probe
from lvad_ops.sources.reading import Fetched
from lvad_ops.storage.tables import Relation, Row

MASK = "a segmentation mask"

_MASK_FOLDER = (
    r"(?i)^((?:.*/)?(?:(?:[^/]*[_ -])?(?:masks?|gt|ground[_ -]?truths?|trimaps?|segmentations?"
    r"|annotations?|labels?)|gtFine|Segmentation(?:Class|Object)))/"
)
_MASK_FILE = r"(?i)([_. -](mask|gt|seg|segmentation|label)|(^|/)mask)([_-]?\d+)?\.[^./]+$"
_SIDE = 256


def find_masks(inventory: Inventory) -> Relation:
    """Return the `path` of each mask.

    A folder with a mask's name is judged as a whole, since one called `mask` may be a class of
    faces. A PNG beside an image of the same stem is a mask only if that image is no drawing.
    """
    db = inventory.db
    suspects = db.table(
        f"""
        SELECT path, stem: {STEM},
               folder: nullif(regexp_extract(path, $folder, 1), ''),
               is_named: regexp_matches(path, $file), is_png: lower(path) LIKE '%.png',
               is_paired: count(*) OVER (PARTITION BY stem) > 1
                   AND bool_or(is_png) OVER (PARTITION BY stem)
        FROM files WHERE status = 'ok'
        QUALIFY folder IS NOT NULL OR is_named OR is_paired
        """,
        files=inventory.files,
        folder=_MASK_FOLDER,
        file=_MASK_FILE,
    )
    if not db.count(suspects):
        return suspects
    unseen = db.table(
        "FROM files SEMI JOIN suspects USING (path) WHERE is_mask_like IS NULL",
        files=inventory.files,
        suspects=suspects,
    )
    inventory.examine(unseen, _look_at, "Looking for masks")
    inventory.is_worth_keeping = True
    return db.table(
        """
        WITH masks AS (
            SELECT path FROM suspects JOIN files USING (path) WHERE status = 'ok'
            QUALIFY (folder IS NOT NULL AND avg(is_mask_like::INT) OVER (PARTITION BY folder) > 0.5)
                OR (is_mask_like AND is_named AND folder IS NULL)
                OR (is_mask_like AND is_png AND NOT bool_and(is_mask_like) OVER (PARTITION BY stem))
        )
        -- Whoever names a source with nothing but masks means those.
        FROM masks WHERE EXISTS (FROM files ANTI JOIN masks USING (path) WHERE status = 'ok')
        """,
        suspects=suspects,
        files=inventory.files,
    )


def _look_at(row: Row, data: Fetched) -> Row:
    if row["content_id"] is None:
        row = hash_and_probe(row, data)
    if isinstance(data, UnreadableImage):
        return row
    try:
        return {**row, "is_mask_like": is_mask_like(np.asarray(decode(data, side=_SIDE).image))}
    except UnreadableImage:
        return {**row, "is_mask_like": False}
