"""Finds out from a few images whether most of a data set's are small."""

from __future__ import annotations

from contextlib import suppress

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import probe
from lvad_ops.scans.inventory import Inventory
from lvad_ops.scans.records import ADDRESS
from lvad_ops.settings import SMALL_IMAGE_SIDE
from lvad_ops.sources.reading import Fetched
from lvad_ops.storage.tables import Relation, Row

_SAMPLE = 15
# A larger file is taken to hold a large image, and is not read.
_MOST_BYTES = 2**18


def has_small_images(inventory: Inventory, files: Relation) -> tuple[bool, list[Row]]:
    """Return whether most short sides are at most `SMALL_IMAGE_SIDE`, and the rows of `SAMPLE`.

    The sample is spread evenly over the files' sizes, so that their names and order do not matter.
    """
    query = f"""
        SELECT DISTINCT ON (share) paths: [{ADDRESS}], content_id, size, width, height,
               share: (row_number() OVER (ORDER BY size, path) - 1) * {_SAMPLE} // count(*) OVER ()
        FROM files WHERE status = 'ok' ORDER BY share, size, path
    """
    sample = list(inventory.db.rows(query, files=files))
    candidates = [row for row in sample if row["size"] <= _MOST_BYTES]
    unseen = (row for row in candidates if row["width"] is None)
    fetched = [row for row in inventory.reader.map(_measure, unseen) if "data" in row]
    small = sum(
        min(row["width"], row["height"]) <= SMALL_IMAGE_SIDE for row in candidates if row["width"]
    )
    return 2 * small > len(sample), fetched


def _measure(row: Row, data: Fetched) -> Row:
    if isinstance(data, bytes):
        row.update(address=row["paths"][0], data=data)
        with suppress(UnreadableImage):
            row.update(vars(probe(data, find_depth=False)))
    return row
