"""Collects what the shards of a plan have read and embedded."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lvad_ops.audits.boxes.items import all_to_embed
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.audits.steps.extract import Embedder
from lvad_ops.audits.steps.scan import review_so_far
from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.progress import Progress
from lvad_ops.scans.cached import as_work, locate_images
from lvad_ops.scans.completion import complete_scan, latest_attempt
from lvad_ops.scans.records import IDENTITIES, Scan
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store, new_attempt
from lvad_ops.storage.tables import Relation, Workspace, read_table


def finished_plan(store: Store, extractions: Sequence[Extraction]) -> Plan:
    plans = {extraction.plan for extraction in extractions}
    if len(plans) == 1:
        plan = store.step(plans.pop(), Plan)
        if sorted(extraction.shard for extraction in extractions) == list(range(plan.shards)):
            return plan
    raise InputError("Fitting needs the output of every shard of one plan.")


def scan_as_read(store: Store, plan: Plan) -> Scan:
    """Return the plan's scan, with what the shards have learned of its unread files."""
    scan = latest_attempt(store, store.step(plan.scan, Scan))
    if not scan.unread:
        return scan
    tables = threaded_map(
        lambda name: read_table(store.folder, plan.identities + name, IDENTITIES),
        store.folder.names(plan.identities.rstrip("/")),
        threads=READ_THREADS,
    )
    with Workspace() as db:
        identities = db.from_batches(IDENTITIES, (b for t in tables for b in t.to_batches()))
        review = review_so_far(store, store.run_of(scan).name, scan.decisions)
        return complete_scan(db, store, scan, identities, review)


def locate_features(
    db: Workspace,
    store: Store,
    plan: Plan,
    files: Relation,
    boxes: Relation,
    open_source: Callable[[], Folder],
) -> Relation:
    """Return a row of the cache's catalogue for each image and box."""

    def embed(wanted: Relation) -> None:
        if not store.step(plan.scan, Scan).has_pixels:
            return
        work = as_work(db, files, wanted)
        Embedder(store, plan, new_attempt(), SourceReader(open_source())).embed_images(
            db.rows("FROM work ORDER BY paths", work=work),
            Progress("Embedding the remaining images", db.count(work)),
        )

    items, features = all_to_embed(db, files, boxes), FeatureCache(store, plan.cache_key)
    return locate_images(db, items, features, plan.searched, plan.part_prefix, embed)


def count_embedded(db: Workspace, plan: Plan, files: Relation) -> int:
    """Count the distinct readable images that were embedded for this plan."""
    return int(
        db.value(
            "SELECT count(DISTINCT image_id) FROM files "
            "WHERE starts_with(part, $prefix) AND width IS NOT NULL",
            files=files,
            prefix=plan.part_prefix,
        )
    )
