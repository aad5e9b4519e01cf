"""Runs the steps of a training or an inspection one after the other, in this process."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from lvad_ops.audits.pipeline import run_audit
from lvad_ops.audits.result import AuditResult
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.inspection.gate import gate
from lvad_ops.defects.inspection.inspect import inspect
from lvad_ops.defects.inspection.report import report
from lvad_ops.defects.inspection.result import InspectionResult
from lvad_ops.defects.records import Evaluation, Selection, Training
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.result import TrainingResult
from lvad_ops.defects.training.select import select
from lvad_ops.errors import InputError, NothingToDo
from lvad_ops.methods.holdout import MIN_IMAGES
from lvad_ops.scans.scan import scan
from lvad_ops.storage.folder import Folder, Location
from lvad_ops.storage.scratch_folders import ScratchFolder
from lvad_ops.storage.stops import run_in_process
from lvad_ops.storage.store import Store


def run_training(
    store: Store,
    audit: AuditResult,
    validation: Location | None,
    settings: RetrainSettings,
    defects: Location | None = None,
) -> TrainingResult:
    """Train on an audit that has just ended, unless its gate failed."""
    if not audit.accepted:
        return TrainingResult(store, audit, None, trained=False)
    labelled = None if validation is None else Folder.at(validation)
    known = None if defects is None else Folder.at(defects)
    try:
        with run_in_process(store, audit.name, "retrain") as origin:
            selection = select(
                store, audit.name, origin, settings, labelled, verdict=audit.verdict, defects=known
            )
            evaluation = _train_and_evaluate(store, selection)
            if evaluation.accepted:
                promote(store, evaluation)
    except NothingToDo:
        last = next(store.steps(audit.name, "retrain", Evaluation))
        return TrainingResult(store, audit, last, trained=False)
    return TrainingResult(store, audit, evaluation, trained=True)


def run_inspection(
    store: Store, source: Location, name: str, settings: InspectSettings
) -> InspectionResult:
    with run_in_process(store, name, "inspect") as origin:
        scanned = scan(store, store.start_run(name, "inspect", origin), Folder.at(source), settings)
        inspection = inspect(store, scanned, Folder.at(scanned.source), settings.device)
        return InspectionResult(store, gate(store, report(store, inspection, settings), settings))


def audit_settings_for(settings: RetrainSettings) -> AuditSettings:
    """The settings of the audit before a training, where the user has given none."""
    # Whoever gives a weights file may have no network to fetch the audit's own backbone.
    if settings.weights:
        return AuditSettings(
            backbone=settings.backbone, weights=settings.weights, device=settings.device
        )
    return AuditSettings(device=settings.device)


def train_on_files(good: Iterable[Location], settings: RetrainSettings) -> bytes:
    """Audit these files and train on them, in a store that is then deleted. Returns the model."""
    if isinstance(good, str | Path):
        raise InputError("Give the files, such as Path(folder).glob('*.png'), and not one path.")
    paths, name = [Path(path).expanduser().resolve() for path in good], "detector"
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is not a file.")
    if len(paths) < MIN_IMAGES:
        raise InputError(f"Training needs {MIN_IMAGES} distinct images, not {len(paths)}.")
    with ScratchFolder() as scratch:
        store, folder = Store(Folder.at(Path(scratch, "store"))), Path(scratch, "the given files")
        folder.mkdir()
        # A file is decoded by its content. The suffix only makes the scan say why it cannot be.
        for number, path in enumerate(paths):
            (folder / f"{number}.png").symlink_to(path)
        audit = run_audit(store, folder, name, audit_settings_for(settings))
        for row in audit.to_pandas().query("status != 'ok'").itertuples():
            raise InputError(f"{paths[int(Path(str(row.path)).stem)]}: {row.reason}")
        with run_in_process(store, name, "retrain") as origin:
            # The files are all good, whatever label the settings name for a folder of classes.
            selection = select(
                store, name, origin, settings.model_copy(update={"label": None}), None
            )
            return store.read(_train(store, selection).model)


def _train(store: Store, selection: Selection) -> Training:
    # These import torch, which takes seconds that a run with nothing to train is spared.
    from lvad_ops.defects.training.cutpaste import cutpaste
    from lvad_ops.defects.training.train import train

    source = Folder.at(selection.source)
    return train(store, cutpaste(store, selection, source), source)


def _train_and_evaluate(store: Store, selection: Selection) -> Evaluation:
    from lvad_ops.defects.training.evaluate import evaluate

    validation = Folder.at(selection.validation) if selection.validation else None
    return evaluate(store, _train(store, selection), Folder.at(selection.source), validation)
