"""Compares a candidate with the live model and the best earlier ones, on the same images."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lvad_ops.backbones.devices import computing_on
from lvad_ops.defects.detectors.detector import DefectDetector
from lvad_ops.defects.records import Evaluation, PseudoDefects, Selection, Training
from lvad_ops.defects.training import model_gate
from lvad_ops.defects.training.held_out import score_labelled, score_pseudo_defects
from lvad_ops.defects.training.model_gate import Trial
from lvad_ops.defects.training.selected import selected, trained_on
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import InputError, Pruned
from lvad_ops.methods.roc import LabelledScores
from lvad_ops.report.latest import publish_latest
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row


def evaluate(
    store: Store, training: Training, source: Folder, validation: Folder | None
) -> Evaluation:
    """Register a trained model as a version, and commit whether it may go live."""
    selection = store.step(training.selection, Selection)
    models = Models(store, store.run_of(training).name)
    change = models.live_change()
    references = model_gate.references(store, models, change) if change else []
    names = [change.version, *references] if change else []
    versions = [models.version(name) for name in names]
    seen = [trained_on(store, version) for version in versions]
    labelled, held_out = (
        _unseen(selected(store, selection, role), seen) for role in ("validation", "gate")
    )
    known = [
        row
        for row in selected(store, selection, "gate_defect")
        if not any(row["content_id"] in learnt for learnt in seen)
    ]
    floor = selection.settings.min_auroc
    with computing_on(selection.settings.device):
        detectors = [DefectDetector.from_bytes(store.read(training.model))]
        detectors += [_load(store, version, names[0], models.name) for version in versions]
        pseudo = partial(score_pseudo_defects, store, held_out, source)
        trials = _trials(detectors, labelled, validation, pseudo, floor)
        candidate, *others = map(
            _with_known, trials, score_labelled(known, store.folder, detectors)
        )
    earlier = dict(zip(names, others, strict=True))

    version = models.register(training, selection, candidate.metrics()).version
    step = Evaluation(
        location=store.new_step(training.run_location, Evaluation),
        version=version,
        digest=selection.digest,
        against_change=change.number if change else 0,
        live_version=change.version if change else None,
        candidate=candidate.metrics(),
        live=others[0].metrics() if others else None,
        breaches=model_gate.breaches(candidate, earlier, selection.settings, models.name),
        min_auroc=floor,
        references={name: earlier[name].metrics() for name in references},
        best=model_gate.best_versions(version, candidate, earlier),
        good_scores=candidate.real.good.tolist(),
        defect_scores=candidate.real.defects.tolist(),
    )
    store.commit(step)
    publish_latest(store, models.name, partial(_newest_files, store, models))
    return step


def _newest_files(store: Store, models: Models) -> dict[str, str]:
    run = next(store.steps(models.name, "retrain", Evaluation)).run_location
    samples = store.latest(run, PseudoDefects)
    return {"pseudo-defects.jpg": samples.contact_sheet} if samples else {}


def _load(store: Store, version: Version, live: str, name: str) -> DefectDetector:
    try:
        return DefectDetector.from_bytes(store.read(version.model))
    except Pruned:
        if version.version == live:
            raise
        raise InputError(
            f"The candidate cannot be compared with {version.version}, whose model "
            f"{store.folder.locate(version.model)} is missing. Restore it, or run "
            f"`lvad-ops rollback --to {live} --name {name}` to compare with the live model alone."
        ) from None


def _unseen(rows: list[Row], seen: list[set[str]]) -> list[Row]:
    """Drop the images that each model trained on, unless no good image would remain.

    A model's own training images would make it look better than it is.
    """
    for trained in seen:
        unseen = [row for row in rows if row["content_id"] not in trained]
        rows = unseen if any(not row["defective"] for row in unseen) else rows
    return rows


def _trials(
    detectors: list[DefectDetector],
    labelled: list[Row],
    validation: Folder | None,
    on_pseudo_defects: Callable[[list[DefectDetector]], list[LabelledScores]],
    floor: float,
) -> list[Trial]:
    """Return a trial for each detector, in order, on labelled defects or else pseudo-defects."""
    real = score_labelled(labelled, validation, detectors) if validation else []
    if not any(row["defective"] for row in labelled) or not real:
        pseudo = on_pseudo_defects(detectors)
        if real:
            pairs = zip(real, pseudo, strict=True)
            pseudo = [LabelledScores(np.concatenate([r.good, p.good]), p.defects) for r, p in pairs]
        return _as_trials(detectors, pseudo, labelled=False)

    for kind, scores in (("good", real[0].good), ("defective", real[0].defects)):
        if not len(scores):
            raise InputError(f"None of the {kind} validation images in {validation} can be read.")
    candidate, *others = _as_trials(detectors, real, labelled=True)
    if 0 < floor <= real[0].auroc and not real[0].beats_chance:
        (backup,) = on_pseudo_defects(detectors[:1])
        candidate = replace(candidate, backup=backup)
    return [candidate, *others]


def _with_known(trial: Trial, known: LabelledScores) -> Trial:
    """Add the held-out known defects to a trial's labelled defects, or else beside its others."""
    if not len(known.defects):
        return trial
    real = LabelledScores(trial.real.good, np.concatenate([trial.real.defects, known.defects]))
    return replace(trial, scores=real) if trial.labelled else replace(trial, known=real)


def _as_trials(
    detectors: list[DefectDetector], scores: list[LabelledScores], *, labelled: bool
) -> list[Trial]:
    pairs = zip(detectors, scores, strict=True)
    return [Trial(detector.calibration, own, labelled) for detector, own in pairs]
