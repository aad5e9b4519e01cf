"""Notices label files that are gone or emptied while their images remain."""

from __future__ import annotations

from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.summary import OBJECTS, Loss
from lvad_ops.storage.tables import Relation, Workspace


def find_lost_boxes(
    db: Workspace, boxes: Relation, files: Relation, baseline: EarlierAudit | None, limit: float
) -> Loss | None:
    """Count the boxes that the accepted images had, less those that they have now."""
    if baseline is None or baseline.scan.box_count is None:
        return None
    (counts,) = db.rows(
        """
        WITH was AS (
            SELECT r.content_id, count(*) AS boxes FROM objects o JOIN results r USING (path)
            WHERE o.status = 'ok' AND NOT o.flagged GROUP BY path, r.content_id
        ),
        now AS (
            SELECT f.content_id, boxes: count(b.path)
            FROM files f LEFT JOIN (FROM boxes WHERE fault IS NULL) b ON b.image_path = f.path
            WHERE f.status = 'ok' GROUP BY f.path, f.content_id
        )
        SELECT expected: coalesce(sum(before), 0)::BIGINT, present: coalesce(sum(after), 0)::BIGINT
        FROM (SELECT content_id, before: max(boxes) FROM was GROUP BY ALL)
        JOIN (SELECT content_id, after: max(boxes) FROM now GROUP BY ALL) USING (content_id)
        """,
        objects=db.read(baseline.store.folder, baseline.checks.objects, OBJECTS),
        results=baseline.results,
        files=files,
        boxes=boxes,
    )
    expected, missing = counts["expected"], max(0, counts["expected"] - counts["present"])
    return Loss(expected=expected, missing=missing, limit=limit, large=missing > limit * expected)
