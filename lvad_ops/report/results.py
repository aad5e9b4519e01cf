"""What every report shows of the table `results`."""

from __future__ import annotations

from typing import Any

from lvad_ops.store.tables import Workspace

# A few images from under the threshold show whether it sits in the right place.
UNFLAGGED_CARDS = 12


def skipped(db: Workspace) -> list[dict[str, Any]]:
    return list(
        db.rows(
            "SELECT reason, count(*) AS files, min(path, 3) AS examples FROM results "
            "WHERE status = 'skipped' GROUP BY reason ORDER BY files DESC, reason"
        )
    )
