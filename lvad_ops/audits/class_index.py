"""Numbers an audit's images class by class, so that each class's embeddings are consecutive."""

from __future__ import annotations

from dataclasses import dataclass

from lvad_ops.storage.tables import Relation, Workspace


@dataclass(frozen=True)
class ClassSpan:
    """The `count` positions of one class, from `start`. The first `distinct` are not copies."""

    label: str | None
    start: int
    count: int
    distinct: int


@dataclass(frozen=True)
class ClassIndex:
    """The position of every image, and the range of positions of every class."""

    # Each image's `label`, `image_id`, `position` and `is_copy`, and its place in the cache.
    table: Relation
    classes: list[ClassSpan]


def class_index(
    db: Workspace, files: Relation, images: Relation, sample: int | None = None
) -> ClassIndex:
    """Number each class's readable images in the order of their hashes, with copies last.

    With `sample`, at most that many images of each class are included, and no copies.
    """
    table = db.table(
        """
        WITH marked AS (
            SELECT label, image_id, part, "row", row_number() OVER (
                PARTITION BY label, copy_group ORDER BY image_id <> copy_group, image_id
            ) > 1 AS is_copy
            FROM (SELECT DISTINCT label, image_id FROM files WHERE status = 'ok')
            JOIN images USING (image_id)
        )
        SELECT *, row_number() OVER (ORDER BY label, is_copy, image_id) - 1 AS position FROM (
            FROM marked WHERE $most IS NULL OR NOT is_copy
            QUALIFY $most IS NULL
                OR row_number() OVER (PARTITION BY label ORDER BY image_id) <= $most
        )
        """,
        files=files,
        images=images,
        most=sample,
    )
    classes = db.rows(
        """
        SELECT label, min(position) AS start, count(*) AS count,
               count(*) FILTER (NOT is_copy) AS "distinct"
        FROM numbered GROUP BY label ORDER BY start
        """,
        numbered=table,
    )
    return ClassIndex(table, [ClassSpan(**row) for row in classes])
