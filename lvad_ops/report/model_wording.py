"""Phrases about models and inspections, which the pages and the command line share."""

from __future__ import annotations

from lvad_ops.methods.calibration import Calibration, images_needed
from lvad_ops.report.wording import count
from lvad_ops.store.retrain import Evaluation, Metrics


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


def why_accepted(compared: Evaluation, tolerance: float) -> str:
    alarms = "it has not clearly more false alarms than it promises"
    if compared.live is None:
        return f"{compared.version} passed the gate: no model was live, and {alarms}."
    return (
        f"{compared.version} passed the gate. Its AUROC is {compared.candidate.ranking:.3f} "
        f"against {compared.live.ranking:.3f}, and may be lower by {tolerance:g}. Neither its "
        "false alarms nor its recall are clearly worse."
    )


def metrics(measured: Metrics) -> str:
    alarms = f"{measured.false_alarms} of {measured.good_images} good images flagged"
    if measured.recall is None:
        return f"AUROC {measured.ranking:.3f} on pseudo-defects, {alarms}"
    found = f"{measured.recall:.0%} of {measured.defects} defects found"
    return f"AUROC {measured.ranking:.3f}, {found}, {alarms}"
