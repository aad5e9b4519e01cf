"""Chooses the images that the drift test compares: the new ones, and a sample of the known."""

from __future__ import annotations

from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.storage.tables import Relation, Workspace

# For each class. The sample is by hash, and so by chance.
MOST_KNOWN = 400


def mark_moved(db: Workspace, present: Relation, baseline: Relation) -> Relation:
    """`present` with the column `moved`: a known image that is now in another known class.

    It is new to that class, which is how swapped folders and shuffled labels show. One that is
    under a new class name has not moved, since classes get renamed and split on purpose.
    """
    return db.table(
        """
        WITH was AS (
            SELECT content_id, labels: list(DISTINCT label) || list(DISTINCT source_label)
            FROM baseline WHERE status = 'ok' GROUP BY content_id
        )
        SELECT present.*, moved: (
            label IN (SELECT label FROM baseline WHERE status = 'ok')
            AND label = source_label AND NOT list_has_any(labels, [label])
        ) IS true
        FROM present LEFT JOIN was USING (content_id)
        """,
        present=present,
        baseline=baseline,
    )


def find_new_images(db: Workspace, present: Relation, baseline: Relation) -> Relation:
    """The rows of `present` that are to be tested, with the column `arrived`.

    Those that have not just arrived are the ones that the baseline watches, and those whose
    acceptance was undone. A copy of a known image is not new, and a reviewer has vouched for one
    that was kept or accepted.
    """
    return db.table(
        """
        WITH was AS (SELECT DISTINCT content_id, watched FROM baseline WHERE status = 'ok'),
        seen AS (
            SELECT copy_group, again: bool_or(watched) IS true OR bool_or(withdrawn)
            FROM present JOIN was USING (content_id) WHERE NOT moved GROUP BY copy_group
        )
        SELECT present.*, arrived: again IS NULL FROM present LEFT JOIN seen USING (copy_group)
        WHERE again IS NOT false AND NOT vouched
        """,
        present=present,
        baseline=baseline,
    )


def find_known_images(
    db: Workspace, present: Relation, baseline: Relation, rejected: Relation, cached: Relation
) -> Relation:
    """The baseline's distinct images, with their rows in `cached`, which are null if they are gone.

    Known images need not be in the source any more, as their features outlast them.
    """
    return db.table(
        """
        WITH was AS (
            SELECT DISTINCT ON (content_id) content_id, image_id, label, flagged, watched
            FROM baseline ANTI JOIN rejected USING (content_id)
            WHERE status = 'ok' AND NOT list_has_any(issues, $copy_issues)
            ORDER BY content_id, path
        ),
        now AS (
            SELECT DISTINCT ON (content_id) content_id, image_id, label, vouched FROM present
            WHERE NOT moved ORDER BY content_id, path
        )
        SELECT DISTINCT ON (content_id) c.* EXCLUDE (error),
               suspect: flagged AND vouched IS NOT true, is_present: now.content_id IS NOT NULL,
               label: if(is_present, now.label, was.label)
        FROM was LEFT JOIN now USING (content_id)
        LEFT JOIN cached c ON c.image_id = coalesce(now.image_id, was.image_id) AND c.error IS NULL
        WHERE watched IS NOT true OR vouched
        ORDER BY content_id, c.part
        """,
        present=present,
        baseline=baseline,
        rejected=rejected,
        cached=cached,
        copy_issues=list(COPY_ISSUES),
    )


def assign_groups(db: Workspace, new: Relation, known: Relation) -> Relation:
    """One row of `new` for each group of copies, with the columns `pooled` and `untested`.

    Images of a class with too few known ones are `pooled`, lose their label, and meet all known
    images. They are `untested` if there were enough known ones, but too few still have features.
    """
    return db.table(
        """
        WITH classes AS (
            SELECT label, usable: count(part) >= $least FROM known GROUP BY label
            HAVING count(*) >= $least
        ),
        whole AS (SELECT lost: count(*) >= $least AND count(part) < $least FROM known)
        SELECT DISTINCT ON (copy_group) n.* EXCLUDE (label), pooled: usable IS NULL,
               label: if(pooled, NULL, n.label), untested: coalesce(NOT usable, lost)
        FROM new n LEFT JOIN classes c ON n.label IS NOT DISTINCT FROM c.label, whole
        ORDER BY copy_group, image_id, path
        """,
        new=new,
        known=known,
        least=MIN_TO_JUDGE,
    )


def number_samples(db: Workspace, grouped: Relation, known: Relation) -> Relation:
    """Give a `position` to the known images and then the new, of each group with a new image."""
    groups = db.table(
        "SELECT *, nth: row_number() OVER () FROM "
        "(SELECT DISTINCT pooled, label FROM grouped WHERE arrived AND NOT untested)",
        grouped=grouped,
    )
    candidates = db.table(
        """
        SELECT k.* EXCLUDE (label), nth FROM known k
        JOIN groups g ON g.label IS NOT DISTINCT FROM k.label WHERE part IS NOT NULL AND NOT pooled
        UNION ALL
        SELECT k.* EXCLUDE (label), nth FROM known k, (FROM groups WHERE pooled)
        WHERE part IS NOT NULL
        """,
        known=known,
        groups=groups,
    )
    # A window that counts over millions of rows takes DuckDB many minutes once they spill to disk.
    return db.table(
        """
        WITH sides AS (
            SELECT n.* EXCLUDE (pooled, label), nth, is_new: true FROM grouped n
            JOIN groups g ON n.pooled = g.pooled AND n.label IS NOT DISTINCT FROM g.label
            UNION ALL BY NAME
            SELECT *, is_new: false FROM candidates
            QUALIFY row_number() OVER (PARTITION BY nth ORDER BY image_id) <= $most
        ),
        counts AS (SELECT nth, present: count(*) FILTER (is_present) FROM candidates GROUP BY nth)
        SELECT sides.* EXCLUDE (nth), pooled, label, known_present: coalesce(present, 0),
               position: row_number() OVER (ORDER BY pooled, label, is_new, suspect, image_id) - 1
        FROM sides JOIN groups USING (nth) LEFT JOIN counts USING (nth)
        """,
        grouped=grouped,
        groups=groups,
        candidates=candidates,
        most=MOST_KNOWN,
    )
