"""Compares a candidate with the live model, on the same held-out images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from lvad_ops.concurrency import batched
from lvad_ops.detectors.detector import DefectDetector
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.folder import Folder
from lvad_ops.images.frames import Pixels, to_frame
from lvad_ops.images.inference import enough_for_all_cores
from lvad_ops.methods import cutpaste
from lvad_ops.methods.calibration import Calibration
from lvad_ops.progress import Progress
from lvad_ops.stages.pictures import Row, decoded, load_frames
from lvad_ops.stages.select import selected, trained_on
from lvad_ops.store.models import Models
from lvad_ops.store.retrain import Evaluation, Metrics, Selection, Training
from lvad_ops.store.store import Store

# Fixed, so that no setting of a candidate's can make its own test easier.
PSEUDO_DEFECTS = 240
PSEUDO_DEFECT_SEED = 20_220_101
# False alarms count against a candidate when its promise makes them this unlikely.
IMPLAUSIBLE = 0.001
# Recall moves with a threshold that rests on a few images, so only a large fall counts.
RECALL_TOLERANCE = 0.25
LIKE_RATE = 0.75

# Each image as each detector sees it, and whether it is "good", a "defect" or "pseudo".
Case = tuple[str, list[Pixels]]


def evaluate(
    store: Store, training: Training, source: Folder, validation: Folder | None
) -> Evaluation:
    selection = store.step(training.selection, Selection)
    models = Models(store, store.run_of(training).name)
    change = models.live_change()
    incumbent = models.version(change.version) if change else None
    paths = [training.model] + ([incumbent.model] if incumbent else [])
    detectors = [DefectDetector.from_bytes(store.read(path)) for path in paths]

    seen = trained_on(store, incumbent)
    labelled = _unseen(selected(store, selection, "validation"), seen)
    kinds: list[str] = []
    scores: list[list[float]] = []
    if validation:
        kinds, scores = _score(
            _labelled_cases(labelled, validation, detectors), detectors, len(labelled)
        )
    if "defect" not in kinds:
        held_out = _unseen(selected(store, selection, "gate"), seen)
        cases = _pseudo_cases(held_out, source, detectors)
        more_kinds, more_scores = _score(cases, detectors, len(held_out) + PSEUDO_DEFECTS)
        kinds, scores = kinds + more_kinds, scores + more_scores
    if "good" not in kinds:
        raise InputError(f"None of the good validation images in {validation} can be read.")
    candidate, *others = (
        _metrics(np.array(kinds), column, detector.threshold)
        for column, detector in zip(np.array(scores).T, detectors, strict=True)
    )

    live = others[0] if others else None
    step = Evaluation(
        location=store.new_step(training.run_location, Evaluation),
        version=models.register(training, selection, candidate).version,
        digest=selection.digest,
        against_change=change.number if change else 0,
        live_version=change.version if change else None,
        candidate=candidate,
        live=live,
        breaches=_breaches(
            candidate, live, [d.calibration for d in detectors], selection.settings.tolerance
        ),
    )
    return store.commit(step)


def _breaches(
    candidate: Metrics, live: Metrics | None, calibrations: list[Calibration], tolerance: float
) -> list[str]:
    """A sentence for each way in which the candidate is worse. Its calibration comes first."""
    found, calibration = [], calibrations[0]
    defects = "labelled defects" if candidate.defects else "pseudo-defects"
    if live and candidate.ranking < live.ranking - tolerance:
        found.append(
            f"Its AUROC on {defects} is {candidate.ranking:.3f}, against the live model's "
            f"{live.ranking:.3f}: lower by more than the tolerance of {tolerance:g}."
        )
    alarms, good = candidate.false_alarms, candidate.good_images
    no_better = live is None or alarms > live.false_alarms
    if no_better and calibration.chance_of(alarms, good) < IMPLAUSIBLE:
        found.append(
            f"It flags {alarms} of {good} held-out good images ({alarms / good:.0%}), though it "
            f"promises {calibration.promised_rate:.1%}."
        )
    # Fewer false alarms, promised or measured, may fairly cost recall.
    as_many_alarms = (
        live
        and alarms >= live.false_alarms
        and calibration.promised_rate >= LIKE_RATE * calibrations[-1].promised_rate
    )
    if (
        live
        and as_many_alarms
        and candidate.caught < live.caught - max(RECALL_TOLERANCE, tolerance)
    ):
        found.append(
            f"It flags {candidate.caught:.0%} of the {defects}, against the live model's "
            f"{live.caught:.0%}, and has no fewer false alarms."
        )
    return found


def _unseen(rows: list[Row], seen: set[str]) -> list[Row]:
    """Less what the live model trained on, which would flatter it, if good images remain."""
    unseen = [row for row in rows if row["content_id"] not in seen]
    return unseen if any(not row["defective"] for row in unseen) else rows


def _at_depth_of(detector: DefectDetector, rows: list[Row]) -> list[Row]:
    """Each detector sees deep images as its inspections would."""
    return [{**r, "bit_depth": partial(detector.depth_for, otherwise=r["bit_depth"])} for r in rows]


def _labelled_cases(
    rows: list[Row], folder: Folder, detectors: list[DefectDetector]
) -> Iterator[Case]:
    streams = [
        decoded(_at_depth_of(d, rows), folder, max(d.frame), partial(to_frame, size=d.frame))
        for d in detectors
    ]
    for row, *views in zip(rows, *streams, strict=True):
        if all(pixels is not None for _, pixels in views):
            yield "defect" if row["defective"] else "good", [pixels for _, pixels in views]


def _pseudo_cases(
    rows: list[Row], source: Folder, detectors: list[DefectDetector]
) -> Iterator[Case]:
    # Pasted at the larger of the two frames: enlarging would blur what one detector sees.
    size = max((detector.frame for detector in detectors), key=lambda frame: frame[0] * frame[1])
    loaded = [load_frames(_at_depth_of(d, rows), source, size, "held-out") for d in detectors]
    if any(ids != loaded[0][0] for ids, _ in loaded):
        raise Unavailable(f"The held-out images in {source} changed while they were being read.")
    frames = loaded[0][1]
    try:
        made = cutpaste.conditional(frames, PSEUDO_DEFECTS, PSEUDO_DEFECT_SEED)
    except InputError:
        # A few held-out images may have no similar pair, although the training images do.
        made = cutpaste.plain(frames, PSEUDO_DEFECTS, PSEUDO_DEFECT_SEED)

    def views(picture: Callable[[Pixels], Pixels]) -> list[Pixels]:
        return [
            to_frame(Image.fromarray(picture(own_frames)), detector.frame)
            for detector, (_, own_frames) in zip(detectors, loaded, strict=True)
        ]

    yield from (("good", views(itemgetter(number))) for number in range(len(frames)))
    yield from (("pseudo", views(sample.render)) for sample in made.samples)


def _score(
    cases: Iterable[Case], detectors: list[DefectDetector], total: int
) -> tuple[list[str], list[list[float]]]:
    """Each case's kind, and its score by each detector."""
    progress = Progress("Evaluating", total)
    kinds, scores = [], []
    for batch in batched(cases, enough_for_all_cores()):
        kinds += [kind for kind, _ in batch]
        columns = [
            detector.score_frames(np.stack([views[n] for _, views in batch]))[0]
            for n, detector in enumerate(detectors)
        ]
        scores += np.array(columns).T.tolist()
        progress.advance(len(batch))
    return kinds, scores


def _metrics(kinds: np.ndarray, scores: np.ndarray, threshold: float) -> Metrics:
    good, defects = scores[kinds == "good"], scores[kinds == "defect"]
    auroc = float(roc_auc_score(kinds != "good", scores))
    recall = float((scores[kinds != "good"] > threshold).mean())
    return Metrics(
        good_images=len(good),
        false_alarms=int((good > threshold).sum()),
        defects=len(defects),
        auroc=auroc if len(defects) else None,
        recall=recall if len(defects) else None,
        pseudo_auroc=None if len(defects) else auroc,
        pseudo_recall=None if len(defects) else recall,
    )
