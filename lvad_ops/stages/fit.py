"""Fits one LVAD model for each class, on one image of each group of copies."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.errors import InputError
from lvad_ops.folder import shown
from lvad_ops.methods import copies, lvad
from lvad_ops.progress import Progress
from lvad_ops.settings import LVADSettings
from lvad_ops.stages.outcomes import join_outcomes, line_up, locate_images, require_an_image
from lvad_ops.store.audit import AUDIT_INDEX, FILES, ClassModel, Extraction, Fit, Plan, Scan
from lvad_ops.store.features import FeatureCache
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
        classes = line_up(db, settings.max_fit_images)
        progress = Progress("Fitting classes", len(classes))
        models = []
        with features.gather(db, "lined_up") as vectors:
            for group in classes:
                model = _fit_class(vectors.read(group.start, group.count), settings)
                models.append(_keep(store, group.label, model))
                progress.advance()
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


def _fit_class(vectors: NDArray[np.float32], settings: LVADSettings) -> lvad.LVAD:
    model = lvad.LVAD(
        method=settings.method, n_clusters=settings.n_clusters, normalization=settings.normalization
    )
    with warnings.catch_warnings():
        # The summary and the results say so instead.
        warnings.simplefilter("ignore", lvad.TooFewSamplesWarning)
        return model.fit(vectors)


def _keep(store: Store, label: str | None, model: lvad.LVAD) -> ClassModel:
    """Models are named by content, so a class that has not changed takes no more room."""
    data = model.to_bytes()
    path = f"cache/lvad/{hashlib.sha256(data).hexdigest()}.safetensors"
    store.folder.write(path, data)
    return ClassModel(
        label=label,
        model=path,
        method=model.method_,
        fitted_on=model.n_distinct_,
        too_small=model.too_small_,
    )
