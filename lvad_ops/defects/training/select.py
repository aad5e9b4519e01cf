"""Chooses a retraining's images from the last accepted audit, and gives each its role."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from itertools import chain, compress
from typing import Any

import numpy as np
from more_itertools import unique_everseen

from lvad_ops.audits.history.earlier_audits import last_accepted
from lvad_ops.audits.review.apply_decisions import decided_now
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.backbones.identity import file_digest
from lvad_ops.defects.records import SELECTED, Evaluation, Promotion, Selection
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.training import feedback
from lvad_ops.defects.training.selected import trained_on
from lvad_ops.defects.training.training_set import (
    defect_images,
    find_good_images,
    validation_images,
)
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError, NothingToDo
from lvad_ops.gates.records import Verdict
from lvad_ops.images.frames import frame_size
from lvad_ops.methods import holdout
from lvad_ops.methods.calibration import images_needed
from lvad_ops.methods.variants import recurs
from lvad_ops.scans.records import FILES, INDEX
from lvad_ops.scans.scan import scan
from lvad_ops.settings import ScanSettings
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import (
    Relation,
    Row,
    Workspace,
    to_batches,
    write_batches,
)

MOST_HELD_OUT = {"calibration": 400, "gate": 200}


def select(
    store: Store,
    name: str,
    origin: Origin,
    settings: RetrainSettings,
    validation: Folder | None,
    needs_approval: bool = False,
    verdict: Verdict | None = None,
    defects: Folder | None = None,
) -> Selection:
    """Start a retraining, and commit its training, calibration, gate and validation images.

    The images come from the last accepted audit in the store, whichever event triggered the run,
    from reviewers' marks, and from the folders `validation` and `defects`.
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

        def scanned_files(folder: Folder) -> tuple[Relation, Folder]:
            found = scan(store, run, folder, ScanSettings(bit_depth=scanned.bit_depth))
            return db.read(store.folder, found.files, FILES), folder.sibling(found.source)

        set_apart = db.from_rows(FILES, [])
        labelled: list[Row] = []
        from_line = feedback.marked_images(store, name)
        if validation is not None:
            set_apart, folder = scanned_files(validation)
            labelled = validation_images(db, set_apart, str(validation), settings.label)
            validation = folder
        if defects is not None:
            files, folder = scanned_files(defects)
            known = defect_images(db, files, str(defects), settings.label)
            from_line += feedback.kept_defects(store, name, known, folder)
            set_apart = db.table(
                "FROM labelled UNION ALL FROM files WHERE list_contains($known, content_id)",
                labelled=set_apart,
                files=files,
                known=[row["content_id"] for row in known],
            )
        images = db.read(store.folder, audit.fit.index, INDEX)
        candidates = find_good_images(
            db, decided_now(db, audit), images, set_apart, shown(scanned.given), settings.label
        )
        # A mark overrides where an image is filed, unless that is among the validation images.
        for_gate = {row["content_id"] for row in labelled}
        from_line = list(unique_everseen(from_line, key=lambda row: row["content_id"]))
        decided = {row["content_id"] for row in from_line if row["defective"]}
        from_line = feedback.readable(
            store, [row for row in from_line if row["content_id"] not in for_gate]
        )
        decided |= {row["content_id"] for row in from_line}
        usable = db.rows("FROM usable ORDER BY image_id", usable=candidates.usable)
        good = _assign_roles(
            chain(
                (row for row in from_line if not row["defective"]),
                (row for row in usable if row["content_id"] not in decided),
            ),
            models,
            settings,
        )
    models.hold_out(dict.fromkeys(for_gate.intersection(candidates.also_validation), "gate"))

    audited = [row for row in good if "part" in row] + candidates.test_images
    for row, signature in zip(audited, audit.features.column("signature", audited), strict=True):
        row["signature"] = signature
    tested_on = candidates.test_images + (
        feedback.looked_at(labelled, validation) if validation else []
    )
    learnt = trained_on(store, models.live())
    kept = _without_strays(_without_copies(good, tested_on, models), audit)
    kept = _topped_up(kept, len(good) - len(kept), models, settings, learnt)
    known_defects = [row for row in from_line if row["defective"]]
    known_defects = feedback.with_defect_roles(known_defects, tested_on, models, learnt)
    if not settings.learns_from_defects:
        known_defects = [{**row, "role": "gate_defect"} for row in known_defects]
    chosen = kept + known_defects + labelled
    step = Selection(
        location=store.new_step(run.location, Selection),
        audit=verdict.location,
        source=scanned.source,
        validation=validation.url if validation else None,
        label=candidates.label,
        bit_depth=scanned.bit_depth,
        bit_depths=scanned.bit_depths,
        frame=frame_size(
            [(row["width"], row["height"]) for row in kept],
            settings.image_size,
            settings.frame_stride,
        ),
        settings=settings,
        roles=Counter(row["role"] for row in chosen),
        left_out=candidates.left_out + len(good) - len(kept),
        variants=sum(bool(row.get("is_outlier")) for row in kept),
        marked=sum(bool(row.get("is_marked")) for row in chosen),
        digest=_digest(chosen, settings),
    )
    last = next(store.steps(name, "retrain", Evaluation), None)
    if last and last.digest == step.digest and _is_final(store, last, models, needs_approval):
        raise NothingToDo(
            f"The images and settings are those that {last.version} was trained with."
        )
    write_batches(store.folder, step.images, SELECTED, to_batches(chosen, SELECTED))
    return store.commit(step)


