"""Chooses a retraining's images from the last accepted audit, and gives each its role."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np

from lvad_ops.audits.history.earlier_audits import last_accepted
from lvad_ops.audits.review.apply_decisions import decided_now
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.backbones.identity import file_digest
from lvad_ops.defects.marks import KeptImages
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
from lvad_ops.scans.records import FILES, INDEX, Scan
from lvad_ops.scans.scan import scan
from lvad_ops.settings import ScanSettings
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.records import Origin, Run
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
    # The run begins first, so that the pages can say why it ends here.
    run, verdict = store.start_run(name, "retrain", origin), verdict or last_accepted(store, name)
    if verdict is None:
        raise InputError(
            f"No audit of {name} has passed its gate, so there is nothing to train on."
        )
    audit = StoredAudit.judged_by(store, verdict)
    if not audit.scan.has_pixels:
        raise InputError(f"The last accepted audit of {name} is of embeddings, and not of images.")
    models, scanned = Models(store, name), audit.scan

    with Workspace() as db:
        apart = _set_apart(db, store, run, scanned, validation, defects, settings.label)
        for_gate = {row["content_id"] for row in apart.labelled}
        from_line = feedback.gather(store, name, apart.defects, for_gate, scanned)
        images = db.read(store.folder, audit.fit.index, INDEX)
        candidates = find_good_images(
            db, decided_now(db, audit), images, apart.files, shown(scanned.given), settings.label
        )
        usable = db.rows("FROM usable ORDER BY image_id", usable=candidates.usable)
        undecided = (row for row in usable if row["content_id"] not in from_line.decided)
        good = _assign_roles(chain(from_line.good, undecided), models, settings)
    models.hold_out(dict.fromkeys(for_gate.intersection(candidates.also_validation), "gate"))

    test_images = [r for r in candidates.test_images if r["content_id"] not in from_line.decided]
    audited = [*filter(_is_audited, good), *test_images]
    for row, signature in zip(audited, audit.features.column("signature", audited), strict=True):
        row["signature"] = signature
    validation = apart.validation
    labelled = feedback.looked_at(apart.labelled, validation) if validation else []
    learnt = trained_on(store, models.live())
    kept = _without_copies(good, test_images + labelled + from_line.defects, models)
    kept = _without_strays(kept, audit)
    kept = _topped_up(kept, len(good) - len(kept), models, settings, learnt)
    known_defects = feedback.with_defect_roles(from_line.defects, labelled, models, learnt)
    if not settings.learns_from_defects:
        known_defects = [{**row, "role": "gate_defect"} for row in known_defects]
    chosen = kept + known_defects + apart.labelled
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
            f"The images and settings are those that {last.version} was trained with. The images "
            f"are those of the last accepted audit, of {audit.run.started:%Y-%m-%d %H:%M} UTC. To "
            "train on files that came later, audit them first."
        )
    write_batches(store.folder, step.images, SELECTED, to_batches(chosen, SELECTED))
    return store.commit(step)


@dataclass(frozen=True)
class _SetApart:
    """The images of the folders `validation` and `defects`, none of which may train as good."""

    files: Relation
    validation: Folder | None
    labelled: list[Row]
    defects: list[Row]


def _set_apart(
    db: Workspace,
    store: Store,
    run: Run,
    audited: Scan,
    validation: Folder | None,
    defects: Folder | None,
    label: str | None,
) -> _SetApart:
    """Scan both folders, and copy the defects into the store."""

    def scanned(folder: Folder) -> tuple[Relation, Folder]:
        found = scan(store, run, folder, ScanSettings(bit_depth=audited.bit_depth))
        return db.read(store.folder, found.files, FILES), folder.sibling(found.source)

    files, labelled, known = db.from_rows(FILES, []), list[Row](), list[Row]()
    if validation is not None:
        files, folder = scanned(validation)
        labelled, validation = validation_images(db, files, str(validation), label), folder
    if defects is not None:
        more, folder = scanned(defects)
        known = defect_images(db, more, str(defects), label)
        KeptImages(store, run.name).copy(known, folder)
        files = db.table(
            "FROM files UNION ALL FROM more WHERE list_contains($known, content_id)",
            files=files,
            more=more,
            known=[row["content_id"] for row in known],
        )
    return _SetApart(files, validation, labelled, known)


def _is_audited(row: Row) -> bool:
    """Whether a good image is the audit's, and so in the feature cache, and not a marked one."""
    return not row.get("is_marked")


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
        # Reviewers mark the hard cases, which would bias a threshold.
        role = "train" if role == "calibration" and row.get("is_marked") else role
        taken[role] += 1
        if taken[role] <= most[role]:
            rows.append({**row, "role": role, "defective": False})
    return rows


def _without_copies(good: list[Row], tested_on: list[Row], models: Models) -> list[Row]:
    """Keep one image of each group of copies, and none of a test image or of a defect."""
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
    audited = list(filter(_is_audited, good))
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
