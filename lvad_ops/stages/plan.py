"""Finds the images that have no cached features, and deals them into shards. Needs no torch."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import math
from itertools import islice
from pathlib import Path

from slugify import slugify

from lvad_ops.errors import InputError
from lvad_ops.images.decode import DECODER_VERSION
from lvad_ops.settings import FeatureSettings
from lvad_ops.stages.outcomes import find_missing, last_start
from lvad_ops.store.audit import WORK, Plan
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, to_batches, write_batches

# Airflow refuses to map over more than 1,024 items. Past this, shards grow instead.
MAX_SHARDS = 1000


def plan(store: Store, scan: Scan, settings: FeatureSettings, max_shards: int = MAX_SHARDS) -> Plan:
    """There is always a shard, if only an empty one: an empty map would skip the later tasks."""
    key = cache_key(settings)
    with Workspace() as db:
        db.load_file("files", FILES, store.folder, scan.files)
        images = find_missing(db, FeatureCache(store, key), last_start(store, scan, Plan))
        step = Plan(
            location=store.new_step(scan.run_location, Plan),
            scan=scan.location,
            settings=settings.model_dump(include=set(FeatureSettings.model_fields)),
            cache_key=key,
            images=images,
            shards=max(1, min(max_shards, math.ceil(images / settings.shard_size))),
        )
        work = db.rows("FROM work ORDER BY image_id")
        for shard in range(step.shards):
            share = islice(work, len(range(shard, images, step.shards)))
            write_batches(store.folder, step.work(shard), WORK, to_batches(share, WORK))
    return store.commit(step)


def cache_key(settings: FeatureSettings) -> str:
    """Names everything that shapes a vector, but for the image itself."""
    shaping = {
        "backbone": settings.backbone,
        "weights": settings.weights and file_digest(settings.weights),
        # Without a tag, timm picks the weights, and its choice changes between releases.
        "timm": None if "." in settings.backbone else importlib.metadata.version("timm"),
        "image_size": settings.image_size,
        "precision": settings.precision,
        "decoder": DECODER_VERSION,
    }
    digest = hashlib.sha256(json.dumps(shaping).encode()).hexdigest()
    return f"{slugify(settings.backbone, max_length=40)}-{digest[:16]}"


def file_digest(weights: Path) -> str:
    try:
        with weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read the weights file {weights}: {error.strerror}.") from error
