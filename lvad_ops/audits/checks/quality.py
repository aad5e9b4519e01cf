"""Blank, underexposed, overexposed and blurry images."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from more_itertools import chunked
from pydantic import Field

from lvad_ops.audits.checks.base import Check, Finding, too_few_to_compare
from lvad_ops.methods.defaults import MEASURES, MIN_TO_JUDGE
from lvad_ops.methods.quality import FAULTS, Fault, subject_exposure
from lvad_ops.settings import Share

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView
    from lvad_ops.storage.tables import Row

_SAMPLE, _SUBJECT_SAMPLE = 2000, 50
_THUMBNAILS_AT_ONCE = 4096
# A plain backdrop sways these, so the subject alone must have them too.
_EXPOSURE_ISSUES = {"dark", "bright"}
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
        images = audit.query(f'SELECT path, label, part, "row", {", ".join(MEASURES)} FROM images')
        suspects = (
            (image, faults)
            for image in images
            if (faults := _faults(image, of_classes.get(image["label"], of_set)))
        )
        peers = cache(partial(_sample_of_each_class, audit))
        subjects = cache(lambda label: self._standards_of_subjects(audit, peers()[label]))
        for batch in chunked(suspects, _THUMBNAILS_AT_ONCE):
            exposed = [
                (image, faults) for image, faults in batch if faults.keys() & _EXPOSURE_ISSUES
            ]
            thumbnails = audit.thumbnails([image for image, _ in exposed])
            for (image, faults), thumbnail in zip(exposed, thumbnails, strict=True):
                exposure, has_backdrop = subject_exposure(thumbnail)
                if has_backdrop:
                    standards = subjects(image["label"] if image["label"] in of_classes else None)
                    for issue in _EXPOSURE_ISSUES - _faults(exposure, standards).keys():
                        faults.pop(issue, None)
            for image, faults in batch:
                in_class = image["label"] and image["label"] in of_classes
                # Only the first issue is raised, as a blank picture is also blurry.
                for issue, strength in islice(faults.items(), 1):
                    reason = _REASONS[issue].format("its class" if in_class else "the data set")
                    yield Finding(image["path"], issue, reason, strength)

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        return too_few_to_compare(audit, self.issues)

    def _standards_of_subjects(self, audit: AuditView, peers: list[Row]) -> Standards:
        """The standards of exposure once backdrops are left out."""
        found = [subject_exposure(thumbnail)[0] for thumbnail in audit.thumbnails(peers)]
        measures = {name: [each[name] for each in found] for name in found[0]}
        return {issue: self._standard(issue, measures) for issue in _EXPOSURE_ISSUES}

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
        return {
            group["name"]: {issue: self._standard(issue, group) for issue in self.issues}
            for group in groups
        }

    def _standard(self, issue: str, measures: Mapping[str, list[float]]) -> tuple[float, float]:
        share = getattr(self, issue)
        fault = FAULTS[issue] if share is None else Fault(FAULTS[issue].measure, share, share)
        values = np.array(measures[fault.measure])
        return fault.limit(values), float(np.median(values))


def _sample_of_each_class(audit: AuditView) -> dict[str | None, list[Row]]:
    """Places in the cache, by label. Under None are those of a sample of the whole data set."""
    groups = audit.query(
        f"""
        SELECT label, places: min_by({{part: part, "row": "row"}}, image_id, {_SUBJECT_SAMPLE})
        FROM images WHERE NOT is_copy GROUP BY ROLLUP (label)
        HAVING label IS NOT NULL OR grouping(label) = 1
        """
    )
    return {group["label"]: group["places"] for group in groups}


def _faults(measures: Mapping[str, float], standards: Standards) -> dict[str, float]:
    """The issues whose measures are under their limits, each with its strength."""
    return {
        issue: 1 - value / median
        for issue, (limit, median) in standards.items()
        if (value := measures[FAULTS[issue].measure]) < limit
    }
