"""Trains a detector on pseudo-defects, and sets its threshold on images that it has not seen."""

from __future__ import annotations

import hashlib

from PIL import Image

from lvad_ops.backbones.hardware import computing_on
from lvad_ops.defects.detectors.detector import DefectDetector
from lvad_ops.defects.records import Appearance, PseudoDefects, Selection, Training, appearance_path
from lvad_ops.defects.training.cutpaste import stored_samples
from lvad_ops.defects.training.select import selected
from lvad_ops.methods import appearance
from lvad_ops.scans.pictures import load_frames
from lvad_ops.storage.checkpoints import StoredCheckpoints
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store


def train(store: Store, pseudo_defects: PseudoDefects, source: Folder) -> Training:
    """Train and calibrate a detector, and commit it with a record of its images' appearance.

    A later attempt with the same images, samples and settings resumes from the last checkpoint.
    """
    selection = store.step(pseudo_defects.selection, Selection)
    ids, frames = load_frames(
        selected(store, selection, "train"), source, selection.frame, "training"
    )
    _, held_out = load_frames(
        selected(store, selection, "calibration"), source, selection.frame, "calibration"
    )
    samples = stored_samples(store, pseudo_defects, ids)
    key = hashlib.sha256(repr([selection.digest, ids, samples]).encode()).hexdigest()
    checkpoints = StoredCheckpoints(store, key)

    with computing_on(selection.settings.device):
        detector, losses = DefectDetector.from_samples(
            frames,
            samples,
            held_out,
            selection.settings,
            checkpoints,
            selection.bit_depth,
            selection.bit_depths,
        )
        model = detector.to_bytes()
    step = Training(
        location=store.new_step(selection.run_location, Training),
        selection=selection.location,
        samples=pseudo_defects.location,
        model_digest=hashlib.sha256(model).hexdigest(),
        calibration=detector.calibration,
        losses=losses,
    )
    store.folder.write(step.model, model)
    baseline = appearance.baseline(appearance.miniatures(map(Image.fromarray, frames)))
    store.folder.write(appearance_path(step.model), Appearance(baseline=baseline).to_bytes())
    store.commit(step)
    checkpoints.clear()
    return step
