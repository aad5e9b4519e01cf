"""What an inspection's report shows."""

from __future__ import annotations

from typing import Any

from lvad_ops.report.drawing import heat_overlay
from lvad_ops.report.results import UNFLAGGED_CARDS
from lvad_ops.store.inspection import ScoreCache
from lvad_ops.store.tables import Workspace

MOST_CARDS = 300


def cards(db: Workspace, cache: ScoreCache) -> list[dict[str, Any]]:
    worst = _worst_first(db)
    thumbnails, heatmaps = (cache.column(name, worst) for name in ("thumbnail", "heatmap"))
    return [
        {"image": {**image, "thumbnail": thumbnail}, "heat": heat_overlay(heatmap)}
        for image, thumbnail, heatmap in zip(worst, thumbnails, heatmaps, strict=True)
    ]


def _worst_first(db: Workspace) -> list[dict[str, Any]]:
    """The rows to show, of the table `pictured`, which it makes. Copies in a class share a row."""
    db.run("""
        CREATE TABLE pictured AS
        SELECT label, image_id, score, flagged, issues, reason, part, "row",
               min(path) AS path, count(*) AS files
        FROM results JOIN images USING (image_id) WHERE status = 'ok' GROUP BY ALL
    """)
    ranked = "FROM pictured WHERE flagged = $flagged ORDER BY score DESC, path LIMIT $most"
    worst = list(db.rows(ranked, flagged=True, most=MOST_CARDS))
    if len(worst) < MOST_CARDS:
        worst += db.rows(ranked, flagged=False, most=UNFLAGGED_CARDS)
    return worst
