"""Groups an audit's images that are copies of each other, from what the feature cache holds."""

from __future__ import annotations

import io
from functools import partial

import numpy as np
import pyarrow as pa
from more_itertools import chunked
from PIL import Image

from lvad_ops.audits.features import FeatureCache
from lvad_ops.methods import copies
from lvad_ops.methods.local_change import differ_in_one_place
from lvad_ops.progress import Progress
from lvad_ops.storage.tables import Relation, Workspace

_PAIRS_AT_ONCE = 16_384


def group_copies(
    db: Workspace, files: Relation, images: Relation, features: FeatureCache, max_difference: float
) -> Relation:
    """Add the column `copy_group` to `images`, so that a model counts each group once."""
    Progress("Grouping copies")
    by_size = db.table(
        """
        SELECT image_id, part, "row", least(width, height) AS side,
               row_number() OVER (ORDER BY width::BIGINT * height DESC, image_id) - 1 AS position
        FROM images SEMI JOIN (FROM files WHERE status = 'ok') USING (image_id)
        """,
        images=images,
        files=files,
    )
    batches = db.batches("SELECT side FROM by_size ORDER BY position", by_size=by_size)
    sides = np.concatenate([batch["side"] for batch in batches])
    with features.gather(db, by_size, "signature") as signatures:
        first = copies.group_copies(
            signatures, sides, max_difference, partial(_have_changed, db, by_size, features)
        )
    return db.table(
        """
        SELECT images.*, copy_group: coalesce(original.image_id, images.image_id) FROM images
        LEFT JOIN (FROM by_size JOIN groups USING (position)) copy USING (image_id)
        LEFT JOIN by_size original ON original.position = copy.first
        """,
        images=images,
        by_size=by_size,
        groups=pa.table({"position": np.arange(len(first)), "first": first}),
    )


def _have_changed(
    db: Workspace, by_size: Relation, features: FeatureCache, pairs: list[tuple[int, int]]
) -> list[bool]:
    """Compare the cached thumbnails of pairs of images, which are given by their positions."""
    changed = []
    for batch in chunked(pairs, _PAIRS_AT_ONCE):
        wanted = pa.table({"position": np.unique(batch)})
        rows = list(
            db.rows("FROM images SEMI JOIN wanted USING (position)", images=by_size, wanted=wanted)
        )
        jpegs = zip(rows, features.column("thumbnail", rows), strict=True)
        images = {row["position"]: (io.BytesIO(jpeg), row["side"]) for row, jpeg in jpegs}
        for pair in batch:
            files, sides = zip(*map(images.__getitem__, pair), strict=True)
            changed.append(
                differ_in_one_place(Image.open(files[0]), Image.open(files[1]), min(sides))
            )
    return changed
