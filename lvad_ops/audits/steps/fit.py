"""Fits one LVAD model for each class, on one image of each group of copies."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lvad_ops.audits.boxes.items import read_boxes_as_files
from lvad_ops.audits.calibration import calibration_of
from lvad_ops.audits.checks import registry
from lvad_ops.audits.checks.duplicates import DuplicateCheck
from lvad_ops.audits.class_index import ClassIndex, class_index
from lvad_ops.audits.copy_groups import group_copies
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import (
    AUDIT_INDEX,
    COMPARISONS,
    MODEL_CACHE,
    ClassModel,
    Extraction,
    Fit,
    Plan,
)
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.shards import count_embedded, finished_plan, locate_features, scan_as_read
from lvad_ops.errors import LvadOpsError
from lvad_ops.methods import edited_copies, lvad
from lvad_ops.progress import Progress
from lvad_ops.scans.cached import final_statuses, require_an_image
from lvad_ops.scans.records import FILES
from lvad_ops.sources.source import Opener
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

_SHAPING = {"method", "n_clusters", "normalization", "max_fit_images"}


def fit(
    store: Store,
    extractions: Sequence[Extraction],
    settings: AuditSettings,
    open_folder: Opener = Folder.at,
) -> Fit:
    """Group the copies among the embedded images, and fit or reuse a model for each class.

    `open_folder` reaches the source, for any image that the cache turns out to lack.
    """
    plan = finished_plan(store, extractions)
    scan = scan_as_read(store, plan)
    features = FeatureCache(store, plan.cache_key)
    duplicates = registry.load_check("duplicates", settings.checks)
    assert isinstance(duplicates, DuplicateCheck)
    shaping = settings.model_dump_json(include=_SHAPING)
    with Workspace() as db:
        files = db.read(store.folder, scan.files, FILES)
        boxes = read_boxes_as_files(db, store, scan)
        images = locate_features(db, store, plan, files, boxes, partial(open_folder, scan.source))
        files = final_statuses(db, files, images)
        require_an_image(db, files, shown(scan.given))
        last = next(store.steps(store.run_of(plan).name, "audit", Fit), None)
        compared = _comparisons_of(db, store, last, plan)
        if scan.has_pixels:
            images, compared = group_copies(db, files, images, features, duplicates, compared)
        else:
            images = db.table(
                "SELECT *, copy_group: image_id, edits: NULL::VARCHAR[] FROM images", images=images
            )

        def fit_classes(items: Relation, earlier: list[ClassModel]) -> list[ClassModel]:
            sample = class_index(db, items, images, settings.max_fit_images)
            return _fit_classes(db, store, plan, sample, earlier, settings, shaping)

        step = Fit(
            location=store.new_step(plan.run_location, Fit),
            scan=scan.location,
            cache_key=plan.cache_key,
            backbone=plan.settings.backbone,
            image_size=plan.settings.image_size,
            keeps_resnet=plan.keeps_resnet,
            embedded=count_embedded(db, plan, files) if scan.has_pixels else 0,
            classes=fit_classes(files, last.classes if last else []),
            box_classes=fit_classes(
                final_statuses(db, boxes, images), last.box_classes if last else []
            )
            if scan.box_count
            else [],
            shaping=shaping,
            compared_by=edited_copies.REVISION,
        )
        db.write(store.folder, step.index, AUDIT_INDEX, images, "image_id")
        db.write(store.folder, step.comparisons, COMPARISONS, compared, "pair, test")
    return store.commit(step)


def _comparisons_of(db: Workspace, store: Store, last: Fit | None, plan: Plan) -> Relation:
    """The pairs that the last audit compared. Without them, all pairs are compared again."""
    if last and (last.cache_key, last.compared_by) == (plan.cache_key, edited_copies.REVISION):
        with suppress(LvadOpsError, OSError):
            return db.read(store.folder, last.comparisons, COMPARISONS)
    return db.from_rows(COMPARISONS, [])


def _fit_classes(
    db: Workspace,
    store: Store,
    plan: Plan,
    sample: ClassIndex,
    earlier: list[ClassModel],
    settings: AuditSettings,
    shaping: str,
) -> list[ClassModel]:
    """Fit a model for each class. A class whose sample is unchanged keeps its last model."""
    classes = sample.classes
    unrelated = calibration_of(
        plan.settings.backbone, plan.settings.image_size
    ).unrelated_similarity
    digests = db.rows(
        "SELECT label, sha256($shaping || string_agg(image_id ORDER BY position)) AS inputs "
        "FROM sampled GROUP BY label",
        sampled=sample.table,
        shaping=f"{lvad.REVISION} {plan.cache_key} {shaping} {unrelated}",
    )
    inputs = {row["label"]: row["inputs"] for row in digests}
    models = {
        model.label: model
        for model in earlier
        if model.inputs == inputs.get(model.label) and _is_intact(store, model.model)
    }
    changed = [group for group in classes if group.label not in models]
    needed = db.table(
        "FROM sampled WHERE list_position($labels::VARCHAR[], label) > 0",
        sampled=sample.table,
        labels=[group.label for group in changed],
    )
    progress = Progress("Fitting classes", len(changed))
    with FeatureCache(store, plan.cache_key).gather(db, needed) as vectors:
        for group in changed:
            model = _fit_class(vectors.read(group.start, group.count), settings, unrelated)
            models[group.label] = _save_model(store, group.label, inputs[group.label], model)
            progress.advance()
    return [models[group.label] for group in classes]


def _fit_class(
    vectors: NDArray[np.float32], settings: AuditSettings, unrelated: float | None
) -> lvad.LVAD:
    model = lvad.LVAD(
        method=settings.method,
        n_clusters=settings.n_clusters,
        normalization=settings.normalization,
        unrelated_similarity=unrelated,
    )
    with warnings.catch_warnings():
        # The summary and the results report a class that is too small.
        warnings.simplefilter("ignore", lvad.TooFewSamplesWarning)
        return model.fit(vectors)


def _path_for(data: bytes) -> str:
    return f"{MODEL_CACHE}/{hashlib.sha256(data).hexdigest()}.safetensors"


def _is_intact(store: Store, path: str) -> bool:
    with suppress(FileNotFoundError):
        return _path_for(store.folder.read(path)) == path
    return False


def _save_model(store: Store, label: str | None, inputs: str, model: lvad.LVAD) -> ClassModel:
    data = model.to_bytes()
    store.folder.write(path := _path_for(data), data)
    return ClassModel(
        label=label,
        model=path,
        inputs=inputs,
        method=model.method_,
        fitted_on=model.n_distinct_,
        too_small=model.too_small_,
    )
