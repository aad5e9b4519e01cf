"""Queries that several stages ask of a scan's files and their decoded images."""

from __future__ import annotations

from typing import Any

from lvad_ops.errors import InputError, Unavailable
from lvad_ops.store.parts import PartCache
from lvad_ops.store.tables import Workspace

# Makes rows of the schema WORK from rows of FILES, grouped by image.
WORK_COLUMNS = (
    "image_id, content_id, bit_depth, list(coalesce(raw_path, encode(path)) ORDER BY path) AS paths"
)
WORST_FIRST = "FROM results ORDER BY flagged DESC, score DESC NULLS LAST, path"


def find_missing(db: Workspace, cache: PartCache) -> int:
    """Make the table `work`: the images of `files` that are not cached. Returns their number."""
    cache.load_catalogue(db)
    db.run(f"""
        CREATE TABLE work AS
        SELECT {WORK_COLUMNS} FROM files ANTI JOIN (FROM cached WHERE NOT passing) USING (image_id)
        WHERE status = 'ok' GROUP BY ALL
    """)
    db.run("DROP TABLE cached")
    return int(db.value("SELECT count(*) FROM work"))


def locate_images(db: Workspace, cache: PartCache, own_parts: str) -> None:
    """Make the table `images`: one place in the cache for each image of `files`.

    `own_parts` is what the names of this run's parts begin with.
    """
    cache.load_catalogue(db)
    db.run(
        """
        CREATE TABLE images AS
        FROM cached SEMI JOIN files USING (image_id)
        WHERE NOT passing OR starts_with(part, $own_parts)
        QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY error NULLS FIRST, part) = 1
        """,
        own_parts=own_parts,
    )
    lost = "SELECT count(*) FROM files ANTI JOIN images USING (image_id) WHERE status = 'ok'"
    if count := db.value(lost):
        raise Unavailable(
            f"{count:,} images left the cache during the run. The next run restores them."
        )


def count_results(db: Workspace) -> dict[str, Any]:
    (counts,) = db.rows("""
        SELECT count(*) FILTER (status = 'ok') AS images, count(*) FILTER (flagged) AS flagged,
               count(*) FILTER (status = 'unreadable') AS unreadable,
               count(*) FILTER (status = 'skipped') AS skipped
        FROM results
    """)
    return counts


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
