"""Scores every image with its class's model, and writes the results."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lvad_ops.audits.boxes.items import read_boxes_as_files
from lvad_ops.audits.calibration import calibration_of
from lvad_ops.audits.class_index import ClassIndex, class_index
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import AUDIT_INDEX, NEIGHBOURS, ClassModel, Fit, Scores
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.gates.limits import count_results
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.methods.lookalikes import Lookalikes, ShortKeys
from lvad_ops.methods.lvad import LVAD
from lvad_ops.progress import Progress
from lvad_ops.scans.cached import final_statuses
from lvad_ops.scans.records import FILES, RESULTS, WORST_FIRST, Scan
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

TOO_SMALL = f"too small to judge: its class has fewer than {MIN_TO_JUDGE} distinct images"

_SCORED = pa.schema(
    {
        "position": pa.int64(),
        "score": pa.float64(),
        "judged": pa.bool_(),
        "nearest": pa.list_(pa.int64()),
        "key": pa.binary(),
    }
)
# Neighbours are sought among this many images of a class. More are kept than a report shows,
# because other checks may flag some of them.
_NEIGHBOUR_SAMPLE, _NEIGHBOUR_COUNT = 1000, 6


def score(store: Store, fit: Fit, settings: AuditSettings) -> Scores:
    """Flag the images that score above the threshold, and find their nearest normal images."""
    scan = store.step(fit.scan, Scan)
    features, threshold = FeatureCache(store, fit.cache_key), settings.threshold
    if threshold is None:
        threshold = calibration_of(fit.backbone, fit.image_size).threshold
    with Workspace() as db:
        images = db.read(store.folder, fit.index, AUDIT_INDEX)
        files = db.read(store.folder, scan.files, FILES)
        results, scored = _score(db, store, features, fit.classes, files, images, threshold)
        step = Scores(
            location=store.new_step(fit.run_location, Scores),
            fit=fit.location,
            threshold=threshold,
            counts=count_results(db, results),
        )
        db.write(store.folder, step.results, RESULTS, results, WORST_FIRST)
        db.write(store.folder, step.neighbours, NEIGHBOURS, scored, "position")
        if scan.box_count is not None:
            boxes = read_boxes_as_files(db, store, scan)
            results, scored = _score(db, store, features, fit.box_classes, boxes, images, threshold)
            db.write(store.folder, step.box_results, RESULTS, results, WORST_FIRST)
            db.write(store.folder, step.box_neighbours, NEIGHBOURS, scored, "position")
    return store.commit(step)


def _score(
    db: Workspace,
    store: Store,
    features: FeatureCache,
    models: list[ClassModel],
    items: Relation,
    images: Relation,
    threshold: float,
) -> tuple[Relation, Relation]:
    """Return the results on files or on boxes, and their neighbours."""
    items = final_statuses(db, items, images)
    index = class_index(db, items, images)
    scored = db.table(
        "FROM numbered JOIN scores USING (position)",
        numbered=index.table,
        scores=_score_classes(db, store, features, models, index, threshold),
    )
    results = db.table(
        """
        SELECT f.* REPLACE (if(judged = false, $too_small, reason) AS reason), score,
               coalesce(judged AND score > $threshold, false) AS flagged,
               if(flagged, ['outlier'], []) AS issues,
               NULL::VARCHAR AS suggested_label, NULL::VARCHAR AS duplicate_group
        FROM items f
        LEFT JOIN scored s ON f.image_id = s.image_id AND f.label IS NOT DISTINCT FROM s.label
        """,
        items=items,
        scored=scored,
        too_small=TOO_SMALL,
        threshold=threshold,
    )
    return results, scored


def _score_classes(
    db: Workspace,
    store: Store,
    features: FeatureCache,
    models: list[ClassModel],
    index: ClassIndex,
    threshold: float,
) -> Relation:
    """Score by `position`, with one model and one batch of vectors in memory at a time."""
    classes = index.classes
    model_of = {fitted.label: fitted.model for fitted in models}
    progress = Progress("Scoring images", sum(group.count for group in classes))

    def scored() -> Iterator[pa.RecordBatch]:
        if not classes:
            return
        keys = ShortKeys(vectors[np.arange(0, len(vectors), 1 + len(vectors) // _NEIGHBOUR_SAMPLE)])
        for group in classes:
            model = LVAD.from_bytes(store.read(model_of[group.label]))
            sample = vectors.read(group.start, min(group.distinct, _NEIGHBOUR_SAMPLE))
            normal = np.flatnonzero(model.anomaly_score(sample) <= threshold)
            lookalikes = Lookalikes(sample[normal], group.start + normal)
            for start, batch in vectors.batches(group.start, group.count):
                # Rounded, as the last bits depend on an image's place in its batch.
                scores = model.anomaly_score(batch).round(6) + 0.0
                judged = np.full(len(batch), not model.too_small_)
                positions = start + np.arange(len(batch))
                nearest = lookalikes.nearest(batch, positions, _NEIGHBOUR_COUNT)
                yield pa.record_batch([positions, scores, judged, nearest, keys.of(batch)], _SCORED)
                progress.advance(len(batch))

    with features.gather(db, index.table) as vectors:
        return db.from_batches(_SCORED, scored())
