"""Queries that several stages ask of a scan's files and their decoded images."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from lvad_ops.errors import InputError, Unavailable
from lvad_ops.settings import ISSUES
from lvad_ops.store.parts import PartCache
from lvad_ops.store.records import Step
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Relation, Workspace

# Makes rows of the schema WORK from rows of FILES, grouped by image.
WORK_COLUMNS = (
    "image_id, content_id, bit_depth, list(coalesce(raw_path, encode(path)) ORDER BY path) AS paths"
    ", max(size) AS size"
)
WORST_FIRST = "FROM results ORDER BY flagged DESC, score DESC NULLS LAST, path"


@dataclass(frozen=True)
class LinedUp:
    """A class's positions in the table `lined_up`. The first `distinct` are no copies."""

    label: str | None
    start: int
    count: int
    distinct: int


def last_start(store: Store, scan: Scan, kind: type[Step]) -> datetime | None:
    """When the last earlier run began that reached a step of this kind."""
    run = store.run_of(scan)
    step = next(store.steps(run.name, run.pipeline, kind, before=run), None)
    return store.run_of(step).started if step else None


def find_missing(db: Workspace, cache: PartCache, verified: datetime | None) -> int:
    """Make the table `work`: the images of `files` that are not cached. Returns their number.

    Parts that were written or touched after `verified` are read whole, so that the images of a
    damaged one are made again by this run.
    """
    cache.load_catalogue(db)
    needed = db.rows("SELECT DISTINCT part FROM cached SEMI JOIN files USING (image_id)")
    damaged = cache.verify({row["part"] for row in needed}, verified)
    db.run("DELETE FROM cached WHERE passing OR part IN $parts::VARCHAR[]", parts=damaged)
    # The first release refused PNG files with much metadata, and cached Pillow's message.
    db.run("DELETE FROM cached WHERE error LIKE '%MAX_TEXT_CHUNK%'")
    db.run(f"""
        CREATE TABLE work AS
        SELECT {WORK_COLUMNS} FROM files ANTI JOIN cached USING (image_id)
        WHERE status = 'ok' GROUP BY ALL
    """)
    db.run("DROP TABLE cached")
    return int(db.value("SELECT count(*) FROM work"))


def locate_images(db: Workspace, cache: PartCache, own_parts: str) -> None:
    """Make the table `images`: one place in the cache for each image of `files`.

    `own_parts` is what the names of this run's parts begin with.
    """
    # A part may have been retired since the run was planned, with no copy made.
    for retired_too in (False, True):
        cache.load_catalogue(db, retired_too)
        db.run(
            """
            CREATE OR REPLACE TABLE images AS
            FROM cached SEMI JOIN files USING (image_id)
            WHERE NOT passing OR starts_with(part, $own_parts)
            QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY error NULLS FIRST, part) = 1
            """,
            own_parts=own_parts,
        )
        db.run("DROP TABLE cached")
        lost = "SELECT count(*) FROM files ANTI JOIN images USING (image_id) WHERE status = 'ok'"
        if not (count := db.value(lost)):
            return
    raise Unavailable(
        f"{count:,} images left the cache during the run. The next run restores them."
    )


def count_results(db: Workspace, results: Relation | None = None) -> dict[str, Any]:
    results = db.named("results") if results is None else results
    (counts,) = db.rows(
        """
        SELECT count(*) FILTER (status = 'ok') AS images, count(*) FILTER (flagged) AS flagged,
               count(*) FILTER (status = 'unreadable') AS unreadable,
               count(*) FILTER (status = 'skipped') AS skipped
        FROM results
        """,
        results=results,
    )
    issues = db.rows(
        "SELECT issue, count(*) AS files FROM (SELECT unnest(issues) AS issue FROM results) "
        "GROUP BY issue ORDER BY list_position($order, issue)",
        results=results,
        order=list(ISSUES),
    )
    return {**counts, "issues": {row["issue"]: row["files"] for row in issues}}


def join_outcomes(db: Workspace) -> None:
    """Make the view `outcomes`: the table `files` with what `images` learnt by decoding them."""
    db.run("""
        CREATE VIEW outcomes AS
        SELECT path, content_id, label, split, image_id, part, "row", width, height,
               CASE WHEN removal IS NOT NULL THEN 'skipped'
                    WHEN error IS NOT NULL THEN 'unreadable' ELSE status END AS status,
               coalesce(removal, error, reason) AS reason
        FROM files LEFT JOIN images USING (image_id)
    """)


def line_up(db: Workspace, sample: int | None = None) -> list[LinedUp]:
    """Make the table `lined_up`: each class's images in hash order, with their copies last.

    With `sample`, only so many of each class, and no copies.
    """
    db.run(
        """
        CREATE TABLE lined_up AS
        WITH marked AS (
            SELECT label, image_id, part, "row", row_number() OVER (
                PARTITION BY label, copy_group ORDER BY image_id <> copy_group, image_id
            ) > 1 AS is_copy
            FROM (SELECT DISTINCT label, image_id FROM outcomes WHERE status = 'ok')
            JOIN images USING (image_id)
        )
        SELECT *, row_number() OVER (ORDER BY label, is_copy, image_id) - 1 AS position FROM (
            FROM marked WHERE $most IS NULL OR NOT is_copy
            QUALIFY $most IS NULL
                OR row_number() OVER (PARTITION BY label ORDER BY image_id) <= $most
        )
        """,
        most=sample,
    )
    classes = db.rows("""
        SELECT label, min(position) AS start, count(*) AS count,
               count(*) FILTER (NOT is_copy) AS "distinct"
        FROM lined_up GROUP BY label ORDER BY start
    """)
    return [LinedUp(**row) for row in classes]


def require_an_image(db: Workspace, table: str, source: str) -> None:
    """Raise an error that explains the rows of `table` if none of them is "ok"."""
    if db.value(f"SELECT count(*) FROM {table} WHERE status = 'ok'"):
        return
    causes = db.rows(
        f"SELECT reason, count(*) AS files, min(path) AS example FROM {table} "
        "GROUP BY reason ORDER BY files DESC, reason LIMIT 3"
    )
    told = "; ".join(f"{c['reason']} ({c['files']:,}, such as {c['example']})" for c in causes)
    raise InputError(f"{source} has no readable image: {told or 'it is empty'}.")
