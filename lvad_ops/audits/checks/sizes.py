"""Images that are far smaller, larger or narrower than the others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from lvad_ops.audits.checks.base import Check, Finding, too_few_to_compare
from lvad_ops.methods.defaults import MIN_TO_JUDGE

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView

# An image is compared with the nearer end of this range of quantiles, and not with the median. So
# the photos of a second camera are not odd once they are a tenth of all.
_USUAL = [0.1, 0.9]
_MEASURES = {
    "odd_size": "sqrt(width::DOUBLE * height)",
    "odd_aspect": "greatest(width, height) / least(width, height)",
}
# For a measure that is too low, and for one that is too high.
_WORDS = {"odd_size": ("smaller", "larger"), "odd_aspect": ("nearer to a square", "more elongated")}


class SizeCheck(Check):
    """Flags the images whose size or shape is far outside the usual range of their class."""

    issues = {"odd_size": "Odd sizes", "odd_aspect": "Odd aspect ratios"}
    is_relative = True

    max_size_ratio: float = Field(6, gt=1)
    """How many times as small or as large an image's mean side may be."""
    max_aspect_ratio: float = Field(3, gt=1)
    """The same for the ratio of its long side to its short one."""
    min_class_size: int = Field(20, ge=MIN_TO_JUDGE)
    """The images of a smaller class are compared with the whole data set."""

    def find(self, audit: AuditView) -> Iterator[Finding]:
        if self.unchecked(audit):
            return
        limits = {"odd_size": self.max_size_ratio, "odd_aspect": self.max_aspect_ratio}
        for issue, measure in _MEASURES.items():
            odd = audit.query(
                f"""
                WITH measured AS (SELECT path, label, width, height, value: {measure} FROM images),
                classes AS (
                    SELECT label, own: quantile_disc(value, $usual) FROM measured
                    GROUP BY label HAVING count(*) >= $least
                ),
                whole AS (SELECT overall: quantile_disc(value, $usual) FROM measured)
                SELECT path, width, height, in_class: own IS NOT NULL,
                       usual: coalesce(own, overall), is_high: value > usual[2],
                       ratio: greatest(usual[1] / value, value / usual[2])
                FROM measured LEFT JOIN classes USING (label), whole WHERE ratio > $limit
                """,
                usual=_USUAL,
                least=self.min_class_size,
                limit=limits[issue],
            )
            for image in odd:
                reason = (
                    f"At {image['width']} x {image['height']} pixels, it is far "
                    f"{_WORDS[issue][image['is_high']]} than the other images of "
                    f"{'its class' if image['in_class'] else 'the data set'}."
                )
                yield Finding(image["path"], issue, reason, image["ratio"])

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        return too_few_to_compare(audit, self.issues)
