"""Finds the images and boxes that have no cached features, and divides them into shards."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from more_itertools import peekable

from lvad_ops.audits.boxes.items import BOX_WORK, all_to_embed, as_box_work, read_boxes
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Fit, Plan
from lvad_ops.backbones.identity import cache_key
from lvad_ops.scans.cached import as_work, search_cache, with_unread
from lvad_ops.scans.completion import latest_attempt
from lvad_ops.scans.first_reading import KEYS, keys_of
from lvad_ops.scans.records import FILES, WORK, Scan
from lvad_ops.settings import JOINED, RESNET, FeatureSettings
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace, to_batches, write_batches

# Airflow refuses to map over more than 1,024 items. Beyond this many, each shard grows instead.
MAX_SHARDS = 1000


def plan(store: Store, scan: Scan, settings: FeatureSettings, max_shards: int = MAX_SHARDS) -> Plan:
    """Write the list of images that each shard must read and embed.

    There is always at least one shard, even if it is empty, because Airflow skips the tasks that
    follow an empty map.
    """
    scan = latest_attempt(store, scan)
    settings, is_kept = _choose_features(store, scan, settings)
    key = cache_key(settings) if scan.has_pixels else settings.backbone
    with Workspace() as db:
        files = db.read(store.folder, scan.files, FILES)
        boxes = read_boxes(db, store, scan)
        items = all_to_embed(db, files, boxes)
        search = search_cache(db, store, scan, items, FeatureCache(store, key), Fit)
        known = as_work(db, files, search.missing)
        missing = with_unread(db, known, files)
        images, box_count = db.count(missing), db.count(search.missing) - db.count(known)
        step = Plan(
            location=store.new_step(scan.run_location, Plan),
            scan=scan.location,
            settings=settings.model_dump(include=set(FeatureSettings.model_fields)),
            cache_key=key,
            keeps_resnet=is_kept,
            images=images,
            boxes=box_count,
            shards=max(1, min(max_shards, math.ceil((images + box_count) / settings.shard_size))),
            searched=search.parts,
        )
        if scan.unread:
            db.write(store.folder, step.cached_keys, KEYS, keys_of(db, search.cached), "key")
        # In this order, a shard reads few archives, and each from front to back.
        work = db.rows("FROM missing ORDER BY paths", missing=missing)
        for shard in range(step.shards):
            share = islice(work, len(range(shard, images, step.shards)))
            write_batches(store.folder, step.work(shard), WORK, to_batches(share, WORK))
        if step.boxes:
            _divide_boxes(db, store, step, as_box_work(db, files, boxes, search.missing))
    return store.commit(step)


def _choose_features(
    store: Store, scan: Scan, settings: FeatureSettings
) -> tuple[FeatureSettings, bool]:
    """Return the features for this data set, and whether they are its earlier ones.

    A name that began with ResNet-50 alone as the default keeps it, until a preset is named. Other
    features would embed all its images again, and could not be compared with those that are gone.
    """
    is_default = settings.backbone == JOINED and settings.preset is None
    # A job that was saved then names ResNet-50, and must not end this for the other runs.
    if is_default or settings.backbone == RESNET:
        alone = settings.model_copy(update={"backbone": RESNET})
        last = next(store.steps(store.run_of(scan).name, "audit", Fit), None)
        if last and last.keeps_resnet is not False and last.cache_key == cache_key(alone):
            return alone, True
    return settings.for_small_images() if scan.has_small_images else settings, False


def _divide_boxes(db: Workspace, store: Store, step: Plan, missing: Relation) -> None:
    """Give each shard about as many boxes as the others, and all of one image's to the same."""
    rows = peekable(db.rows("FROM missing ORDER BY paths", missing=missing))
    given = 0

    def share(shard: int) -> Iterator[Row]:
        nonlocal given
        while rows and given * step.shards < (shard + 1) * step.boxes:
            given += len(rows.peek()["boxes"])
            yield next(rows)

    for shard in range(step.shards):
        batches = to_batches(share(shard), BOX_WORK, FeatureCache.images_per_part)
        write_batches(store.folder, step.box_work(shard), BOX_WORK, batches)
