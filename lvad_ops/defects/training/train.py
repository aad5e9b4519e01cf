"""Trains a detector on pseudo-defects, and sets its threshold on images that it has not seen."""

from __future__ import annotations

import hashlib

from PIL import Image

from lvad_ops.backbones.devices import computing_on
from lvad_ops.defects.detectors.detector import train_detector
from lvad_ops.defects.detectors.scorer import TrainingImages
from lvad_ops.defects.records import Appearance, PseudoDefects, Selection, Training, appearance_path
from lvad_ops.defects.training.cutpaste import stored_samples
from lvad_ops.defects.training.selected import selected, selected_frames
from lvad_ops.images.frames import Pixels
from lvad_ops.methods import appearance
from lvad_ops.storage.checkpoints import StoredCheckpoints
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row


def train(store: Store, pseudo_defects: PseudoDefects, source: Folder) -> Training:
    """Train and calibrate a detector, and commit it with a record of its images' appearance.

    A later attempt with the same images, samples and settings resumes from the last checkpoint.
    """
    selection = store.step(pseudo_defects.selection, Selection)
    settings, rows = selection.settings, selected(store, selection, "train")

    def frames_of(rows: list[Row], purpose: str) -> tuple[list[str], Pixels]:
        return selected_frames(store, rows, source, selection.frame, purpose)

    ids, frames = frames_of(rows, "training")
    marked = {row["image_id"] for row in rows if row["kept_from"] is not None}
    images = TrainingImages(
        good=frames,
        samples=stored_samples(store, pseudo_defects, ids),
        calibration=frames_of(selected(store, selection, "calibration"), "calibration")[1],
        marked=[number for number, image_id in enumerate(ids) if image_id in marked],
        known_defects=frames_of(selected(store, selection, "known_defect"), "defective")[1],
    )
    key = hashlib.sha256(repr([selection.digest, ids, images.samples]).encode()).hexdigest()
    checkpoints = StoredCheckpoints(store, key)

    with computing_on(settings.device):
        model, calibration, trained = train_detector(
            images, settings, checkpoints, selection.bit_depth, selection.bit_depths
        )
    step = Training(
        location=store.new_step(selection.run_location, Training),
        selection=selection.location,
        samples=pseudo_defects.location,
        model_digest=hashlib.sha256(model).hexdigest(),
        calibration=calibration,
        losses=trained.losses,
        good_scores=trained.scores.tolist(),
    )
    store.folder.write(step.model, model)
    baseline = appearance.baseline(appearance.miniatures(map(Image.fromarray, frames)))
    store.folder.write(appearance_path(step.model), Appearance(baseline=baseline).to_bytes())
    store.commit(step)
    checkpoints.clear()
    return step
