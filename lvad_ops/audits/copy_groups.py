"""Groups an audit's images that are copies of each other, from what the feature cache holds."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from lvad_ops.audits.checks.duplicates import DuplicateCheck
from lvad_ops.audits.comparisons import Comparer
from lvad_ops.audits.features import FeatureCache
from lvad_ops.methods import copies, edited_copies
from lvad_ops.progress import Progress
from lvad_ops.storage.scratch import ScratchArray
from lvad_ops.storage.tables import Relation, Row, Workspace

_EDITED = pa.schema({"first": pa.int64(), "original": pa.int64(), "edits": pa.list_(pa.string())})


def group_copies(
    db: Workspace,
    files: Relation,
    images: Relation,
    features: FeatureCache,
    check: DuplicateCheck,
    known: Relation,
) -> tuple[Relation, Relation]:
    """Add the columns `copy_group` and `edits` to `images`, so that a model counts a group once.

    The second table has the comparisons that this took, which the next audit gives as `known`.
    """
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
    comparer = Comparer(db, by_size, features, known)
    with features.gather(db, by_size, "signature") as signatures:
        first = copies.group_copies(signatures, sides, check.max_difference, comparer.have_changed)
        edited = db.from_rows(
            _EDITED, _edited(db, by_size, features, signatures, first, comparer, check)
        )
    grouped = db.table(
        """
        SELECT images.*, copy_group: coalesce(original.image_id, images.image_id), edits FROM images
        LEFT JOIN (FROM by_size JOIN groups USING (position) LEFT JOIN edited USING (first)) copy
            USING (image_id)
        LEFT JOIN by_size original ON original.position = coalesce(copy.original, copy.first)
        """,
        images=images,
        by_size=by_size,
        groups=pa.table({"position": np.arange(len(first)), "first": first}),
        edited=edited,
    )
    return grouped, comparer.made


def _edited(
    db: Workspace,
    by_size: Relation,
    features: FeatureCache,
    signatures: ScratchArray,
    first: copies.Numbers,
    comparer: Comparer,
    check: DuplicateCheck,
) -> list[Row]:
    """Rows of `_EDITED`, for the edited copies among the `first` images of the groups."""
    if not check.max_mismatch:
        return []
    is_first = first == np.arange(len(first))
    distinct = np.flatnonzero(is_first)
    layouts = np.concatenate(
        [
            edited_copies.layout_keys(batch)[is_first[start : start + len(batch)]]
            for start, batch in signatures.batches(0, len(first))
        ]
    )
    wanted = db.table(
        'SELECT part, "row", position: nth FROM by_size JOIN chosen USING (position)',
        by_size=by_size,
        chosen=pa.table({"position": distinct, "nth": np.arange(len(distinct))}),
    )
    content = np.empty((len(distinct), edited_copies.CONTENT_WIDTH), np.int8)
    for places, vectors in features.stream(db, wanted):
        content[places] = edited_copies.content_keys(vectors)
    groups = edited_copies.group_edited_copies(
        content,
        layouts,
        lambda pairs: comparer.aligned([(distinct[a], distinct[b]) for a, b in pairs]),
        check.max_mismatch,
    )
    return [
        {"first": distinct[copy], "original": distinct[original], "edits": edits}
        for copy, (original, edits) in groups.items()
    ]
