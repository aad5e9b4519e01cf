"""The part of a scan that depends on the files' contents: bit depths, ids and decisions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lvad_ops.images.depth import main_depth
from lvad_ops.scans.bit_depth import IMAGE_ID, baseline_scan, choose_scan_depths
from lvad_ops.scans.cached import require_an_image
from lvad_ops.scans.inventory import INVENTORY
from lvad_ops.scans.records import ADDRESS, FILES, IDENTITIES, Scan
from lvad_ops.storage.folder import shown
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

_NO_DECISIONS = pa.schema(dict.fromkeys(["path", "removal", "new_label"], "string"))
_DERIVED = ("label", "removal", "depth_floor", "bit_depth", "image_id")
_AS_LISTED = pa.schema(field for field in FILES if field.name not in _DERIVED)


@dataclass(frozen=True)
class Review:
    """The decisions that reviewers have made about a data set, as far as a scan needs them."""

    count: int
    # Maps items with `path`, `content_id` and `source_label` to their `removal` and `new_label`.
    decisions: Callable[[Workspace, Relation], Relation]

    def apply(self, db: Workspace, items: Relation) -> Relation:
        """Add the columns `label` and `removal`."""
        return db.table(
            "SELECT items.*, label: coalesce(new_label, source_label), removal "
            "FROM items LEFT JOIN decided USING (path)",
            items=items,
            decided=self.decisions(db, items),
        )


NO_REVIEW = Review(0, lambda db, _: db.from_rows(_NO_DECISIONS, []))


def with_image_ids(
    db: Workspace, store: Store, run: Run, source: str, files: Relation, setting: int | None
) -> tuple[Relation, dict[str, Any]]:
    """Add `depth_floor`, `bit_depth` and `image_id`, and return the record's fields on depths."""
    baseline = baseline_scan(store, run, source)
    depths, shown_at = choose_scan_depths(db, store, files, baseline, setting)
    files = db.table(
        f"SELECT *, image_id: {IMAGE_ID} FROM files LEFT JOIN shown_at USING (content_id)",
        files=files,
        shown_at=shown_at,
    )
    return files, {"bit_depth": setting or main_depth(depths), "bit_depths": depths}


def latest_attempt(store: Store, scan: Scan) -> Scan:
    """Return the attempt that has completed `scan`, if it needed one and has one."""
    return (scan.unread and store.latest(scan.run_location, Scan)) or scan


def complete_scan(
    db: Workspace, store: Store, scan: Scan, identities: Relation, review: Review = NO_REVIEW
) -> Scan:
    """Commit a scan with no unread file, given the `IDENTITIES` of those that `scan` left."""
    listed = db.read(store.folder, scan.files, _AS_LISTED)
    files, depths = with_image_ids(
        db,
        store,
        store.run_of(scan),
        scan.given,
        review.apply(db, _identified(db, listed, identities)),
        scan.bit_depth if scan.bit_depth_given else None,
    )
    require_an_image(db, files, shown(scan.given), " ".join(scan.notes))
    location = store.new_step(scan.run_location, Scan)
    step = scan.model_copy(update={"location": location, "unread": 0, **depths})
    db.write(store.folder, step.files, FILES, files, "path")
    if store.folder.exists(scan.inventory):
        inventory = _identified(db, db.read(store.folder, scan.inventory, INVENTORY), identities)
        db.write(store.folder, step.inventory, INVENTORY, inventory, "path")
    if scan.has_extras:
        store.folder.copy(scan.extras, step.extras)
    return store.commit(step)


def _identified(db: Workspace, files: Relation, identities: Relation) -> Relation:
    columns = (
        f"if(address IS NULL, f.{name}, i.{name}) AS {name}" for name in IDENTITIES.names[1:]
    )
    return db.table(
        f"SELECT f.* REPLACE ({', '.join(columns)}) FROM files f "
        f"LEFT JOIN identities i ON address = {ADDRESS}",
        files=files,
        identities=identities,
    )
