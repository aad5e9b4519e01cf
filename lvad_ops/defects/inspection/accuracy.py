"""Measures a model on an inspected folder whose labels say which images are good."""

from __future__ import annotations

from lvad_ops.defects.records import Metrics
from lvad_ops.defects.training.selected import trained_on
from lvad_ops.defects.training.training_set import GOOD
from lvad_ops.defects.versions import Version
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace


def measure_accuracy(
    db: Workspace, results: Relation, store: Store, version: Version
) -> Metrics | None:
    """Return the figures on the labelled images that the model did not learn from.

    As in a validation folder, any label but the good one is a defect. Without a good image, the
    labels may mean anything, such as the day or the camera, and nothing is measured.
    """
    labelled = db.table(
        """
        SELECT content_id, score, is_good: bool_and(lower(label) = $good OR label = $named)
        FROM results WHERE status = 'ok' AND label IS NOT NULL GROUP BY ALL
        """,
        results=results,
        good=GOOD,
        named=version.settings.label or GOOD,
    )
    if not db.value("SELECT count(*) FROM labelled WHERE is_good", labelled=labelled):
        return None
    (scores,) = db.rows(
        """
        SELECT good: list(score) FILTER (is_good), defects: list(score) FILTER (NOT is_good)
        FROM labelled WHERE content_id NOT IN (SELECT unnest($learnt))
        """,
        labelled=labelled,
        learnt=sorted(trained_on(store, version)),
    )
    return Metrics.of(scores["good"] or [], scores["defects"] or [], version.calibration.threshold)
