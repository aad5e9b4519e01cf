"""What every report shows of the tables `results` and `images`."""

from __future__ import annotations

from typing import Any

from lvad_ops.store.tables import Workspace

MOST_CARDS = 300
# A few images from under the threshold show whether it sits in the right place.
UNFLAGGED_CARDS = 12


def worst_first(db: Workspace) -> list[dict[str, Any]]:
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


def skipped(db: Workspace) -> list[dict[str, Any]]:
    return list(
        db.rows(
            "SELECT reason, count(*) AS files, min(path, 3) AS examples FROM results "
            "WHERE status = 'skipped' GROUP BY reason ORDER BY files DESC, reason"
        )
    )
