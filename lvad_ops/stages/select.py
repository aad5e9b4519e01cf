"""Chooses a retraining's images from the last accepted audit, and gives each its role."""

from __future__ import annotations

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from lvad_ops.errors import InputError, NothingToDo
from lvad_ops.folder import Folder, shown
from lvad_ops.images.decode import THUMBNAIL_SIDE
from lvad_ops.images.frames import frame_size
from lvad_ops.methods import holdout
from lvad_ops.methods.calibration import images_needed
from lvad_ops.settings import RetrainSettings, ScanSettings
from lvad_ops.stages.apply_decisions import decided_now
from lvad_ops.stages.gate import last_accepted
from lvad_ops.stages.pictures import Row, decoded
from lvad_ops.stages.plan import file_digest
from lvad_ops.stages.scan import scan
from lvad_ops.stages.training_set import GOOD, line_up_good_images, validation_images
from lvad_ops.store.audit import INDEX, Fit, Report
from lvad_ops.store.checks import Checks
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.models import Models, Version
from lvad_ops.store.records import Origin
from lvad_ops.store.retrain import SELECTED, Evaluation, Promotion, Selection
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, read_batches, to_batches, write_batches

MOST_HELD_OUT = {"calibration": 400, "gate": 200}
_OTHER_SPLITS = """
    SELECT DISTINCT image_id, part, "row", width, height
    FROM audited JOIN images USING (image_id)
    WHERE split IS NOT NULL AND NOT in_train_split ORDER BY image_id LIMIT 5000
"""


def select(
    store: Store,
    name: str,
    origin: Origin,
    settings: RetrainSettings,
    validation: Folder | None,
    needs_approval: bool = False,
) -> Selection:
    """An asset event is only a wake-up: what to train on is read from the store."""
    verdict = last_accepted(store, name)
    if verdict is None:
        raise InputError(
            f"No audit of {name} has passed its gate, so there is nothing to train on."
        )
    checks = store.step(store.step(verdict.report, Report).results, Checks)
    fit, scanned = store.step(checks.fit, Fit), store.step(checks.scan, Scan)
    run, models = store.start_run(name, "retrain", origin), Models(store, name)

    with Workspace() as db:
        audit = decided_now(db, store, checks)
        db.run("CREATE TABLE files AS FROM audited", audited=audit.files)
        db.run("CREATE TABLE results AS FROM audited", audited=audit.results)
        db.load_file("images", INDEX, store.folder, fit.index)
        labelled: list[Row] = []
        if validation is None:
            db.load("validation", FILES, [])
        else:
            at_training_depth = ScanSettings(bit_depth=scanned.bit_depth)
            found = scan(store, run, validation, at_training_depth)
            db.load_file("validation", FILES, store.folder, found.files)
            labelled = validation_images(db, str(validation), settings.label)
            _require_readable_defects(db, labelled, validation, settings.label)
            validation = validation.sibling(found.source)
        label, unfit = line_up_good_images(db, shown(scanned.given), settings.label)
        good = _assign_roles(db, store, models, settings)
        tested_on = list(db.rows(_OTHER_SPLITS))
        also_validation = db.rows(
            "SELECT content_id FROM candidates SEMI JOIN validation USING (content_id)"
        )
        models.hold_out({row["content_id"]: "gate" for row in also_validation})

    features = FeatureCache(store, fit.cache_key)
    cached = good + tested_on
    for row, signature in zip(cached, features.column("signature", cached), strict=True):
        row["signature"] = signature
    if validation is not None:
        pictures = decoded(labelled, validation, THUMBNAIL_SIDE, lambda _: np.empty(0, np.uint8))
        tested_on += [row for row, pixels in pictures if pixels is not None]
    kept = _without_copies(good, tested_on, models)
    chosen = kept + labelled
    step = Selection(
        location=store.new_step(run.location, Selection),
        audit=verdict.location,
        source=scanned.source,
        validation=validation.url if validation else None,
        label=label,
        bit_depth=scanned.bit_depth,
        bit_depths=scanned.bit_depths,
        frame=frame_size([(row["width"], row["height"]) for row in kept], settings.image_size),
        settings=settings,
        roles=Counter(row["role"] for row in chosen),
        left_out=unfit + len(good) - len(kept),
        digest=_digest(chosen, settings),
    )
    last = next(store.steps(name, "retrain", Evaluation), None)
    if last and last.digest == step.digest and _is_settled(store, last, models, needs_approval):
        raise NothingToDo(
            f"The images and settings are those that {last.version} was trained with."
        )
    write_batches(store.folder, step.images, SELECTED, to_batches(chosen, SELECTED))
    return store.commit(step)


def selected(store: Store, selection: Selection, role: str) -> list[Row]:
    batches = read_batches(store.folder, selection.images)
    return [row for batch in batches for row in batch.to_pylist() if row["role"] == role]


def trained_on(store: Store, version: Version | None) -> set[str]:
    """The content ids of a version's training images."""
    rows = selected(store, store.step(version.selection, Selection), "train") if version else []
    return {row["content_id"] for row in rows}


def _require_readable_defects(
    db: Workspace, labelled: list[Row], folder: Folder, good_label: str | None
) -> None:
    """Otherwise the gate would use pseudo-defects, although the user gave it real ones."""
    if any(row["defective"] for row in labelled):
        return
    example = db.value(
        "SELECT min(path) FROM validation WHERE status = 'unreadable' "
        "AND lower(label) <> $good AND label IS DISTINCT FROM $named",
        good=GOOD,
        named=good_label,
    )
    if example is not None:
        raise InputError(
            f"None of the defective validation images in {folder} can be read, such as {example}."
        )


def _is_settled(store: Store, last: Evaluation, models: Models, needs_approval: bool) -> bool:
    """Whether training the same candidate again could only end the same way."""
    if last.accepted:
        # Otherwise the run died before its promotion, and the data would never get its model.
        return needs_approval or store.latest(last.run_location, Promotion) is not None
    return last.against_change == len(models.changes())


def _assign_roles(
    db: Workspace, store: Store, models: Models, settings: RetrainSettings
) -> list[Row]:
    """The rows of `good` with their roles, up to each role's limit, in hash order."""
    most = {**MOST_HELD_OUT, "train": settings.max_train_images}
    recorded = models.held_out()
    rows: list[Row] = []
    taken: Counter[str] = Counter()
    for row in db.rows("FROM good ORDER BY image_id"):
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
    """One of each group of copies, and none of a group that holds a test image."""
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
        settings.model_dump_json(exclude={"weights", "min_auroc"} if is_default else {"weights"}),
        settings.weights and file_digest(settings.weights),
        [(row["image_id"], row["role"], row["defective"]) for row in chosen],
    ]
    return hashlib.sha256(repr(shaping).encode()).hexdigest()
