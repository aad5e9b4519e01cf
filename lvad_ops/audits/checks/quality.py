"""Blank, underexposed, overexposed and blurry images."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from lvad_ops.audits.checks.base import Check, Finding
from lvad_ops.methods.defaults import MEASURES, MIN_TO_JUDGE
from lvad_ops.methods.quality import FAULTS, Fault
from lvad_ops.settings import Share

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView

_SAMPLE = 2000
_REASONS = {
    "blank": "Blank: has far less contrast than the other images of {}.",
    "dark": "Underexposed: much darker than the other images of {}.",
    "bright": "Overexposed: much brighter than the other images of {}.",
    "blurry": "Blurry: much less sharp than the other images of {}.",
}

# For each issue, the limit on its measure and that measure's median.
Standards = dict[str, tuple[float, float]]


class QualityCheck(Check):
    """Flags the images whose contrast, exposure or sharpness is far below their class's.

    Each of the first four settings is the share of the class's median under which that issue is
    raised. By default it follows how much the class varies.
    """

    issues = {"blank": "Blank", "dark": "Too dark", "bright": "Too bright", "blurry": "Blurry"}
    is_relative = True

    blank: Share | None = None
    dark: Share | None = None
    bright: Share | None = None
    blurry: Share | None = None
    min_class_size: int = Field(20, ge=MIN_TO_JUDGE)
    """The images of a smaller class are compared with the whole data set."""

    def find(self, audit: AuditView) -> Iterator[Finding]:
        of_classes = self._standards(audit, "label", self.min_class_size)
        of_set = self._standards(audit, "NULL", MIN_TO_JUDGE).get(None, {})
        for image in audit.query(f"SELECT path, label, {', '.join(MEASURES)} FROM images"):
            label = image["label"]
            for issue, (limit, median) in of_classes.get(label, of_set).items():
                if (value := image[FAULTS[issue].measure]) < limit:
                    peers = "its class" if label and label in of_classes else "the data set"
                    reason = _REASONS[issue].format(peers)
                    yield Finding(image["path"], issue, reason, 1 - value / median)
                    # Only the first issue is raised, as a blank picture is also blurry.
                    break

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        if sum(span.distinct for span in audit.classes) >= MIN_TO_JUDGE:
            return {}
        return dict.fromkeys(self.issues, f"the data has fewer than {MIN_TO_JUDGE} distinct images")

    def _standards(
        self, audit: AuditView, grouping: str, least: int
    ) -> dict[str | None, Standards]:
        """The standards of each group that has at least so many distinct images."""
        groups = audit.query(
            f"""
            WITH sampled AS (
                SELECT {grouping} AS name, *
                FROM (SELECT DISTINCT ON (position) * FROM images WHERE NOT is_copy)
                QUALIFY row_number() OVER (PARTITION BY name ORDER BY image_id) <= {_SAMPLE}
            )
            SELECT name, {", ".join(f"{name}: list({name})" for name in MEASURES)} FROM sampled
            GROUP BY name HAVING count(*) >= $least
            """,
            least=least,
        )
        faults = {issue: self._fault(issue) for issue in self.issues}
        return {
            group["name"]: {
                issue: (fault.limit(values := np.array(group[fault.measure])), np.median(values))
                for issue, fault in faults.items()
            }
            for group in groups
        }

    def _fault(self, issue: str) -> Fault:
        share = getattr(self, issue)
        return FAULTS[issue] if share is None else Fault(FAULTS[issue].measure, share, share)
