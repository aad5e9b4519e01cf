"""Compacts the caches, and drops from them what no whole run needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from lvad_ops.concurrency import batched
from lvad_ops.stages.retention.runs import RunFiles
from lvad_ops.stages.retention.sweeper import Sweeper
from lvad_ops.store.audit import MODEL_CACHE, Fit, Plan, Scan
from lvad_ops.store.checkpoints import CHECKPOINT_CACHE
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.inspection import Inspection, ScoreCache
from lvad_ops.store.parts import PartCache
from lvad_ops.store.store import Store, new_attempt
from lvad_ops.store.tables import Workspace, read_batches
from lvad_ops.walking import walk

# Fewer small parts than this cost less to read than to rewrite.
MIN_PARTS_TO_MERGE = 8


def prune_caches(store: Store, whole_runs: Iterable[RunFiles], sweeper: Sweeper) -> None:
    with Workspace() as db:
        db.run("CREATE TABLE wanted (cache VARCHAR, content_id VARCHAR)")
        referred_to: set[str] = set()
        for run in whole_runs:
            _want_images(db, store, run)
            referred_to.update(_references(store, run))
        for kind in (FeatureCache, ScoreCache):
            for key in store.folder.names(kind.home):
                cache = kind(store, key)
                _compact(db, cache, key, sweeper)
                for name, part in cache.parts().items():
                    if part.mark and sweeper.is_old(part.mark) and name not in referred_to:
                        # The mark goes last, or a kill would bring the part back into use.
                        sweeper.delete([part.file])
                        sweeper.delete([part.mark])
    for home in (MODEL_CACHE, CHECKPOINT_CACHE):
        files = walk(store.folder, home)
        sweeper.delete(f for f in files if sweeper.is_old(f) and f.path not in referred_to)


def _want_images(db: Workspace, store: Store, run: RunFiles) -> None:
    step = store.latest(run.location, Plan) or store.latest(run.location, Inspection)
    if step and (files := store.step(step.scan, Scan).files) in _paths(run):
        db.load_file("scanned", pa.schema({"content_id": "string"}), store.folder, files)
        db.run(
            "INSERT INTO wanted SELECT $cache, content_id FROM scanned EXCEPT FROM wanted",
            cache=step.cache_key,
        )
        db.run("DROP TABLE scanned")


def _paths(run: RunFiles) -> list[str]:
    return [file.path for file in run.files.values()]


def _references(store: Store, run: RunFiles) -> Iterator[str]:
    """The names of parts and the paths of class models."""
    for step in run.committed:
        if step.startswith(f"{Fit.kind}/"):
            yield from (c.model for c in store.step(f"{run.location}/{step}", Fit).classes)
        if index := run.files.get(f"{step}/index.parquet"):
            for batch in read_batches(store.folder, index.path, ["part"]):
                yield from batch["part"].unique().to_pylist()


def _compact(db: Workspace, cache: PartCache, key: str, sweeper: Sweeper) -> None:
    """Copy the wanted rows of small and sparse parts into full ones, and then retire them."""
    cache.load_catalogue(db)
    sparse = db.rows(
        """
        WITH marked AS (
            SELECT part, "row", NOT passing AND split_part(image_id, '@', 1) IN (
                SELECT content_id FROM wanted WHERE cache = $cache AND content_id IS NOT NULL
            ) AND row_number() OVER (
                PARTITION BY image_id ORDER BY passing, error NULLS FIRST, part
            ) = 1 AS is_wanted
            FROM cached WHERE NOT retired
        )
        SELECT part, count(*) AS size,
               coalesce(list("row" ORDER BY "row") FILTER (is_wanted), []) AS rows
        FROM marked GROUP BY part HAVING 2 * len(rows) < $full ORDER BY part
        """,
        cache=key,
        full=cache.images_per_part,
    )
    listed = cache.parts()
    old = [p for p in sparse if p["part"] in listed and sweeper.is_old(listed[p["part"]].file)]
    db.run("DROP TABLE cached")
    if len(old) < MIN_PARTS_TO_MERGE:
        old = [part for part in old if 2 * len(part["rows"]) < part["size"]]
    rows = (row for found in map(partial(_wanted_rows, cache), old) for row in found)
    attempt = new_attempt()
    for number, full in enumerate(batched(rows, cache.images_per_part)):
        cache.write(f"{attempt}-{number}", full)
    for part in old:
        cache.retire(part["part"])


def _wanted_rows(cache: PartCache, part: dict[str, Any]) -> list[dict[str, Any]]:
    return cache.rows(part["part"], part["rows"]) if part["rows"] else []
