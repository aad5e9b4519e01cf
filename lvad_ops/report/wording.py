"""Phrases that the pages and the command line share."""

from __future__ import annotations

from lvad_ops.methods.calibration import Calibration, images_needed
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.store.audit import Summary
from lvad_ops.store.retrain import Metrics

_MOST_NAMED = 10


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def class_name(label: str | None) -> str:
    return "(no label)" if label is None else label


def layout(summary: Summary) -> str:
    classes = count(sum(c.label is not None for c in summary.classes), "class", "classes")
    return {
        "flat": "a flat folder, no labels",
        "classes": f"{classes}, from folder names",
        "splits": "splits from folder names, no labels",
        "splits and classes": f"splits and {classes}, from folder names",
    }[summary.layout]


def too_small(summary: Summary) -> str | None:
    """Says which classes were ranked but not judged."""
    small = [class_name(group.label) for group in summary.classes if group.too_small]
    if not small:
        return None
    named = ", ".join(small[:_MOST_NAMED])
    if len(small) > _MOST_NAMED:
        named += f" and {len(small) - _MOST_NAMED:,} more"
    if len(summary.classes) == 1:
        named = "the data set"
    return f"Too small to judge, with fewer than {MIN_TO_JUDGE} distinct images: {named}."


def promise(calibration: Calibration, asked: float) -> str:
    """What the threshold promises, and why if that is less than was asked."""
    text = f"{calibration.threshold:.3g}, for {calibration.promised_rate:.1%} false alarms"
    if calibration.images < images_needed(asked):
        text += (
            f". {calibration.images} held-out images can promise no fewer; "
            f"{100 * asked:g}% needs {images_needed(asked)}"
        )
    if calibration.set_aside:
        text += (
            f". Set aside as likely defective: {count(calibration.set_aside, 'held-out image')}; "
            f"if good after all, expect {calibration.worst_case_rate:.1%}"
        )
    return text


def metrics(measured: Metrics) -> str:
    alarms = f"{measured.false_alarms} of {measured.good_images} good images flagged"
    if measured.recall is None:
        return f"AUROC {measured.ranking:.3f} on pseudo-defects, {alarms}"
    found = f"{measured.recall:.0%} of {measured.defects} defects found"
    return f"AUROC {measured.ranking:.3f}, {found}, {alarms}"
