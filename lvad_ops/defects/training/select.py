"""Chooses a retraining's images from the last accepted audit, and gives each its role."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from lvad_ops.audits.history.earlier_audits import last_accepted
from lvad_ops.audits.review.apply_decisions import decided_now
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.backbones.identity import file_digest
from lvad_ops.defects.records import SELECTED, Evaluation, Promotion, Selection
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.training.training_set import find_good_images, validation_images
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import InputError, NothingToDo
from lvad_ops.gates.records import Verdict
from lvad_ops.images.decode import THUMBNAIL_SIDE
from lvad_ops.images.frames import frame_size
from lvad_ops.methods import holdout
from lvad_ops.methods.calibration import images_needed
from lvad_ops.scans.pictures import decoded
from lvad_ops.scans.records import FILES, INDEX
from lvad_ops.scans.scan import scan
from lvad_ops.settings import ScanSettings
from lvad_ops.sources.reading import SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, Workspace, read_batches, to_batches, write_batches

MOST_HELD_OUT = {"calibration": 400, "gate": 200}


def select(
    store: Store,
    name: str,
    origin: Origin,
    settings: RetrainSettings,
    validation: Folder | None,
    needs_approval: bool = False,
    verdict: Verdict | None = None,
) -> Selection:
    """Start a retraining, and commit its training, calibration, gate and validation images.

    The images come from the last accepted audit in the store, whichever event triggered the run.
    Raise `NothingToDo` if the images and settings are those of the last candidate.
    """
    verdict = verdict or last_accepted(store, name)
    if verdict is None:
        raise InputError(
            f"No audit of {name} has passed its gate, so there is nothing to train on."
        )
    audit = StoredAudit.judged_by(store, verdict)
    if not audit.scan.has_pixels:
        raise InputError(f"The last accepted audit of {name} is of embeddings, and not of images.")
    run, models, scanned = store.start_run(name, "retrain", origin), Models(store, name), audit.scan

    with Workspace() as db:
        validation_files = db.from_rows(FILES, [])
        labelled: list[Row] = []
        if validation is not None:
            found = scan(store, run, validation, ScanSettings(bit_depth=scanned.bit_depth))
            validation_files = db.read(store.folder, found.files, FILES)
            labelled = validation_images(db, validation_files, str(validation), settings.label)
            validation = validation.sibling(found.source)
        images = db.read(store.folder, audit.fit.index, INDEX)
        candidates = find_good_images(
            db,
            decided_now(db, audit),
            images,
            validation_files,
            shown(scanned.given),
            settings.label,
        )
        usable = db.rows("FROM usable ORDER BY image_id", usable=candidates.usable)
        good = _assign_roles(usable, store, models, settings)
    models.hold_out(dict.fromkeys(candidates.also_validation, "gate"))

    features, tested_on = audit.features, candidates.test_images
    cached = good + tested_on
    for row, signature in zip(cached, features.column("signature", cached), strict=True):
        row["signature"] = signature
    if validation is not None:
        pictures = decoded(
            in_reading_order(labelled),
            SourceReader(validation),
            THUMBNAIL_SIDE,
            lambda _: np.empty(0, np.uint8),
        )
        tested_on += [row for row, pixels in pictures if pixels is not None]
    kept = _without_copies(good, tested_on, models)
    chosen = kept + labelled
    step = Selection(
        location=store.new_step(run.location, Selection),
        audit=verdict.location,
        source=scanned.source,
        validation=validation.url if validation else None,
        label=candidates.label,
        bit_depth=scanned.bit_depth,
        bit_depths=scanned.bit_depths,
        frame=frame_size([(row["width"], row["height"]) for row in kept], settings.image_size),
        settings=settings,
        roles=Counter(row["role"] for row in chosen),
        left_out=candidates.left_out + len(good) - len(kept),
        digest=_digest(chosen, settings),
    )
    last = next(store.steps(name, "retrain", Evaluation), None)
    if last and last.digest == step.digest and _is_final(store, last, models, needs_approval):
        raise NothingToDo(
            f"The images and settings are those that {last.version} was trained with."
        )
    write_batches(store.folder, step.images, SELECTED, to_batches(chosen, SELECTED))
    return store.commit(step)


def selected(store: Store, selection: Selection, role: str) -> list[Row]:
    """Return the rows of the selected images that have `role`."""
    batches = read_batches(store.folder, selection.images)
    return [row for batch in batches for row in batch.to_pylist() if row["role"] == role]


def trained_on(store: Store, version: Version | None) -> set[str]:
    """Return the content ids of a version's training images."""
    rows = selected(store, store.step(version.selection, Selection), "train") if version else []
    return {row["content_id"] for row in rows}


def _is_final(store: Store, last: Evaluation, models: Models, needs_approval: bool) -> bool:
    """Return whether training the last candidate again could only end the same way."""
    if last.accepted:
        # Otherwise the run died before its promotion, and the data would never get its model.
        return needs_approval or store.latest(last.run_location, Promotion) is not None
    return last.against_change == len(models.changes())


def _assign_roles(
    good: Iterable[Row], store: Store, models: Models, settings: RetrainSettings
) -> list[Row]:
    """Give the rows of `good` their roles, keeping as many as each role's limit allows."""
    most = {**MOST_HELD_OUT, "train": settings.max_train_images}
    recorded = models.held_out()
    rows: list[Row] = []
    taken: Counter[str] = Counter()
    for row in good:
        role = recorded.get(row["content_id"]) or holdout.role_by_hash(row["content_id"])
        taken[role] += 1
        if taken[role] <= most[role]:
            rows.append({**row, "role": role, "defective": False})

    extra = holdout.top_up(
        {row["content_id"]: row["role"] for row in rows},
        images_needed(settings.false_alarm_rate),
        trained_on(store, models.live()),
    )
    models.hold_out(extra)
    return [{**row, "role": extra.get(row["content_id"], row["role"])} for row in rows]


def _without_copies(good: list[Row], tested_on: list[Row], models: Models) -> list[Row]:
    """Keep one image of each group of copies, and none of a group that holds a test image."""
    rows = good + tested_on
    original = holdout.originals(
        [row["signature"] for row in rows],
        [min(row["width"], row["height"]) for row in rows],
        [row.get("role", "validation") for row in rows],
    )[: len(good)]
    models.hold_out({good[n]["content_id"]: "gate" for n in np.flatnonzero(original >= len(good))})
    kept = [row for number, row in enumerate(good) if original[number] == number]
    roles = Counter(row["role"] for row in kept)
    if min(roles["train"] - 1, roles["calibration"], roles["gate"]) < 1:
        raise InputError(
            f"Too few good images are left once {len(good) - len(kept)} copies of other good or "
            "validation images are taken out. Add more good images."
        )
    return kept


def _digest(chosen: list[Row], settings: RetrainSettings) -> str:
    # The default floor is left out, so that digests from before there was one still match.
    # Another floor counts, so that a refused candidate can be tried again under it.
    is_default = settings.min_auroc == RetrainSettings().min_auroc
    shaping: list[Any] = [
        settings.model_dump_json(
            exclude={"weights", "device", *(["min_auroc"] if is_default else [])}
        ),
        settings.weights and file_digest(settings.weights),
        [(row["image_id"], row["role"], row["defective"]) for row in chosen],
    ]
    return hashlib.sha256(repr(shaping).encode()).hexdigest()
