"""Reads, decodes and embeds one shard's images, into the feature cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np
from more_itertools import constrained_batches, consume, peekable

from lvad_ops.audits.boxes.crops import cropped
from lvad_ops.audits.features import Extractor, FeatureCache
from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.backbones.identity import cache_key
from lvad_ops.backbones.runtime import Vectors
from lvad_ops.errors import InputError
from lvad_ops.progress import Progress
from lvad_ops.scans.bit_depth import expected_depths
from lvad_ops.scans.first_reading import FirstReading, reader_for
from lvad_ops.scans.pictures import decoded
from lvad_ops.scans.records import IDENTITIES, Scan
from lvad_ops.settings import FeatureSettings
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, create_table, read_batches, to_batches

if TYPE_CHECKING:
    from lvad_ops.backbones.backbone import Backbone, Frames


def extract(store: Store, plan: Plan, shard: int, source: Folder) -> Extraction:
    """Embed a shard's images and boxes. A retry keeps the cache parts that are finished."""
    scan, which = (
        store.step(plan.scan, Scan),
        f" ({shard + 1} of {plan.shards})" * (plan.shards > 1),
    )
    embedder = Embedder(store, plan, str(shard), reader_for(store, scan, source))

    def rows_of(table: str) -> Iterator[Row]:
        batches = read_batches(store.folder, table, None, FeatureCache.images_per_part)
        return (row for batch in batches for row in batch.to_pylist())

    first_reading = FirstReading(
        read_batches(store.folder, plan.cached_keys) if scan.unread else [],
        expected_depths(store, scan) if scan.unread else {},
        is_fixed=scan.bit_depth_given,
    )
    embedded = 0
    if total := len(range(shard, plan.images, plan.shards)):
        progress = Progress(f"Embedding images{which}", total)
        embedded = embedder.embed_images(rows_of(plan.work(shard)), progress, first_reading)
    if plan.boxes:
        total = sum(map(_size, rows_of(plan.box_work(shard))))
        embedder.embed_boxes(
            rows_of(plan.box_work(shard)), Progress(f"Embedding boxes{which}", total)
        )
    location = store.new_step(plan.run_location, Extraction)
    step = Extraction(location=location, plan=plan.location, shard=shard, embedded=embedded)
    return store.commit(step)


class Embedder:
    """Writes the cache parts of one shard of a plan. It loads the backbone when it first must."""

    def __init__(self, store: Store, plan: Plan, shard: str, reader: SourceReader) -> None:
        self._folder, self._plan, self._shard, self._reader = store.folder, plan, shard, reader
        self._features = FeatureCache(store, plan.cache_key)

    def embed_images(
        self, work: Iterable[Row], progress: Progress, first_reading: FirstReading | None = None
    ) -> int:
        """Embed rows of WORK, and return how many readable images their parts hold."""
        embedded = 0
        for part, items in self._parts(work, ""):
            unread = [item for item in items if item["content_id"] is None]
            identities = f"{self._plan.identities}{part}.parquet"
            is_identified = not unread or self._folder.exists(identities)
            if self._features.images_in(part) is None:
                model = self._backbone
                self._write(
                    part,
                    decoded(
                        progress.counting(items),
                        self._reader,
                        model.side,
                        model.prepare,
                        measured=True,
                        first_reading=first_reading,
                    ),
                )
            else:
                progress.advance(len(items))
                if first_reading and not is_identified:
                    consume(self._reader.map(first_reading.identify, unread))
            rows = first_reading.take_identities() if first_reading else []
            if not is_identified:
                create_table(self._folder, identities, IDENTITIES, to_batches(rows, IDENTITIES))
            embedded += self._features.images_in(part) or 0
        return embedded

    def embed_boxes(self, work: Iterable[Row], progress: Progress) -> None:
        """Embed rows of BOX_WORK."""
        for part, items in self._parts(work, "b"):
            if self._features.images_in(part) is None:
                prepare = self._backbone.prepare
                self._write(part, cropped(progress.counting(items, _size), self._reader, prepare))
            else:
                progress.advance(sum(map(_size, items)))

    @cached_property
    def _backbone(self) -> Backbone:
        return load_backbone(self._features, self._plan)

    def _parts(self, work: Iterable[Row], kind: str) -> Iterator[tuple[str, Sequence[Row]]]:
        size = self._features.images_per_part
        for number, items in enumerate(
            constrained_batches(work, size, get_len=_size, strict=False)
        ):
            yield f"{self._plan.part_prefix}-{self._shard}-{kind}{number}", items

    def _write(self, part: str, pictures: Iterable[tuple[Row, Frames | None]]) -> None:
        """Some threads decode while others run the backbone. No part is written without a row."""
        if rows := peekable(starmap(_with_vector, self._backbone.embed(pictures))):
            self._features.write(part, rows)


def load_backbone(features: FeatureCache, plan: Plan) -> Backbone:
    """Load the backbone at the cache's precision, so that workers with different CPUs agree."""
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


def _with_vector(row: Row, vector: Vectors | None) -> Row:
    if vector is not None and not np.isfinite(vector).all():
        raise InputError("The backbone gives features that are not finite. Check its weights.")
    return {**row, "vector": vector}
