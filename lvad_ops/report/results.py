"""What every report shows of the table `results`."""

from __future__ import annotations

from typing import Any

from lvad_ops.store.tables import Workspace

# A few images from under the threshold show whether it sits in the right place.
UNFLAGGED_CARDS = 12
# These keep a report small, however many files a source has lost.
MOST_UNREADABLE, MOST_REASONS = 200, 50


def unreadable(db: Workspace) -> list[dict[str, Any]]:
    """The first unreadable files, by path."""
    query = "FROM results WHERE status = 'unreadable' ORDER BY path LIMIT $most"
    return list(db.rows(query, most=MOST_UNREADABLE))


def reasons(db: Workspace, status: str) -> list[dict[str, Any]]:
    """The commonest reasons for a status, each with its number of files and some examples."""
    return list(
        db.rows(
            "SELECT reason, count(*) AS files, min(path, 3) AS examples FROM results "
            "WHERE status = $status GROUP BY reason ORDER BY files DESC, reason LIMIT $most",
            status=status,
            most=MOST_REASONS,
        )
    )
