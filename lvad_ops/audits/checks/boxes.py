"""Boxes that are empty, outside their image, repeated or not understood."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import Field

from lvad_ops.audits.checks.base import Check, Finding
from lvad_ops.settings import Share

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView
    from lvad_ops.storage.tables import Row

# Rounding alone can put an edge this many pixels outside.
_ROUNDING = 2


class BoxCheck(Check):
    """Flags the boxes that training code would reject, or would learn something wrong from."""

    issues = {"bad_box": "Bad boxes"}

    max_overhang: Share = 0.01
    """How far a box may reach outside its image, as a share of the image's side."""
    min_repeat_iou: float = Field(0.95, gt=0, le=1)
    """A box repeats an earlier one of its image if their intersection over union is this high."""

    def find(self, audit: AuditView) -> Iterator[Finding]:
        if not audit.has_boxes:
            return
        yield from map(_misplaced, self._query_misplaced(audit))
        for box in self._query_repeats(audit):
            same = box["label"] == box["earlier_label"]
            other_class = "" if same else f", which has the class {box['earlier_label']}"
            yield Finding(box["path"], "bad_box", f"Repeats box {box['earlier']}{other_class}.", 1)

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        return {} if audit.has_boxes else {"bad_box": "the data set has no boxes"}

    def _query_misplaced(self, audit: AuditView) -> Iterator[Row]:
        return audit.query(
            f"""
            SELECT path, fault, width, height,
                   is_outside: x >= image_width OR y >= image_height OR x + width <= 0
                       OR y + height <= 0,
                   across: greatest(-x, x + width - image_width),
                   down: greatest(-y, y + height - image_height)
            FROM boxes
            WHERE fault IS NOT NULL OR width <= 0 OR height <= 0 OR is_outside
               OR across > greatest({_ROUNDING}, $overhang * image_width)
               OR down > greatest({_ROUNDING}, $overhang * image_height)
            """,
            overhang=self.max_overhang,
        )

    def _query_repeats(self, audit: AuditView) -> Iterator[Row]:
        return audit.query(
            """
            WITH sound AS (FROM boxes WHERE fault IS NULL AND width > 0 AND height > 0),
            pairs AS (
                SELECT b.path, b.label, earlier: a.number, earlier_label: a.label,
                       shared: (least(a.x + a.width, b.x + b.width) - greatest(a.x, b.x))
                           * (least(a.y + a.height, b.y + b.height) - greatest(a.y, b.y)),
                       areas: a.width * a.height + b.width * b.height
                FROM sound a JOIN sound b ON a.image_path = b.image_path AND a.number < b.number
                    AND a.x < b.x + b.width AND b.x < a.x + a.width
                    AND a.y < b.y + b.height AND b.y < a.y + a.height
            )
            SELECT path, label, earlier: min(earlier),
                   earlier_label: arg_min(earlier_label, earlier)
            FROM pairs WHERE shared >= ($iou - 1e-9) * (areas - shared) GROUP BY path, label
            """,
            iou=self.min_repeat_iou,
        )


def _misplaced(box: Row) -> Finding:
    if box["fault"]:
        reason, strength = box["fault"], 4
    elif box["width"] <= 0 or box["height"] <= 0:
        reason, strength = (
            f"Is empty: it measures {box['width']:.0f} x {box['height']:.0f} pixels.",
            3,
        )
    elif box["is_outside"]:
        reason, strength = "Lies wholly outside its image.", 3
    else:
        overhang = max(box["across"], box["down"])
        reason, strength = f"Reaches {overhang:,.0f} pixels outside its image.", 2
    return Finding(box["path"], "bad_box", reason, strength)
