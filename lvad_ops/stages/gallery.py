"""Lays a run's results out for the pages in Airflow's UI."""

from __future__ import annotations

from lvad_ops.settings import COPY_ISSUES
from lvad_ops.store.gallery import ANY_CLASS, Gallery
from lvad_ops.store.tables import Workspace

NEAREST_SHOWN = 4

# Rows of `entries`: a file in a view, the file whose class and newness filter it, and its order.
_COMMON_VIEWS = """
    SELECT 'all' AS view, path, path AS judged, rank AS place FROM ranked WHERE status = 'ok'
    UNION ALL SELECT 'flagged', path, path, rank FROM ranked WHERE flagged
    UNION ALL SELECT 'unreadable', path, path, rank FROM ranked WHERE status = 'unreadable'
"""
_AUDIT_VIEWS = """
    -- Where a batch was refused, this view holds just what accepting or removing it applies to.
    UNION ALL SELECT 'drift', path, path, -novelty FROM ranked
    WHERE drifted OR (unfamiliar AND status = 'ok' AND NOT EXISTS (FROM ranked WHERE drifted))
    UNION ALL SELECT issue, path, path, -strength FROM findings WHERE duplicate_of IS NULL
    -- A copy is shown after the file that its group keeps.
    UNION ALL SELECT issue, unnest([duplicate_of, f.path]), f.path, unnest([rank, rank + 0.5])
    FROM findings f JOIN ranked ON ranked.path = duplicate_of WHERE issue IN $copy_issues
"""


def lay_out_audit(db: Workspace, gallery: Gallery) -> None:
    """From the tables `results`, `findings`, `images` and `neighbours`."""
    _rank(db, "")
    db.run(f"CREATE TABLE entries AS {_COMMON_VIEWS} {_AUDIT_VIEWS}", copy_issues=list(COPY_ISSUES))
    db.run(f"""
        CREATE TABLE nearby AS
        WITH normal AS (
            SELECT position, min(rank) AS rank FROM neighbours n JOIN ranked r
                ON n.image_id = r.image_id AND n.label IS NOT DISTINCT FROM r.label
            WHERE status = 'ok' AND NOT flagged AND unfamiliar IS NOT true GROUP BY position
        ),
        pairs AS (
            SELECT position AS own, unnest(nearest) AS position,
                   generate_subscripts(nearest, 1) AS nth
            FROM neighbours
        ),
        lists AS (
            SELECT own AS position, arg_min(rank, nth, {NEAREST_SHOWN}) AS nearest
            FROM pairs JOIN normal USING (position) GROUP BY own
        ),
        -- The images of a drifted batch are nearest to each other, so they get known ones instead.
        typical AS (
            SELECT label, arg_min(rank, score, {NEAREST_SHOWN}) AS nearest FROM ranked
            WHERE status = 'ok' AND NOT flagged AND NOT arrived GROUP BY label
        )
        SELECT image_id, n.label, coalesce(lists.nearest, typical.nearest) AS nearest
        FROM neighbours n LEFT JOIN lists USING (position)
        LEFT JOIN typical ON typical.label IS NOT DISTINCT FROM n.label
    """)
    _write(db, gallery)


def lay_out_inspection(db: Workspace, gallery: Gallery) -> None:
    """From the tables `results` and `images`."""
    _rank(
        db,
        "explanation: NULL::TEXT, new: false, decision: NULL::TEXT, source_label: label,",
    )
    db.run(f"CREATE TABLE entries AS {_COMMON_VIEWS}")
    db.run("CREATE TABLE nearby (image_id VARCHAR, label VARCHAR, nearest BIGINT[])")
    _write(db, gallery)


def _rank(db: Workspace, absent_columns: str) -> None:
    """The view of all images comes first, so a readable image's rank is also its tile's number."""
    db.run(f"""
        CREATE TABLE ranked AS
        SELECT r.*, {absent_columns} part, "row",
               try_cast(split_part(image_id, '@', 2) AS TINYINT) AS bit_depth,
               row_number() OVER (ORDER BY status, flagged DESC, score DESC, path) - 1 AS rank
        FROM results r LEFT JOIN images USING (image_id) WHERE status <> 'skipped'
    """)


def _write(db: Workspace, gallery: Gallery) -> None:
    db.run(
        """
        CREATE TABLE laid_out AS
        WITH filtered AS (
            SELECT DISTINCT view, if(by_class, j.label, $any) AS of_class, only_new, place,
                   shown.rank
            FROM entries e JOIN ranked j ON j.path = judged
            JOIN ranked shown ON shown.path = e.path,
                 unnest([false, true]) c(by_class), unnest([false, true]) n(only_new)
            WHERE (j.new OR NOT only_new) AND (j.label IS NOT NULL OR NOT by_class)
        )
        SELECT view, of_class, only_new, rank,
               row_number() OVER (ORDER BY view <> 'all', view, of_class, only_new, place, rank) - 1
                   AS number
        FROM filtered
        """,
        any=ANY_CLASS,
    )
    filters = db.batches(
        "SELECT view, of_class, only_new, min(number) AS start, count(*) AS count FROM laid_out "
        "GROUP BY ALL ORDER BY start"
    )
    tiles = db.batches("""
        SELECT r.*, coalesce(nearest, []) AS nearest FROM laid_out JOIN ranked r USING (rank)
        LEFT JOIN nearby n ON n.image_id = r.image_id AND n.label IS NOT DISTINCT FROM r.label
        ORDER BY number
    """)
    gallery.write(filters, tiles)
