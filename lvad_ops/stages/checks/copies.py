"""Exact and near duplicates, and those of them that leak between splits."""

from __future__ import annotations

from collections.abc import Iterator

from lvad_ops.stages.pictures import Row
from lvad_ops.store.tables import Workspace

# Which file of a group to keep. Taking it from training leaves past test results comparable.
_BEST_FIRST = """
    CASE WHEN lower(split) IN ('test', 'testing') THEN 0
         WHEN lower(split) NOT IN ('train', 'training') THEN 1 ELSE 2 END,
    path IN (SELECT path FROM found), s.width::BIGINT * s.height DESC, length(path), path
"""


def find(db: Workspace) -> Iterator[Row]:
    """Also makes the table `grouped`. It runs last, so that a sound file is the one kept."""
    db.run(f"""
        CREATE TABLE grouped AS
        WITH ranked AS (
            SELECT path, content_id, label, split, copy_group, s.width, s.height,
                   row_number() OVER (PARTITION BY copy_group ORDER BY {_BEST_FIRST}) AS place
            FROM scored s JOIN images USING (image_id) WHERE status = 'ok'
            QUALIFY count(*) OVER (PARTITION BY copy_group) > 1
        )
        SELECT *, copy_group[:16] AS duplicate_group,
               arg_min(path, place) OVER (PARTITION BY content_id) AS same_bytes
        FROM ranked
    """)
    return db.rows("""
        WITH spare AS (
            SELECT g.*, k.path AS duplicate_of, k.split AS kept_split, k.label AS kept_label,
                   g.same_bytes <> g.path AS exact,
                   (g.width, g.height) <> (k.width, k.height) AS resized
            FROM grouped g JOIN grouped k ON g.copy_group = k.copy_group AND k.place = 1
            WHERE g.place > 1
        )
        SELECT path, if(exact, 'duplicate', 'near_duplicate') AS issue, duplicate_of,
               1.0::DOUBLE AS strength,
               CASE WHEN exact THEN format('Has the same bytes as {}.', same_bytes)
                    WHEN resized THEN format('Is {} at another size.', duplicate_of)
                    ELSE format('Is {}, saved again.', duplicate_of) END AS reason
        FROM spare
        UNION ALL
        SELECT path, 'leak', duplicate_of, 1.0,
               format('Is in the split {}, and also in {}.', split, kept_split)
        FROM spare WHERE split <> kept_split
        UNION ALL
        -- One image under two labels, where no other check says which is right.
        SELECT duplicate_of, 'label', NULL, 0.0,
               format('Is also filed as {}, in {}.', arg_min(label, path), min(path))
        FROM spare
        WHERE label <> kept_label
          AND path NOT IN (SELECT path FROM found WHERE issue IN ('label', 'outlier'))
          AND duplicate_of NOT IN (SELECT path FROM found WHERE issue = 'label')
        GROUP BY duplicate_of
    """)
