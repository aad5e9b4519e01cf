"""Images that are filed under the wrong class."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.methods.labels import LabelModel
from lvad_ops.progress import Progress
from lvad_ops.stages.outcomes import LinedUp
from lvad_ops.stages.pictures import Row
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.tables import Workspace

# The model is fitted on about this many images, shared equally between the classes.
SAMPLE = 40_000

_MARGINS = pa.schema({"position": "int64", "label_score": "float64", "suggested_label": "string"})


def find(db: Workspace, features: FeatureCache, classes: list[LinedUp]) -> Iterator[Row]:
    """Also makes the table `label_scores`."""
    judged = [c for c in classes if c.label is not None and c.distinct >= MIN_TO_JUDGE]
    db.load("margins", _MARGINS, _margins(db, features, judged) if len(judged) > 1 else [])
    db.run("""
        CREATE TABLE label_scores AS
        SELECT path, m.label_score, m.suggested_label
        FROM margins m JOIN lined_up l USING (position)
        JOIN scored s ON s.image_id = l.image_id AND s.label = l.label AND s.status = 'ok'
    """)
    return db.rows("""
        SELECT path, 'label' AS issue, label_score AS strength, suggested_label,
               format('Fits the class {} better than its own.', suggested_label) AS reason
        FROM label_scores WHERE suggested_label IS NOT NULL
    """)


def _margins(
    db: Workspace, features: FeatureCache, classes: list[LinedUp]
) -> Iterator[pa.RecordBatch]:
    progress = Progress("Checking labels", sum(group.count for group in classes))
    labels = np.array([group.label for group in classes], dtype=object)
    sample = [min(group.distinct, max(MIN_TO_JUDGE, SAMPLE // len(classes))) for group in classes]
    with features.gather(db, "lined_up") as vectors:
        model = LabelModel(
            vectors.read(group.start, size) for group, size in zip(classes, sample, strict=True)
        )
        for own, group in enumerate(classes):
            for start, batch in vectors.batches(group.start, group.count):
                verdicts = model.judge(batch, own, max(0, group.start + sample[own] - start))
                suggested = np.where(verdicts.wrong, labels[verdicts.other], np.array(None))
                scores = verdicts.margin.astype(np.float64).round(5)
                yield pa.record_batch([start + np.arange(len(batch)), scores, suggested], _MARGINS)
                progress.advance(len(batch))
