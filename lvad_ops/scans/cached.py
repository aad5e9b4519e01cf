"""Joins a scan's files with what a cache holds about their images."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from lvad_ops.errors import InputError, Pruned, Unavailable
from lvad_ops.scans.records import ADDRESS, IS_UNREAD, Scan
from lvad_ops.storage.parts import PartCache
from lvad_ops.storage.records import Step
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace, read_batches

# The SQL columns that turn rows of FILES, grouped by image, into rows of WORK.
WORK_COLUMNS = f"""
    image_id, content_id, bit_depth, paths: list({ADDRESS} ORDER BY path), size: max(size)
"""
# Images that the last run did not have are sought in this many of the cache's other parts, and in
# some more for each part that they would fill. That costs far less than computing them again, and
# does not grow with the store.
LEAST_PARTS_SEARCHED, PARTS_SEARCHED_PER_PART = 64, 8

_LACKING = "FROM items ANTI JOIN cached USING (image_id) WHERE status = 'ok'"


@dataclass(frozen=True)
class Search:
    """What a search of the cache has found."""

    # The parts that were read, and the `image_id` of each image in them that can be used.
    parts: list[str]
    cached: Relation
    # Each `image_id` that was sought in vain.
    missing: Relation


def parts_behind(store: Store, step: Step, cache: PartCache) -> set[str]:
    """Return the parts of `cache` that now hold the images in the `index.parquet` of `step`."""
    named: set[str] = set()
    with suppress(Pruned):
        for batch in read_batches(store.folder, step.file("index.parquet"), ["part"]):
            named.update(batch["part"].unique().to_pylist())
    return cache.successors(named, store.run_of(step).started)


def search_cache(
    db: Workspace, store: Store, scan: Scan, items: Relation, cache: PartCache, kind: type[Step]
) -> Search:
    """Look for the images of `items`, first where the name's last step of `kind` found its own.

    Parts that were modified since then are read whole, so that this run recomputes the images of a
    damaged one.
    """
    run = store.run_of(scan)
    last = next(store.steps(run.name, run.pipeline, kind, before=run), None)
    parts = parts_behind(store, last, cache) if last else set()
    cached = cache.catalogue(db, parts)
    if unknown := db.value(f"SELECT count(*) {_LACKING}", items=items, cached=cached):
        others = {name: part for name, part in cache.in_use().items() if name not in parts}
        most = LEAST_PARTS_SEARCHED + PARTS_SEARCHED_PER_PART * math.ceil(
            unknown / cache.images_per_part
        )
        newest = sorted(others, key=lambda name: others[name].file.modified)[-most:]
        parts.update(newest)
        cached = db.table(
            "FROM own UNION ALL FROM others", own=cached, others=cache.catalogue(db, newest)
        )
    usable = _usable(db, cached, items, cache, store.run_of(last).started if last else None)
    missing = db.table(
        f"SELECT DISTINCT image_id {_LACKING} AND image_id IS NOT NULL", items=items, cached=usable
    )
    return Search(sorted(parts), usable, missing)


def as_work(db: Workspace, files: Relation, wanted: Relation) -> Relation:
    """Return the images of `files` whose `image_id` is in `wanted`, with the schema WORK."""
    return db.table(
        f"SELECT {WORK_COLUMNS} FROM files SEMI JOIN wanted USING (image_id) GROUP BY ALL",
        files=files,
        wanted=wanted,
    )


def with_unread(db: Workspace, work: Relation, files: Relation) -> Relation:
    """Add a row of WORK for each of `files` that its scan has left unread."""
    return db.table(
        "FROM work UNION ALL BY NAME "
        f"SELECT DISTINCT paths: [{ADDRESS}], size FROM files WHERE {IS_UNREAD}",
        work=work,
        files=files,
    )


def locate_images(
    db: Workspace,
    items: Relation,
    cache: PartCache,
    searched: Collection[str],
    own_parts: str,
    compute: Callable[[Relation], object],
) -> Relation:
    """Return one row of the cache's catalogue for each image of `items`.

    `searched` names the parts that a `Search` read, and `own_parts` is the prefix of those that
    this run wrote. Transient errors count only in the latter.

    `compute` is called with the `image_id` of any that the cache lacks, and caches those that it
    can in parts of this run. Mostly they are high-bit-depth images, which were cached at another
    depth than the complete scan gives them. Raise `Unavailable` if any is still missing.
    """

    def look_in(parts: Iterable[str]) -> tuple[Relation, Relation]:
        images = db.table(
            """
            FROM cached SEMI JOIN items USING (image_id)
            WHERE NOT transient OR starts_with(part, $own_parts)
            QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY error NULLS FIRST, part) = 1
            """,
            cached=cache.catalogue(db, parts),
            items=items,
            own_parts=own_parts,
        )
        return images, db.table(f"SELECT DISTINCT image_id {_LACKING}", items=items, cached=images)

    known = set(searched)
    images, lost = look_in(
        name for name in cache.in_use() if name in known or name.startswith(own_parts)
    )
    if db.count(lost):
        # Parts may have been merged since the search, or retired with no copy made.
        images, lost = look_in(cache.parts())
    if db.count(lost):
        compute(lost)
        images, lost = look_in(cache.parts())
    if count := db.count(lost):
        raise Unavailable(
            f"{count:,} images left the cache during the run. The next run restores them."
        )
    return images


def _usable(
    db: Workspace, cached: Relation, items: Relation, cache: PartCache, verified: datetime | None
) -> Relation:
    needed = db.rows(
        "SELECT DISTINCT part FROM cached SEMI JOIN items USING (image_id)",
        cached=cached,
        items=items,
    )
    return db.table(
        """
        SELECT image_id FROM cached WHERE NOT transient AND part NOT IN $damaged::VARCHAR[]
        -- The first release refused PNG files with much metadata, and cached Pillow's message.
        AND coalesce(error, '') NOT LIKE '%MAX_TEXT_CHUNK%'
        """,
        cached=cached,
        damaged=cache.verify({row["part"] for row in needed}, verified),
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
