"""The depth that each high-bit-depth image is shown at."""

from __future__ import annotations

from collections import Counter

from lvad_ops.folder import Folder
from lvad_ops.store.audit import Verdict
from lvad_ops.store.models import Version
from lvad_ops.store.records import Run
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def settled_depth(store: Store, run: Run, source: Folder) -> int | None:
    """By the last scan of this source. One whose data a gate refused has no say."""
    for earlier in store.steps(run.name, run.pipeline, Scan):
        verdict = store.latest(earlier.run_location, Verdict)
        if verdict is None or verdict.accepted:
            inherits = earlier.given == source.url and not earlier.bit_depth_given
            return earlier.bit_depth if inherits else None
    return None


def depths_needed(db: Workspace) -> Counter[int]:
    rows = db.rows(
        "SELECT depth_needed, count(DISTINCT content_id) AS images FROM checked "
        "WHERE depth_needed IS NOT NULL GROUP BY ALL"
    )
    return Counter({row["depth_needed"]: row["images"] for row in rows})


def show_at_training_depth(db: Workspace, version: Version) -> None:
    """A batch of dark frames would settle on a lower depth, and so look well lit."""
    if version.bit_depth is not None:
        db.run(
            "UPDATE files SET bit_depth = $depth, image_id = concat_ws('@', content_id, $depth) "
            "WHERE status = 'ok' AND depth_needed IS NOT NULL",
            depth=version.bit_depth,
        )
