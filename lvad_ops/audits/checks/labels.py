"""Images that are filed under the wrong class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pydantic import Field

from lvad_ops.audits.checks.base import AlikeClasses, Check, Finding
from lvad_ops.methods import defaults
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.progress import Progress

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView
    from lvad_ops.audits.class_index import ClassSpan
    from lvad_ops.methods.labels import LabelModel
    from lvad_ops.storage.scratch import ScratchArray

# The model is fitted on about this many images, shared equally between the classes.
SAMPLE = 24_000
# Smaller classes can seem alike by chance. They spare each other's labels, but are not reported.
MIN_TO_CALL_ALIKE = 20

_VERDICTS = pa.schema(
    {
        "position": "int64",
        "label_score": "float64",
        "label_error_probability": "float64",
        "suggested_label": "string",
    }
)


class LabelCheck(Check):
    """Flags the images that are more likely of another class, given how often their label errs."""

    issues = {"label": "Wrong labels"}
    needs_pixels = False
    is_relative = True
    judges_boxes = True

    min_probability: float = Field(
        defaults.LABEL_PROBABILITY, ge=defaults.LEAST_LABEL_PROBABILITY, lt=1
    )
    """A label is flagged if it is more likely than this to be wrong."""
    max_deviations_there: float = Field(defaults.LABEL_DEVIATIONS_THERE, gt=0)
    """An image that lies further out than this in the other class is an outlier in both."""

    def find(self, audit: AuditView) -> Iterator[Finding | AlikeClasses | pa.RecordBatch]:
        if self.unchecked(audit):
            return
        from lvad_ops.methods.labels import LabelModel

        classes = _large_classes(audit)
        progress = Progress("Checking labels", sum(span.count for span in classes))
        most = max(MIN_TO_JUDGE, SAMPLE // len(classes))
        with audit.vectors() as vectors:
            samples = (vectors.read(span.start, min(span.distinct, most)) for span in classes)
            model = LabelModel(samples, self.max_deviations_there)
            batches = progress.counting(self._verdicts(model, vectors, classes), len)
            verdicts = pa.Table.from_batches(batches, _VERDICTS)
        yield from _alike_classes(classes, model.alike)
        # A turned or grey copy can look like anything, so it takes its original's verdict.
        judged = (
            "FROM (SELECT path, position: min(position) OVER (PARTITION BY label, copy_group) "
            "FROM images) JOIN verdicts USING (position)"
        )
        for column in ("label_score", "label_error_probability"):
            yield from audit.batches(f"SELECT path, {column} {judged}", verdicts=verdicts)
        for image in audit.query(f"{judged} WHERE suggested_label IS NOT NULL", verdicts=verdicts):
            label = image["suggested_label"]
            reason = f"Is more likely of the class {label} than of its own."
            yield Finding(image["path"], "label", reason, image["label_score"], label)

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        if len(_large_classes(audit)) > 1:
            return {}
        return {"label": f"no two classes have {MIN_TO_JUDGE} distinct images each"}

    def _verdicts(
        self, model: LabelModel, vectors: ScratchArray, classes: list[ClassSpan]
    ) -> Iterator[pa.RecordBatch]:
        labels = np.array([span.label for span in classes], dtype=object)
        for own, span in enumerate(classes):
            for start, batch in vectors.batches(span.start, span.count):
                found = model.judge(batch, own, start - span.start)
                is_wrong = found.probability > self.min_probability
                columns = [
                    start + np.arange(len(batch)),
                    found.margin.astype(np.float64).round(5),
                    found.probability.astype(np.float64).round(3),
                    np.where(is_wrong, labels[found.other], np.array(None)),
                ]
                yield pa.record_batch(columns, _VERDICTS)


def _alike_classes(classes: list[ClassSpan], alike: list[list[int]]) -> Iterator[AlikeClasses]:
    """Groups in which each class is like every other. No class is in two."""
    left = {own for own, span in enumerate(classes) if span.distinct >= MIN_TO_CALL_ALIKE}
    for own in sorted(left):
        group: list[int] = []
        for other in alike[own] if own in left else []:
            if other in left and set(group) <= set(alike[other]):
                group.append(other)
        if len(group) > 1:
            left -= set(group)
            yield AlikeClasses([str(classes[each].label) for each in group])


def _large_classes(audit: AuditView) -> list[ClassSpan]:
    return [c for c in audit.classes if c.label is not None and c.distinct >= MIN_TO_JUDGE]
