"""Queries that several stages ask of a scan's files and their decoded images."""

from __future__ import annotations

from typing import Any

from lvad_ops.errors import InputError
from lvad_ops.store.tables import Workspace


def join_outcomes(db: Workspace) -> None:
    """Make the view `outcomes`: the table `files` with what `images` learnt by decoding them."""
    db.run("""
        CREATE VIEW outcomes AS
        SELECT path, content_id, label, split, image_id, part, "row", width, height,
               if(error IS NULL, status, 'unreadable') AS status, coalesce(error, reason) AS reason
        FROM files LEFT JOIN images USING (image_id)
    """)


def line_up(db: Workspace, per_class: int | None = None) -> list[dict[str, Any]]:
    """Make the table `lined_up`: each class's distinct images in hash order, up to a limit.

    Returns each class's `label`, and the `start` and `count` of its positions.
    """
    db.run(
        """
        CREATE TABLE lined_up AS
        SELECT *, row_number() OVER (ORDER BY label, image_id) - 1 AS position FROM (
            FROM (SELECT DISTINCT label, image_id, part, "row" FROM outcomes WHERE status = 'ok')
            QUALIFY $most IS NULL
                OR row_number() OVER (PARTITION BY label ORDER BY image_id) <= $most
        )
        """,
        most=per_class,
    )
    return list(
        db.rows(
            "SELECT label, min(position) AS start, count(*) AS count FROM lined_up "
            "GROUP BY label ORDER BY start"
        )
    )


def require_an_image(db: Workspace, table: str, source: str) -> None:
    """Raise an error that explains the rows of `table` if none of them is "ok"."""
    if db.value(f"SELECT count(*) FROM {table} WHERE status = 'ok'"):
        return
    causes = db.rows(
        f"SELECT reason, count(*) AS files, min(path) AS example FROM {table} "
        "GROUP BY reason ORDER BY files DESC, reason LIMIT 3"
    )
    told = "; ".join(f"{c['reason']} ({c['files']:,}, such as {c['example']})" for c in causes)
    raise InputError(f"The folder {source} has no readable image: {told or 'it is empty'}.")
