"""Lays an audit's results out for the pages in Airflow's UI."""

from __future__ import annotations

from lvad_ops.audits.boxes.tiles import BoxTiles
from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.report.gallery import Gallery
from lvad_ops.report.gallery_layout import lay_out
from lvad_ops.storage.tables import Relation, Workspace

NEAREST_SHOWN = 4


def lay_out_audit(
    db: Workspace,
    gallery: Gallery,
    ranked: Relation,
    findings: Relation,
    neighbours: Relation,
    boxes: BoxTiles | None,
) -> None:
    """Beside the common views, an audit has one for drift and one for each issue."""
    entries = db.table(
        """
        -- Where a batch was refused, this view holds just what accepting or removing it applies to.
        SELECT view: 'drift', path, judged: path, place: -novelty FROM ranked
        WHERE drifted OR (unfamiliar AND status = 'ok' AND NOT EXISTS (FROM ranked WHERE drifted))
        UNION ALL SELECT issue, path, path, -strength FROM findings WHERE duplicate_of IS NULL
        -- A copy is shown after the file that its group keeps.
        UNION ALL SELECT issue, unnest([duplicate_of, f.path]), f.path, unnest([rank, rank + 0.5])
        FROM findings f JOIN ranked ON ranked.path = duplicate_of WHERE issue IN $copy_issues
        """,
        ranked=ranked,
        findings=findings,
        copy_issues=list(COPY_ISSUES),
    )
    nearby = _nearest_normal(db, ranked, neighbours)
    if boxes:
        nearby_boxes = _nearest_normal(db, boxes.ranked, boxes.neighbours)
        ranked, entries, nearby = (
            db.table("FROM images UNION ALL BY NAME FROM boxes", images=first, boxes=second)
            for first, second in (
                (boxes.images, boxes.ranked),
                (entries, boxes.entries),
                (nearby, nearby_boxes),
            )
        )
    lay_out(db, gallery, ranked, entries, nearby)


def _nearest_normal(db: Workspace, ranked: Relation, neighbours: Relation) -> Relation:
    return db.table(
        f"""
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
        -- `arg_min` with a count cannot spill to disk, and there is a group for each image.
        lists AS (
            SELECT own AS position, list(rank ORDER BY nth)[:{NEAREST_SHOWN}] AS nearest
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
        """,
        ranked=ranked,
        neighbours=neighbours,
    )
