"""Fits one LVAD model for each class, on one image of each group of copies."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.errors import InputError
from lvad_ops.folder import shown
from lvad_ops.methods import copies, lvad
from lvad_ops.progress import Progress
from lvad_ops.settings import LVADSettings
from lvad_ops.stages.outcomes import join_outcomes, line_up, locate_images, require_an_image
from lvad_ops.store.audit import AUDIT_INDEX, MODEL_CACHE, ClassModel, Extraction, Fit, Plan
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, write_batches


def fit(store: Store, extractions: Sequence[Extraction], settings: LVADSettings) -> Fit:
    plan = _finished_plan(store, extractions)
    scan = store.step(plan.scan, Scan)
    features = FeatureCache(store, plan.cache_key)
    with Workspace() as db:
        db.load_file("files", FILES, store.folder, scan.files)
        locate_images(db, features, plan.part_prefix)
        join_outcomes(db)
        require_an_image(db, "outcomes", shown(scan.given))
        _group_copies(db, features)
        models = _fit_classes(db, store, plan, settings)
        step = Fit(
            location=store.new_step(plan.run_location, Fit),
            scan=scan.location,
            cache_key=plan.cache_key,
            backbone=plan.settings.backbone,
            embedded=sum(extraction.embedded for extraction in extractions),
            classes=models,
        )
        write_batches(
            store.folder, step.index, AUDIT_INDEX, db.batches("FROM images ORDER BY image_id")
        )
    return store.commit(step)


def _finished_plan(store: Store, extractions: Sequence[Extraction]) -> Plan:
    plans = {extraction.plan for extraction in extractions}
    if len(plans) == 1:
        plan = store.step(plans.pop(), Plan)
        if sorted(extraction.shard for extraction in extractions) == list(range(plan.shards)):
            return plan
    raise InputError("Fitting needs the output of every shard of one plan.")


def _group_copies(db: Workspace, features: FeatureCache) -> None:
    """Give `images` its column `copy_group`. Copies must not vouch for each other in a model."""
    Progress("Grouping copies")
    db.run("""
        CREATE TABLE by_size AS
        SELECT image_id, part, "row", least(width, height) AS side,
               row_number() OVER (ORDER BY width::BIGINT * height DESC, image_id) - 1 AS position
        FROM images SEMI JOIN (FROM outcomes WHERE status = 'ok') USING (image_id)
    """)
    sides = [batch["side"] for batch in db.batches("SELECT side FROM by_size ORDER BY position")]
    with features.signatures(db, "by_size", copies.SIGNATURE_BYTES) as signatures:
        first = copies.group_copies(signatures, np.concatenate(sides))
    groups = pa.record_batch({"position": np.arange(len(first)), "first": first})
    db.load("groups", groups.schema, [groups])
    db.run("ALTER TABLE images ADD COLUMN copy_group VARCHAR")
    db.run("""
        UPDATE images SET copy_group = original.image_id
        FROM groups g JOIN by_size copy USING (position)
        JOIN by_size original ON original.position = g.first
        WHERE images.image_id = copy.image_id
    """)


def _fit_classes(
    db: Workspace, store: Store, plan: Plan, settings: LVADSettings
) -> list[ClassModel]:
    """A class whose sample is as it was keeps its model."""
    classes = line_up(db, settings.max_fit_images)
    shaping = settings.model_dump_json(include=set(LVADSettings.model_fields))
    digests = db.rows(
        "SELECT label, sha256($shaping || string_agg(image_id ORDER BY position)) AS inputs "
        "FROM lined_up GROUP BY label",
        shaping=f"{lvad.REVISION} {plan.cache_key} {shaping}",
    )
    inputs = {row["label"]: row["inputs"] for row in digests}
    last = next(store.steps(store.run_of(plan).name, "audit", Fit), None)
    models = {
        model.label: model
        for model in (last.classes if last else [])
        if model.inputs == inputs.get(model.label) and _is_whole(store, model.model)
    }
    changed = [group for group in classes if group.label not in models]
    db.run(
        "DELETE FROM lined_up WHERE list_position($labels::VARCHAR[], label) > 0", labels=[*models]
    )
    progress = Progress("Fitting classes", len(changed))
    with FeatureCache(store, plan.cache_key).gather(db, "lined_up") as vectors:
        for group in changed:
            model = _fit_class(vectors.read(group.start, group.count), settings)
            models[group.label] = _keep(store, group.label, inputs[group.label], model)
            progress.advance()
    return [models[group.label] for group in classes]


def _fit_class(vectors: NDArray[np.float32], settings: LVADSettings) -> lvad.LVAD:
    model = lvad.LVAD(
        method=settings.method, n_clusters=settings.n_clusters, normalization=settings.normalization
    )
    with warnings.catch_warnings():
        # The summary and the results say so instead.
        warnings.simplefilter("ignore", lvad.TooFewSamplesWarning)
        return model.fit(vectors)


def _path_for(data: bytes) -> str:
    return f"{MODEL_CACHE}/{hashlib.sha256(data).hexdigest()}.safetensors"


def _is_whole(store: Store, path: str) -> bool:
    with suppress(FileNotFoundError):
        return _path_for(store.folder.read(path)) == path
    return False


def _keep(store: Store, label: str | None, inputs: str, model: lvad.LVAD) -> ClassModel:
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
