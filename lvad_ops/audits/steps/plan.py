"""Finds the images that have no cached features, and divides them into shards."""

from __future__ import annotations

import math
from itertools import islice

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Plan
from lvad_ops.backbones.identity import cache_key
from lvad_ops.scans.cached import find_missing, last_start
from lvad_ops.scans.records import FILES, WORK, Scan
from lvad_ops.settings import FeatureSettings
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace, to_batches, write_batches

# Airflow refuses to map over more than 1,024 items. Beyond this many, each shard grows instead.
MAX_SHARDS = 1000


def plan(store: Store, scan: Scan, settings: FeatureSettings, max_shards: int = MAX_SHARDS) -> Plan:
    """Write the list of images that each shard must embed.

    There is always at least one shard, even if it is empty, because Airflow skips the tasks that
    follow an empty map.
    """
    key = cache_key(settings) if scan.has_pixels else settings.backbone
    with Workspace() as db:
        files = db.read(store.folder, scan.files, FILES)
        missing = find_missing(db, files, FeatureCache(store, key), last_start(store, scan, Plan))
        images = db.count(missing)
        step = Plan(
            location=store.new_step(scan.run_location, Plan),
            scan=scan.location,
            settings=settings.model_dump(include=set(FeatureSettings.model_fields)),
            cache_key=key,
            images=images,
            shards=max(1, min(max_shards, math.ceil(images / settings.shard_size))),
        )
        work = db.rows("FROM missing ORDER BY image_id", missing=missing)
        for shard in range(step.shards):
            share = islice(work, len(range(shard, images, step.shards)))
            write_batches(store.folder, step.work(shard), WORK, to_batches(share, WORK))
    return store.commit(step)
