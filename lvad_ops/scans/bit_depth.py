"""Applies the rules of `images.depth` to the files of a scan or an inspection."""

from __future__ import annotations

from contextlib import suppress

import pyarrow as pa

from lvad_ops.errors import Pruned
from lvad_ops.gates.records import Verdict
from lvad_ops.images.depth import Depths, Need, choose_depths, depths_meant_by, model_depths
from lvad_ops.scans.records import FILES, Scan
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

# The SQL expression for a row's `image_id`. An ordinary 8-bit image's id is its content id.
IMAGE_ID = (
    "if(status = 'ok' AND content_id IS NOT NULL, "
    "concat_ws('@', content_id, bit_depth, 'r' || revision), NULL)"
)

_FLOORS = pa.schema(map(FILES.field, ["content_id", "depth_floor"]))
_SHOWN = pa.schema(
    [
        *map(FILES.field, ["sample_type", "depth_needed", "depth_floor", "bit_depth"]),
        ("new_floor", pa.int8()),
    ]
)
_DEPTH_OF_TYPE = "if(sample_type = 'float', $floating, $integer)::TINYINT"


def image_id(content_id: str, bit_depth: int | None, revision: int | None) -> str:
    """Return for one readable image what `IMAGE_ID` gives in SQL."""
    parts = (content_id, bit_depth, None if revision is None else f"r{revision}")
    return "@".join(str(part) for part in parts if part is not None)


def baseline_scan(store: Store, run: Run, source: str) -> Scan | None:
    """Return the scan whose bit depths a new scan continues from, if there is one.

    That is the last complete scan whose gate did not fail, provided that it detected its depths
    from this same source.
    """
    for earlier in store.steps(run.name, run.pipeline, Scan, before=run):
        verdict = store.latest(earlier.run_location, Verdict)
        if not earlier.unread and (verdict is None or verdict.accepted):
            return earlier if earlier.given == source and not earlier.bit_depth_given else None
    return None


def expected_depths(store: Store, scan: Scan) -> Depths:
    """Return the depths that the unread files of `scan` are likely to be shown at."""
    if scan.bit_depth_given:
        return depths_meant_by(scan.bit_depth, {})
    baseline = baseline_scan(store, store.run_of(scan), scan.given)
    earlier = model_depths(baseline.bit_depths, baseline.bit_depth, {}) if baseline else {}
    return earlier | (scan.bit_depths or {})


def choose_scan_depths(
    db: Workspace, store: Store, files: Relation, baseline: Scan | None, setting: int | None
) -> tuple[Depths, Relation]:
    """Choose the bit depths of a scan's `files`, unless `setting` fixes them.

    Return the depth of each sample type, and a table with the `content_id`, `depth_floor` and
    `bit_depth` of each high-bit-depth image.
    """
    images = db.table(
        "SELECT DISTINCT content_id, sample_type, depth_needed, depth_floor: 0 "
        "FROM files WHERE sample_type IS NOT NULL",
        files=files,
    )
    if baseline and baseline.bit_depth:
        images = _with_floors(db, store, images, baseline)
    needs = _count_needs(db, images)
    chosen = choose_depths(needs, depths_meant_by(setting, needs))
    rows = (
        dict(zip(_SHOWN.names, (*need, depth, chosen.floors[need]), strict=True))
        for need, depth in chosen.shown.items()
    )
    return chosen.depths, db.table(
        "SELECT content_id, depth_floor: new_floor, bit_depth "
        "FROM images JOIN shown USING (sample_type, depth_needed, depth_floor)",
        images=images,
        shown=db.from_rows(_SHOWN, rows),
    )


def at_model_depth(
    db: Workspace, files: Relation, bit_depths: Depths | None, bit_depth: int | None
) -> Relation:
    """Return `files` with the bit depths that a model was trained at, in place of the scan's.

    A batch of dark frames would otherwise be given a lower depth, and look well lit.
    """
    depths = model_depths(bit_depths, bit_depth, _count_needs(db, files))
    return db.table(
        f"""
        SELECT * REPLACE ({IMAGE_ID} AS image_id) FROM (
            SELECT * REPLACE (
                if(depth_needed IS NULL, NULL, coalesce({_DEPTH_OF_TYPE}, bit_depth)) AS bit_depth
            )
            FROM files
        )
        """,
        files=files,
        floating=depths.get("float"),
        integer=depths.get("integer"),
    )


def _with_floors(db: Workspace, store: Store, images: Relation, baseline: Scan) -> Relation:
    """Give each image its `depth_floor` from `baseline`, or that scan's depth if it is new."""
    known = db.from_rows(_FLOORS, [])
    with suppress(Pruned):
        known = db.read(store.folder, baseline.files, _FLOORS)
    depths = model_depths(baseline.bit_depths, baseline.bit_depth, _count_needs(db, images))
    return db.table(
        f"""
        SELECT content_id, sample_type, depth_needed,
               depth_floor: coalesce(kept, {_DEPTH_OF_TYPE}, 0)
        FROM images LEFT JOIN (
            SELECT content_id, kept: coalesce(max(depth_floor), 0) FROM known GROUP BY content_id
        ) USING (content_id)
        """,
        images=images,
        known=known,
        floating=depths.get("float"),
        integer=depths.get("integer"),
    )


def _count_needs(db: Workspace, files: Relation) -> dict[Need, int]:
    rows = db.rows(
        "SELECT sample_type, depth_needed, depth_floor, images: count(DISTINCT content_id) "
        "FROM listed WHERE sample_type IS NOT NULL GROUP BY ALL",
        listed=files,
    )
    return {Need(r["sample_type"], r["depth_needed"], r["depth_floor"]): r["images"] for r in rows}
