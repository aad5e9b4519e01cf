"""Images that do not belong in their class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from lvad_ops.audits.checks.base import Check, Finding
from lvad_ops.methods.defaults import MIN_TO_JUDGE

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView


class OutlierCheck(Check):
    """Flags the images that LVAD scores above `AuditSettings.threshold`."""

    issues = {"outlier": "Outliers"}
    needs_pixels = False
    is_relative = True
    judges_boxes = True

    def find(self, audit: AuditView) -> Iterator[Finding]:
        for image in audit.query("SELECT path, label, score FROM images WHERE is_outlier"):
            where = "" if image["label"] is None else " of its class"
            reason = f"Lies {image['score']:.1f} deviations from a typical {audit.item}{where}."
            yield Finding(image["path"], "outlier", reason, image["score"])

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        if any(span.distinct >= MIN_TO_JUDGE for span in audit.classes):
            return {}
        return {"outlier": f"no class has {MIN_TO_JUDGE} distinct images"}
