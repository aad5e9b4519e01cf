"""Makes pseudo-defects from a selection's training images."""

from __future__ import annotations

from dataclasses import asdict

from lvad_ops.defects.drawing import contact_sheet
from lvad_ops.defects.records import SAMPLES, PseudoDefects, Selection
from lvad_ops.defects.training.selected import selected, selected_frames
from lvad_ops.methods.cutpaste import Sample, make_samples
from lvad_ops.progress import Progress
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import read_batches, to_batches, write_batches


def cutpaste(store: Store, selection: Selection, source: Folder) -> PseudoDefects:
    """Make the pseudo-defects, and commit their coordinates and a contact sheet."""
    settings = selection.settings
    ids, frames = selected_frames(
        store, selected(store, selection, "train"), source, selection.frame, "training"
    )
    Progress("Making pseudo-defects")
    made = make_samples(
        frames, settings.cutpaste, settings.samples, settings.seed, settings.t1, settings.t2
    )
    step = PseudoDefects(
        location=store.new_step(selection.run_location, PseudoDefects),
        selection=selection.location,
        frame=selection.frame,
        count=len(made.samples),
        t1=made.t1,
        t2=made.t2,
    )
    rows = ({**asdict(s), "target": ids[s.target], "donor": ids[s.donor]} for s in made.samples)
    write_batches(store.folder, step.samples, SAMPLES, to_batches(rows, SAMPLES))
    store.folder.write(step.contact_sheet, contact_sheet(frames, made.samples))
    return store.commit(step)


def stored_samples(store: Store, step: PseudoDefects, ids: list[str]) -> list[Sample]:
    """Read the pseudo-defects whose target and donor are in `ids`, as indices into that list."""
    position = {image_id: number for number, image_id in enumerate(ids)}
    return [
        Sample(**{**row, "target": position[row["target"]], "donor": position[row["donor"]]})
        for batch in read_batches(store.folder, step.samples)
        for row in batch.to_pylist()
        if row["target"] in position and row["donor"] in position
    ]
