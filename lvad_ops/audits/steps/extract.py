"""Decodes and embeds one shard's images, into the feature cache."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
from more_itertools import constrained_batches

from lvad_ops.audits.boxes.crops import cropped
from lvad_ops.audits.features import Extractor, FeatureCache
from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.backbones.identity import cache_key
from lvad_ops.errors import InputError
from lvad_ops.images.frames import Pixels
from lvad_ops.progress import Progress
from lvad_ops.scans.pictures import decoded
from lvad_ops.settings import FeatureSettings
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, read_batches

if TYPE_CHECKING:
    from lvad_ops.backbones.backbone import Backbone

# Reads and prepares what some rows of work list.
Pictures = Callable[[Iterable[Row], "Backbone"], Iterable[tuple[Row, Pixels | None]]]


def extract(store: Store, plan: Plan, shard: int, source: Folder) -> Extraction:
    """Embed a shard's images and boxes. A retry keeps the cache parts that are finished."""
    features, reader = FeatureCache(store, plan.cache_key), SourceReader(source)
    backbone = cache(partial(load_backbone, features, plan))
    which = f" ({shard + 1} of {plan.shards})" if plan.shards > 1 else ""

    def rows_of(table: str) -> Iterator[Row]:
        batches = read_batches(store.folder, table, None, features.images_per_part)
        return (row for batch in batches for row in batch.to_pylist())

    def embed_parts(kind: str, work: Iterable[Row], total: int, pictures: Pictures) -> int:
        progress = cache(partial(Progress, f"Embedding {kind}{which}", total))
        embedded = 0
        parts = constrained_batches(work, features.images_per_part, get_len=_size, strict=False)
        for number, items in enumerate(parts):
            part = f"{plan.part_prefix}-{shard}-{'b' if kind == 'boxes' else ''}{number}"
            if features.images_in(part) is None:
                features.write(part, _embed(pictures(items, backbone()), backbone(), progress()))
            else:
                progress().advance(sum(map(_size, items)))
            embedded += features.images_in(part) or 0
        return embedded

    embedded = embed_parts(
        "images",
        rows_of(plan.work(shard)),
        len(range(shard, plan.images, plan.shards)),
        lambda work, model: decoded(work, reader, model.side, model.prepare, measured=True),
    )
    if plan.boxes:
        embed_parts(
            "boxes",
            rows_of(plan.box_work(shard)),
            sum(map(_size, rows_of(plan.box_work(shard)))),
            lambda work, model: cropped(work, reader, model.prepare),
        )
    location = store.new_step(plan.run_location, Extraction)
    step = Extraction(location=location, plan=plan.location, shard=shard, embedded=embedded)
    return store.commit(step)


def load_backbone(features: FeatureCache, plan: Plan) -> Backbone:
    """Load the backbone at the cache's precision, so that workers with different CPUs agree."""
    Progress(f"Loading {plan.settings.backbone}")
    # A shard with nothing new to embed is spared loading the runtime.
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


def _size(item: Row) -> int:
    """The number of cache rows that a row of work makes."""
    return len(item["boxes"]) if "boxes" in item else 1


def _embed(
    pictures: Iterable[tuple[Row, Pixels | None]], backbone: Backbone, progress: Progress
) -> Iterator[Row]:
    """Yield a cache row for each picture. Some threads decode while others run the backbone."""
    for row, vector in backbone.embed(pictures):
        if vector is not None and not np.isfinite(vector).all():
            raise InputError("The backbone gives features that are not finite. Check its weights.")
        yield {**row, "vector": vector}
        progress.advance()
