"""Images that are filed under the wrong class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pydantic import Field

from lvad_ops.audits.checks.base import Check, Finding
from lvad_ops.methods import defaults
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.progress import Progress

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView
    from lvad_ops.audits.class_index import ClassSpan

# The model is fitted on about this many images, shared equally between the classes.
SAMPLE = 40_000

_MARGINS = pa.schema({"position": "int64", "label_score": "float64", "suggested_label": "string"})


class LabelCheck(Check):
    """Flags the images that fit another class clearly better than their own."""

    issues = {"label": "Wrong labels"}
    needs_pixels = False
    is_relative = True
    judges_boxes = True

    min_crossing: float = Field(defaults.LABEL_CROSSING, ge=0)
    """How far past the midpoint an image must lie, where the other class's centre is at 1."""
    min_deviations: float = Field(defaults.LABEL_DEVIATIONS, ge=0)
    """How far its `label_score` must lie above its class's median, in robust deviations."""
    max_deviations_there: float = Field(defaults.LABEL_DEVIATIONS_THERE, gt=0)
    """An image that lies further out than this in the other class is an outlier in both."""

    def find(self, audit: AuditView) -> Iterator[Finding | pa.RecordBatch]:
        if self.unchecked(audit):
            return
        margins = pa.Table.from_batches(self._margins(audit, _large_classes(audit)), _MARGINS)
        scored = "FROM images JOIN margins USING (position)"
        yield from audit.batches(f"SELECT path, label_score {scored}", margins=margins)
        for image in audit.query(f"{scored} WHERE suggested_label IS NOT NULL", margins=margins):
            label = image["suggested_label"]
            reason = f"Fits the class {label} better than its own."
            yield Finding(image["path"], "label", reason, image["label_score"], label)

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        if len(_large_classes(audit)) > 1:
            return {}
        return {"label": f"no two classes have {MIN_TO_JUDGE} distinct images each"}

    def _margins(self, audit: AuditView, classes: list[ClassSpan]) -> Iterator[pa.RecordBatch]:
        from lvad_ops.methods.labels import LabelModel

        progress = Progress("Checking labels", sum(span.count for span in classes))
        labels = np.array([span.label for span in classes], dtype=object)
        sample = [min(span.distinct, max(MIN_TO_JUDGE, SAMPLE // len(classes))) for span in classes]
        with audit.vectors() as vectors:
            model = LabelModel(
                (vectors.read(span.start, n) for span, n in zip(classes, sample, strict=True)),
                **self.model_dump(),
            )
            for own, span in enumerate(classes):
                for start, batch in vectors.batches(span.start, span.count):
                    verdicts = model.judge(batch, own, max(0, span.start + sample[own] - start))
                    suggested = np.where(verdicts.wrong, labels[verdicts.other], np.array(None))
                    scores = verdicts.margin.astype(np.float64).round(5)
                    positions = start + np.arange(len(batch))
                    yield pa.record_batch([positions, scores, suggested], _MARGINS)
                    progress.advance(len(batch))


def _large_classes(audit: AuditView) -> list[ClassSpan]:
    return [c for c in audit.classes if c.label is not None and c.distinct >= MIN_TO_JUDGE]
