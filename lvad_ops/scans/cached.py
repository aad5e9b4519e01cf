"""Joins a scan's files with what a cache holds about their images."""

from __future__ import annotations

from datetime import datetime

from lvad_ops.errors import InputError, Unavailable
from lvad_ops.scans.records import Scan
from lvad_ops.storage.parts import PartCache
from lvad_ops.storage.records import Step
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

# The SQL columns that turn rows of FILES, grouped by image, into rows of WORK.
WORK_COLUMNS = """
    image_id, content_id, bit_depth, paths: list(coalesce(raw_path, encode(path)) ORDER BY path),
    size: max(size)
"""


def last_start(store: Store, scan: Scan, kind: type[Step]) -> datetime | None:
    """Return the start time of the last run before `scan`'s that committed a step of `kind`."""
    run = store.run_of(scan)
    step = next(store.steps(run.name, run.pipeline, kind, before=run), None)
    return store.run_of(step).started if step else None


def find_missing(
    db: Workspace, files: Relation, cache: PartCache, verified: datetime | None
) -> Relation:
    """Return the images of `files` that are not cached, with the schema WORK."""
    return as_work(db, files, find_uncached(db, files, cache, verified))


def as_work(db: Workspace, files: Relation, wanted: Relation) -> Relation:
    """Return the images of `files` whose `image_id` is in `wanted`, with the schema WORK."""
    return db.table(
        f"SELECT {WORK_COLUMNS} FROM files SEMI JOIN wanted USING (image_id) GROUP BY ALL",
        files=files,
        wanted=wanted,
    )


def find_uncached(
    db: Workspace, files: Relation, cache: PartCache, verified: datetime | None
) -> Relation:
    """Return each `image_id` of `files` that the cache lacks.

    Parts that were modified after `verified` are read whole, so that this run recomputes the images
    of a damaged one.
    """
    cached = cache.catalogue(db)
    needed = db.rows(
        "SELECT DISTINCT part FROM cached SEMI JOIN files USING (image_id)",
        cached=cached,
        files=files,
    )
    return db.table(
        """
        WITH usable AS (
            FROM cached WHERE NOT transient AND part NOT IN $damaged::VARCHAR[]
            -- The first release refused PNG files with much metadata, and cached Pillow's message.
            AND coalesce(error, '') NOT LIKE '%MAX_TEXT_CHUNK%'
        )
        SELECT DISTINCT image_id FROM files ANTI JOIN usable USING (image_id) WHERE status = 'ok'
        """,
        cached=cached,
        files=files,
        damaged=cache.verify({row["part"] for row in needed}, verified),
    )


def locate_images(db: Workspace, files: Relation, cache: PartCache, own_parts: str) -> Relation:
    """Return one row of the cache's catalogue for each image of `files`.

    `own_parts` is the prefix of the parts that this run wrote. Transient errors count only in
    those. Raise `Unavailable` if an image is no longer cached.
    """
    # A part may have been retired since the run was planned, with no copy made.
    for retired_too in (False, True):
        images = db.table(
            """
            FROM cached SEMI JOIN files USING (image_id)
            WHERE NOT transient OR starts_with(part, $own_parts)
            QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY error NULLS FIRST, part) = 1
            """,
            cached=cache.catalogue(db, retired_too),
            files=files,
            own_parts=own_parts,
        )
        lost = "SELECT count(*) FROM files ANTI JOIN images USING (image_id) WHERE status = 'ok'"
        if not (count := db.value(lost, files=files, images=images)):
            return images
    raise Unavailable(
        f"{count:,} images left the cache during the run. The next run restores them."
    )


def final_statuses(db: Workspace, files: Relation, images: Relation) -> Relation:
    """Return a row for each file, with its status and size as they are known after decoding."""
    return db.table(
        """
        SELECT path, content_id, label, split, image_id, part, "row", width, height,
               CASE WHEN removal IS NOT NULL THEN 'skipped'
                    WHEN error IS NOT NULL THEN 'unreadable' ELSE status END AS status,
               coalesce(removal, error, reason) AS reason
        FROM files LEFT JOIN images USING (image_id)
        """,
        files=files,
        images=images,
    )


def require_an_image(db: Workspace, files: Relation, source: str, advice: str = "") -> None:
    """Raise `InputError` with the commonest reasons if no row of `files` has the status "ok"."""
    if db.value("SELECT count(*) FROM files WHERE status = 'ok'", files=files):
        return
    causes = db.rows(
        "SELECT reason, count(*) AS files, min(path) AS example FROM listed "
        "GROUP BY reason ORDER BY files DESC, reason LIMIT 3",
        listed=files,
    )
    told = "; ".join(f"{c['reason']} ({c['files']:,}, such as {c['example']})" for c in causes)
    raise InputError(f"{source} has no readable image: {told or 'it is empty'}. {advice}".strip())
