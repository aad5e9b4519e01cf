"""Gives the live model another threshold, from scores that are already stored."""

from __future__ import annotations

import hashlib
import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from lvad_ops.defects.detectors import model_file
from lvad_ops.defects.marks import Marks
from lvad_ops.defects.records import (
    SELECTED,
    Evaluation,
    Metrics,
    Rethresholding,
    Selection,
    Training,
    appearance_path,
)
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import InputError
from lvad_ops.methods.calibration import Calibration, calibrate, calibration_at, images_needed
from lvad_ops.storage.records import run_location_of
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import read_table


@dataclass(frozen=True)
class _Scores:
    """What one set of weights has scored, on images that it did not learn from."""

    # These set a threshold's false-alarm rate.
    calibration: list[float]
    marked_good: list[float]
    # These judge it.
    held_out: list[float]
    defects: list[float]


def preview_threshold(
    store: Store,
    models: Models,
    version: Version,
    *,
    false_alarm_rate: float | None = None,
    recall: float | None = None,
    value: float | None = None,
) -> tuple[Calibration, Metrics]:
    """The threshold that one of these targets gives a version, and how that does on its images."""
    if [false_alarm_rate, recall, value].count(None) != 2:
        raise InputError("Give exactly one of a false-alarm rate, a recall and a value.")
    scores = _stored_scores(store, models, version)
    if false_alarm_rate is not None:
        calibration = _for_rate(scores, false_alarm_rate, version)
    else:
        value = _for_recall(scores, recall, version) if recall is not None else value
        if value is None or not math.isfinite(value):
            raise InputError(f"The threshold must be a finite number, not {value}.")
        calibration = calibration_at(np.array(scores.calibration), value, scores.marked_good)
    good = scores.held_out + scores.marked_good
    return calibration, Metrics.of(good, scores.defects, calibration.threshold)


def set_threshold(
    store: Store, models: Models, by: str, *, after: int | None = None, **target: float | None
) -> Version:
    """Make a version live that is the live one with another threshold, and return it.

    `target` is as for `preview_threshold`. `after` is the change of the live model that it saw.
    """
    change = models.live_change()
    if change is None:
        raise InputError(f"{models.name} has no live model.")
    if after not in (None, change.number):
        raise InputError("The live model has changed since this threshold was previewed.")
    live = models.version(change.version)
    calibration, metrics = preview_threshold(store, models, live, **target)
    if calibration == live.calibration:
        return live

    step = Rethresholding(location=store.new_step(run_location_of(live.model), Rethresholding))
    header, tensors = model_file.read(store.read(live.model))
    model = model_file.write(header.model_copy(update={"calibration": calibration}), tensors)
    store.folder.write(step.model, model)
    with suppress(FileNotFoundError):
        store.folder.write(
            appearance_path(step.model), store.folder.read(appearance_path(live.model))
        )
    store.commit(step)
    changed = {
        "created": datetime.now(UTC),
        "model": step.model,
        "model_digest": hashlib.sha256(model).hexdigest(),
        "calibration": calibration,
        "metrics": metrics,
        "weights_of": live.weights_of or live.version,
        "weights_digest": live.weights,
    }
    version = models.add(live.model_copy(update=changed))
    models.make_live(version.version, after=change.number, reason="threshold", by=by)
    return version


def _stored_scores(store: Store, models: Models, version: Version) -> _Scores:
    trained = models.version(version.weights_of or version.version)
    training = store.step(trained.model.rpartition("/")[0], Training)
    evaluation = store.latest(training.run_location, Evaluation)
    evaluation = evaluation if evaluation and evaluation.version == trained.version else None
    # The images of its own training were learnt from, or have their scores here already.
    images = read_table(store.folder, store.step(trained.selection, Selection).images, SELECTED)
    used = set(images["content_id"].to_pylist())
    marked: dict[str, list[float]] = {"good": [], "defective": []}
    for content, (mark, image) in Marks(store, models.name).standing().items():
        if mark.weights == version.weights and content not in used:
            marked[mark.kind].append(image.score)
    return _Scores(
        calibration=training.good_scores,
        marked_good=marked["good"],
        held_out=evaluation.good_scores if evaluation else [],
        defects=(evaluation.defect_scores if evaluation else []) + marked["defective"],
    )


def _for_rate(scores: _Scores, rate: float, live: Version) -> Calibration:
    if not 0 < rate < 0.5:
        raise InputError(
            f"A false-alarm rate is a share between 0 and 0.5, such as 0.01, and not {rate:g}."
        )
    if (count := len(scores.calibration + scores.marked_good)) < images_needed(rate):
        raise InputError(
            f"A false-alarm rate of {100 * rate:g}% needs the scores of {images_needed(rate):,} "
            f"good images, and {live.version} has {count:,}. Train on more good "
            "images, mark inspected ones as good, or give a value."
        )
    return calibrate(np.array(scores.calibration), rate, scores.marked_good)


def _for_recall(scores: _Scores, recall: float, live: Version) -> float:
    if not 0 < recall <= 1:
        raise InputError(
            f"A recall is a share above 0 and up to 1, such as 0.95, and not {recall:g}."
        )
    if not scores.defects:
        raise InputError(
            f"{live.version} has scored no real defect that it did not learn from. Inspect some, "
            "and mark them with `lvad-ops mark defective`."
        )
    # The pages import this module, and the import below takes a second.
    from lvad_ops.methods.roc import threshold_for_recall

    good = np.array(scores.calibration + scores.marked_good)
    return threshold_for_recall(good, np.array(scores.defects), recall)
