"""The mask and the boxes of each flagged image, as an inspection's results hold them."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from more_itertools import chunked
from PIL import Image

from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.defects.inspection.records import ScoreCache
from lvad_ops.methods.regions import find_regions
from lvad_ops.storage.tables import Row


def regions_of(images: Iterable[Row], cache: ScoreCache) -> Iterator[Row]:
    """Yield the `boxes` and the `mask` for rows of the cache's index, from their heatmaps."""

    def regions(pair: tuple[Row, list[list[float]]]) -> Row:
        image, heatmap = pair
        mask, boxes = find_regions(heatmap, (image["width"], image["height"]))
        Image.fromarray(mask).save(png := io.BytesIO(), "PNG")
        return {
            "image_id": image["image_id"],
            "boxes": list(map(asdict, boxes)),
            "mask": png.getvalue(),
        }

    for batch in chunked(images, cache.images_per_part):
        pairs = zip(batch, cache.column("heatmap", batch), strict=True)
        yield from threaded_map(regions, pairs, threads=usable_cores())