def _is_final(store: Store, last: Evaluation, models: Models, needs_approval: bool) -> bool:
    """Return whether training the last candidate again could only end the same way."""
    if last.accepted:
        # Otherwise the run died before its promotion, and the data would never get its model.
        return needs_approval or store.latest(last.run_location, Promotion) is not None
    return last.against_change == len(models.changes())


def _assign_roles(good: Iterable[Row], models: Models, settings: RetrainSettings) -> list[Row]:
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
    return rows


def _without_copies(good: list[Row], tested_on: list[Row], models: Models) -> list[Row]:
    """Keep one image of each group of copies, and none of a group that holds a test image."""
    rows = good + tested_on
    original = holdout.originals(
        [row["signature"] for row in rows],
        [min(row["width"], row["height"]) for row in rows],
        [row["role"] for row in good] + ["validation"] * len(tested_on),
    )[: len(good)]
    models.hold_out({good[n]["content_id"]: "gate" for n in np.flatnonzero(original >= len(good))})
    return [row for number, row in enumerate(good) if original[number] == number]


def _without_strays(good: list[Row], audit: StoredAudit) -> list[Row]:
    """Drop the audit's outliers, but for those that recur and so are a variant of the part."""
    audited = [row for row in good if "part" in row]
    is_outlier = np.array([row["is_outlier"] for row in audited], bool)
    if not is_outlier.any():
        return good
    is_stray = is_outlier & ~recurs(np.array(audit.features.column("vector", audited)), is_outlier)
    strays = {row["content_id"] for row in compress(audited, is_stray)}
    return [row for row in good if row["content_id"] not in strays]


def _topped_up(
    good: list[Row], left_out: int, models: Models, settings: RetrainSettings, learnt: set[str]
) -> list[Row]:
    """Hold more images out where a small set has too few, and fail if a role stays empty."""
    # Reviewers mark the images that they want the next model to know.
    reluctant = learnt | {row["content_id"] for row in good if row.get("is_marked")}
    roles = {row["content_id"]: row["role"] for row in good}
    extra = holdout.top_up(roles, images_needed(settings.false_alarm_rate), reluctant)
    counts = Counter((roles | extra).values())
    if min(counts["train"] - 1, counts["calibration"], counts["gate"]) < 1:
        raise InputError(
            f"Too few good images are left once {left_out} outliers and copies of other good or "
            "validation images are taken out. Add more good images."
        )
    models.hold_out(extra)
    return [{**row, "role": extra.get(row["content_id"], row["role"])} for row in good]


def _digest(chosen: list[Row], settings: RetrainSettings) -> str:
    # The default floor is left out, so that digests from before there was one still match.
    # Another floor counts, so that a refused candidate can be tried again under it.
    is_default = settings.min_auroc == RetrainSettings().min_auroc
    shaping: list[Any] = [
        settings.model_dump_json(
            exclude={"preset", "weights", "device", *(["min_auroc"] if is_default else [])}
        ),
        settings.weights and file_digest(settings.weights),
        [(row["image_id"], row["role"], row["defective"]) for row in chosen],
    ]
    return hashlib.sha256(repr(shaping).encode()).hexdigest()
