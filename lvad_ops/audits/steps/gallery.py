"""Lays an audit's results out for the pages in Airflow's UI."""

from __future__ import annotations

from lvad_ops.audits.boxes.tiles import BoxTiles
from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.audits.records import NEIGHBOURS
from lvad_ops.methods.defaults import KEY_WIDTH
from lvad_ops.report.catalogue import KEYS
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
    changes: Relation,
) -> None:
    """Beside the common views, an audit has one for drift, each issue and each kind of change."""
    entries = db.table(
        """
        -- Where a batch was refused, this view holds just what accepting or removing it applies to.
        SELECT view: 'drift', path, judged: path, place: -novelty FROM ranked
        WHERE drifted OR (unfamiliar AND status = 'ok' AND NOT EXISTS (FROM ranked WHERE drifted))
        UNION ALL SELECT issue, path, path, -strength FROM findings WHERE duplicate_of IS NULL
        -- A copy is shown after the file that its group keeps.
        UNION ALL SELECT issue, unnest([duplicate_of, f.path]), f.path, unnest([rank, rank + 0.5])
        FROM findings f JOIN ranked ON ranked.path = duplicate_of WHERE issue IN $copy_issues
        UNION ALL SELECT change, path, path, rank FROM changes JOIN ranked USING (path)
        WHERE change IN ('added', 'changed', 'renamed')
        """,
        changes=changes,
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
    ranked = _with_companions(db, ranked, changes)
    lay_out(db, gallery, ranked, entries, nearby)
    keys = db.batches(
        """
        SELECT key: coalesce(if(whole IS NULL, of_images.key, of_boxes.key), $none) FROM ranked
        LEFT JOIN (SELECT DISTINCT ON (image_id) image_id, key FROM neighbours) of_images
            ON of_images.image_id = ranked.image_id AND status = 'ok'
        LEFT JOIN (SELECT DISTINCT ON (image_id) image_id, key FROM box_neighbours) of_boxes
            ON of_boxes.image_id = ranked.image_id
        ORDER BY rank
        """,
        ranked=ranked,
        neighbours=neighbours,
        box_neighbours=boxes.neighbours if boxes else NEIGHBOURS.empty_table(),
        none=bytes(KEY_WIDTH),
    )
    gallery.write_table("keys", KEYS, keys)


def _with_companions(db: Workspace, ranked: Relation, changes: Relation) -> Relation:
    """Add what an opened image is shown with, and a row for each file that has left the source."""
    return db.table(
        f"""
        WITH groups AS (
            SELECT duplicate_group,
                   members: list(rank ORDER BY flagged, rank)[:{NEAREST_SHOWN + 1}]
            FROM ranked WHERE status = 'ok' AND duplicate_group IS NOT NULL GROUP BY ALL
        ),
        typical AS (
            SELECT suggested_label: label, of_boxes: whole IS NOT NULL,
                   examples: arg_min(rank, abs(score), {NEAREST_SHOWN})
            FROM ranked WHERE status = 'ok' AND NOT flagged GROUP BY ALL
        )
        SELECT r.*, previous_path, examples,
               copies: [member FOR member IN members IF member <> r.rank][:{NEAREST_SHOWN}]
        FROM ranked r LEFT JOIN groups USING (duplicate_group)
        LEFT JOIN typical t ON t.suggested_label = r.suggested_label AND of_boxes = (whole NOTNULL)
        LEFT JOIN (FROM changes WHERE change = 'renamed') USING (path)
        UNION ALL BY NAME
        SELECT path, status: 'gone', reason: 'is no longer in the source', flagged: false,
               rank: (SELECT count(*) FROM ranked) - 1 + row_number() OVER (ORDER BY path)
        FROM changes ANTI JOIN ranked USING (path) WHERE change = 'removed'
        """,
        ranked=ranked,
        changes=changes,
    )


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
