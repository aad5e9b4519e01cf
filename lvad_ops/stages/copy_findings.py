"""Chooses the file that each group of copies keeps, and flags the others.

The choice depends on the other findings and on reviewers' decisions, so it is made again whenever
those are applied.
"""

from __future__ import annotations

from lvad_ops.store.tables import Relation, Workspace

# Keeping the test image, and taking its copy from training, leaves past test results comparable.
_SPLIT_RANK = """
    CASE WHEN lower(split) IN ('test', 'testing') THEN 0
         WHEN lower(split) NOT IN ('train', 'training') THEN 1 ELSE 2 END
"""


def copy_findings(db: Workspace, files: Relation, findings: Relation) -> Relation:
    """Findings on the copies among `files`, which are rows of the results with their decisions.

    Of several files with the same bytes, only one is free of these findings, unless a reviewer has
    kept each. So a copy that was kept takes the place of the file that its group would keep.
    """
    members = _rank_members(db, files, findings)
    return db.table(
        """
        WITH spare AS (
            SELECT m.*, duplicate_of: k.path, kept_split: k.split, kept_label: k.label,
                   keeper_is_decided: k.cleared OR k.new_label IS NOT NULL,
                   exact: m.path <> f.path, same_bytes: f.path,
                   resized: (m.width, m.height) <> (k.width, k.height),
                   may_be_copy: if(exact, m.kept AND (f.may_repeat OR f.may_leak), m.may_repeat),
                   may_be_leak: m.may_leak OR (m.kept AND f.may_leak)
            FROM members m
            JOIN members f ON f.content_id = m.content_id AND f.is_first
            JOIN members k ON k.duplicate_group = m.duplicate_group AND k.is_first AND k.is_best
            WHERE m.path <> k.path
        )
        SELECT path, issue: if(exact, 'duplicate', 'near_duplicate'), duplicate_of,
               strength: 1.0::DOUBLE,
               reason: CASE WHEN exact THEN format('Has the same bytes as {}.', same_bytes)
                            WHEN resized THEN format('Is {} at another size.', duplicate_of)
                            ELSE format('Is {}, saved again.', duplicate_of) END
        FROM spare WHERE NOT may_be_copy
        UNION ALL
        SELECT path, 'leak', duplicate_of, 1.0,
               format('Is in the split {}, and also in {}.', split, kept_split)
        FROM spare WHERE split <> kept_split AND NOT may_be_leak
        UNION ALL
        -- One image under two labels, where no other check says which is right.
        SELECT duplicate_of, 'label', NULL, 0.0,
               format('Is also filed as {}, in {}.', arg_min(label, path), min(path))
        FROM spare
        WHERE label <> kept_label AND NOT keeper_is_decided
          AND path NOT IN (SELECT path FROM findings WHERE issue IN ('label', 'outlier'))
          AND duplicate_of NOT IN (SELECT path FROM findings WHERE issue = 'label')
        GROUP BY duplicate_of
        """,
        members=members,
        findings=findings,
    )


def _rank_members(db: Workspace, files: Relation, findings: Relation) -> Relation:
    """Mark each group's best content with `is_best`, and each content's best file `is_first`."""
    return db.table(
        f"""
        WITH ranked AS (
            SELECT *, place: row_number() OVER (
                PARTITION BY duplicate_group
                ORDER BY {_SPLIT_RANK}, path IN (SELECT path FROM findings), new_label IS NOT NULL,
                         width::BIGINT * height DESC, length(path), path
            )
            FROM files WHERE status = 'ok' AND duplicate_group IS NOT NULL
        )
        SELECT *, is_best: min(place) OVER (PARTITION BY content_id) = 1,
               is_first: row_number() OVER (
                   PARTITION BY content_id
                   ORDER BY may_leak DESC, {_SPLIT_RANK}, may_repeat DESC, place
               ) = 1
        FROM ranked
        """,
        files=files,
        findings=findings,
    )
