"""Warns when an inspection flags far more images than its model's false alarms explain."""

from __future__ import annotations

import io
import math

from PIL import Image

from lvad_ops.defects import wording
from lvad_ops.defects.inspection.records import ScoreCache
from lvad_ops.defects.records import Appearance, appearance_path
from lvad_ops.defects.versions import Version
from lvad_ops.methods import appearance
from lvad_ops.methods.calibration import Calibration
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace

# Flags are unexplained when the model's false-alarm rate makes them this unlikely.
UNLIKELY = 0.01
# Finding some defects is an inspection's job: this share of a batch, or else this many images.
USUAL_DEFECT_SHARE = 0.1
USUAL_DEFECTS = 3
# The most flagged images whose lighting and framing are compared with the training images'.
MOST_COMPARED = 48


def find_warnings(
    db: Workspace,
    results: Relation,
    new: Relation,
    store: Store,
    version: Version,
    cache: ScoreCache,
) -> list[str]:
    """Return a warning and its likely causes if too many images are flagged, or else nothing.

    `results` has the inspection's rows, with their places in `cache`. `new` has the ids of the
    images that this run scored. Those are also tested on their own, as a folder that keeps its
    earlier images would hide a change among them.
    """
    readable = """SELECT image_id, part, "row", flagged FROM results WHERE status = 'ok'"""
    everything = db.table(readable, results=results)
    only_new = db.table("FROM files SEMI JOIN work USING (image_id)", files=everything, work=new)
    for batch in (everything, only_new):
        images = db.value("SELECT count(*) FROM batch", batch=batch)
        flagged = db.value("SELECT count(*) FROM batch WHERE flagged", batch=batch)
        if not _is_unexplained(version.calibration, flagged, images, defects=0):
            continue
        sample = db.rows(
            "SELECT DISTINCT * FROM batch WHERE flagged ORDER BY image_id LIMIT $most",
            batch=batch,
            most=MOST_COMPARED,
        )
        hints = _hints(store, version, cache, list(sample))
        usual = max(USUAL_DEFECTS, math.ceil(USUAL_DEFECT_SHARE * images))
        if hints or _is_unexplained(version.calibration, flagged, images, usual):
            rate = version.calibration.promised_rate
            return [wording.many_flags(flagged, images, rate, batch is only_new), *hints]
    return []


def _is_unexplained(calibration: Calibration, flagged: int, images: int, defects: int) -> bool:
    """Return whether false alarms cannot explain the flags, even if `defects` of them are real."""
    if flagged <= defects:
        return False
    return calibration.chance_of(flagged - defects, images - defects) < UNLIKELY


def _hints(store: Store, version: Version, cache: ScoreCache, flagged: list[Row]) -> list[str]:
    """Describe how the flagged images' lighting or framing differs from the training images'."""
    try:
        known = store.read_record(appearance_path(version.model), Appearance).baseline
    except FileNotFoundError:
        # The model is from before training recorded how its images look.
        return []
    previews = (Image.open(io.BytesIO(jpeg)) for jpeg in cache.column("thumbnail", flagged))
    return wording.hints(appearance.compare(appearance.miniatures(previews), known))
