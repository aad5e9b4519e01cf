"""Decodes and embeds one shard's images, into the feature cache."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from lvad_ops.audits.features import Extractor, FeatureCache
from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.backbones.identity import cache_key
from lvad_ops.errors import InputError
from lvad_ops.progress import Progress
from lvad_ops.scans.pictures import decoded
from lvad_ops.settings import FeatureSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, read_batches

if TYPE_CHECKING:
    from lvad_ops.backbones.backbone import Backbone


def extract(store: Store, plan: Plan, shard: int, source: Folder) -> Extraction:
    """Embed a shard's images. A retry keeps the cache parts that an earlier attempt finished."""
    features = FeatureCache(store, plan.cache_key)
    backbone = cache(partial(load_backbone, features, plan))
    activity = "Embedding images" + (f" ({shard + 1} of {plan.shards})" if plan.shards > 1 else "")
    progress = cache(partial(Progress, activity, len(range(shard, plan.images, plan.shards))))
    embedded = 0
    for number, work in enumerate(
        read_batches(store.folder, plan.work(shard), None, features.images_per_part)
    ):
        part = f"{plan.part_prefix}-{shard}-{number}"
        if features.images_in(part) is None:
            features.write(part, _embed(work.to_pylist(), source, backbone(), progress()))
        else:
            progress().advance(len(work))
        embedded += features.images_in(part) or 0
    location = store.new_step(plan.run_location, Extraction)
    step = Extraction(location=location, plan=plan.location, shard=shard, embedded=embedded)
    return store.commit(step)


def load_backbone(features: FeatureCache, plan: Plan) -> Backbone:
    """Load the backbone at the cache's precision, so that workers with different CPUs agree."""
    Progress(f"Loading {plan.settings.backbone}")
    # Importing torch takes seconds, which a shard with nothing new to embed is spared.
    from lvad_ops.backbones.backbone import Backbone

    def at(extractor: Extractor | None) -> FeatureSettings:
        precision = extractor.precision if extractor else plan.settings.precision
        return plan.settings.model_copy(update={"precision": precision})

    if cache_key(plan.settings) != plan.cache_key:
        raise InputError("This worker's weights or timm differ from those that the run began with.")
    backbone = Backbone(at(features.extractor()))
    mine = Extractor(weights_digest=backbone.weights_digest, precision=backbone.precision)
    standing = features.claim(mine)
    return backbone if standing == mine else Backbone(at(standing))


def _embed(
    work: list[Row], source: Folder, backbone: Backbone, progress: Progress
) -> Iterator[Row]:
    """Yield a cache row for each image. Some threads decode while others run the backbone."""
    pictures = decoded(work, source, backbone.side, backbone.prepare, measured=True)
    for row, vector in backbone.embed(pictures):
        if vector is not None and not np.isfinite(vector).all():
            raise InputError("The backbone gives features that are not finite. Check its weights.")
        yield {**row, "vector": vector}
        progress.advance()
