"""Phrases about models and inspections, which the pages and the command line share."""

from __future__ import annotations

from lvad_ops.defects.records import Evaluation, Metrics
from lvad_ops.methods.appearance import MIN_SHIFT, MIN_ZOOM, Difference, Framing
from lvad_ops.methods.calibration import Calibration, images_needed
from lvad_ops.phrases import count

BADGES = {"good": "marked good", "defective": "marked defective", "clear": ""}


def promise(calibration: Calibration, asked: float | None) -> str:
    """Describe a threshold and its expected false-alarm rate, with any reason to expect more."""
    if not calibration.images:
        return f"{calibration.threshold:.3g}, with an unknown rate of false alarms"
    text = f"{calibration.threshold:.3g}, for {calibration.promised_rate:.1%} false alarms"
    if asked and calibration.images < images_needed(asked):
        text += (
            f". {calibration.images} good images are too few for a lower rate; "
            f"{100 * asked:g}% needs {images_needed(asked)}"
        )
    if calibration.set_aside:
        text += (
            f". The threshold ignores {count(calibration.set_aside, 'good image')} as likely "
            f"defective; if that is wrong, expect {calibration.worst_case_rate:.1%}"
        )
    return text


def why_accepted(compared: Evaluation, tolerance: float) -> str:
    """Explain why a candidate passed the gate, with the figures that were compared."""
    candidate = compared.candidate
    text = f"{compared.version} passed the gate. "
    if candidate.defects:
        text += (
            f"Its AUROC on {count(candidate.defects, 'real defect')} is {candidate.gate_auroc:.3f}"
        )
    else:
        text += (
            "Its accuracy on real defects is not measured, as it was given none. Its self-test on "
            "pseudo-defects, which shows only that training worked, gives "
            f"{candidate.gate_auroc:.3f}"
        )
    # Where there are both figures, the real defects may be too few to be held to the floor.
    has_floor = compared.min_auroc and not (candidate.defects and candidate.pseudo_auroc)
    text += f", and the minimum is {compared.min_auroc:g}." if has_floor else "."
    if compared.live is None:
        return f"{text} No model was live. Its false-alarm rate is within the target."
    others = {"the live model": compared.live, **compared.references}
    figures = " and ".join(f"{name} has {each.gate_auroc:.3f}" for name, each in others.items())
    return (
        f"{text} On the same images, {figures}. The tolerance is {tolerance:g}. Its false alarms "
        "and its recall are within their limits."
    )


def accuracy(measured: Metrics) -> str:
    """Summarise a model's figures on real images. Those on pseudo-defects are no accuracy."""
    if not measured.good_images and not measured.defects:
        return "not measured, for want of images that the model has not learnt from"
    figures = [] if measured.auroc is None else [f"AUROC {measured.auroc:.3f}"]
    if measured.recall is not None:
        figures.append(f"recall {measured.recall:.0%} of {count(measured.defects, 'defect')}")
    if measured.good_images:
        good = count(measured.good_images, "good image")
        figures.append(f"false alarms on {measured.false_alarms:,} of {good}")
    return ", ".join(figures if measured.defects else [*figures, "not tested on real defects"])


def many_flags(flagged: int, images: int, promised_rate: float, only_new: bool) -> str:
    """Return the warning that an inspection flagged far more images than expected."""
    return (
        f"{flagged:,} of {count(images, 'new image' if only_new else 'image')} "
        f"({flagged / images:.0%}) are flagged, far more than the model's false-alarm rate of "
        f"{promised_rate:.1%} explains. Either many parts are defective, or the images are unlike "
        "those that it was trained on."
    )


def hints(found: Difference) -> list[str]:
    """Return a sentence for each change of lighting or framing that the flagged images show."""
    told = []
    if found.gain is not None:
        told.append(
            f"The lighting seems to have changed: the flagged images have {found.gain:.0%} of the "
            "training images' brightness. Restore the light or the exposure, or retrain."
        )
    if found.framing is not None:
        told.append(
            f"The framing seems to have changed: the parts appear {_moves(found.framing)} than in "
            "the training images. Check the camera and the fixture, or retrain."
        )
    return told


def _moves(framing: Framing) -> str:
    shifts = ((framing.right, "width", "right", "left"), (framing.down, "height", "down", "up"))
    moves = [
        f"{abs(shift):.0%} of the {side} further {forward if shift > 0 else back}"
        for shift, side, forward, back in shifts
        if abs(shift) >= MIN_SHIFT
    ]
    if max(framing.zoom, 1 / framing.zoom) >= MIN_ZOOM:
        moves.append(f"{abs(framing.zoom - 1):.0%} {'larger' if framing.zoom > 1 else 'smaller'}")
    return " and ".join(moves)
