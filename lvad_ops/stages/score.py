"""Scores every image with its class's model, and writes the results."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.methods.lookalikes import Lookalikes
from lvad_ops.methods.lvad import LVAD
from lvad_ops.progress import Progress
from lvad_ops.settings import ScoreSettings
from lvad_ops.stages.outcomes import WORST_FIRST, count_results, join_outcomes, line_up
from lvad_ops.store.audit import AUDIT_INDEX, NEIGHBOURS, RESULTS, Fit, Scores
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, write_batches

TOO_SMALL = f"too small to judge: its class has fewer than {MIN_TO_JUDGE} distinct images"

_SCORED = pa.schema(
    {
        "position": pa.int64(),
        "score": pa.float64(),
        "judged": pa.bool_(),
        "nearest": pa.list_(pa.int64()),
    }
)
# Neighbours are sought among this many of a class. Some are spare, as other checks may flag them.
_NEIGHBOUR_SAMPLE, _NEIGHBOUR_COUNT = 1000, 6


def score(store: Store, fit: Fit, settings: ScoreSettings) -> Scores:
    scan = store.step(fit.scan, Scan)
    with Workspace() as db:
        db.load_file("files", FILES, store.folder, scan.files)
        db.load_file("images", AUDIT_INDEX, store.folder, fit.index)
        join_outcomes(db)
        _score_classes(db, store, fit, settings.threshold)
        db.run(
            """
            CREATE TABLE results AS
            SELECT o.* REPLACE (if(judged = false, $too_small, reason) AS reason), score,
                   coalesce(judged AND score > $threshold, false) AS flagged,
                   if(flagged, ['outlier'], []) AS issues,
                   NULL::VARCHAR AS suggested_label, NULL::VARCHAR AS duplicate_group
            FROM outcomes o
            LEFT JOIN (FROM lined_up JOIN scored USING (position)) s
              ON o.image_id = s.image_id AND o.label IS NOT DISTINCT FROM s.label
            """,
            too_small=TOO_SMALL,
            threshold=settings.threshold,
        )
        step = Scores(
            location=store.new_step(fit.run_location, Scores),
            fit=fit.location,
            threshold=settings.threshold,
            counts=count_results(db),
        )
        write_batches(store.folder, step.results, RESULTS, db.batches(WORST_FIRST))
        neighbours = db.batches("FROM lined_up JOIN scored USING (position) ORDER BY position")
        write_batches(store.folder, step.neighbours, NEIGHBOURS, neighbours)
    return store.commit(step)


def _score_classes(db: Workspace, store: Store, fit: Fit, threshold: float) -> None:
    """Make the table `scored`, with one model and one batch of vectors in memory at a time."""
    classes = line_up(db)
    model_of = {fitted.label: fitted.model for fitted in fit.classes}
    progress = Progress("Scoring images", sum(group.count for group in classes))

    def scored() -> Iterator[pa.RecordBatch]:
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
                yield pa.record_batch([positions, scores, judged, nearest], _SCORED)
                progress.advance(len(batch))

    with FeatureCache(store, fit.cache_key).gather(db, "lined_up") as vectors:
        db.load("scored", _SCORED, scored())
