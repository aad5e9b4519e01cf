"""Compacts the caches, and drops from them what no whole run needs."""

from __future__ import annotations

import re
from datetime import timedelta
from functools import partial
from typing import Any

import pyarrow as pa

from lvad_ops.concurrency import batched
from lvad_ops.settings import RetentionSettings
from lvad_ops.stages.retention.runs import RunFiles
from lvad_ops.stages.retention.sweeper import GRACE, Sweeper
from lvad_ops.store.audit import MODEL_CACHE, Fit, Plan
from lvad_ops.store.checkpoints import CHECKPOINT_CACHE
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.inspection import Inspection, ScoreCache
from lvad_ops.store.parts import PartCache
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store, new_attempt
from lvad_ops.store.tables import Workspace, read_batches
from lvad_ops.walking import walk

# Fewer small parts than this cost less to read than to rewrite.
MIN_PARTS_TO_MERGE = 8
_NAMED_BY_DIGEST = re.compile(r"([0-9a-f]{64}|[0-9]{9}\.[0-9a-f]{16})\.safetensors")


class CacheNeeds:
    """What the runs that stay whole need of the caches. `db` gets the table `wanted`."""

    def __init__(self, store: Store, db: Workspace) -> None:
        self.store, self.db = store, db
        # The names of parts, and the paths of class models.
        self.referred_to: set[str] = set()
        db.run("CREATE TABLE wanted (cache VARCHAR, content_id VARCHAR)")

    def add(self, run: RunFiles) -> None:
        for step in run.committed:
            kind, location = step.partition("/")[0], f"{run.location}/{step}"
            if kind == Plan.kind:
                self._want(self.store.step(location, Plan))
            elif kind == Inspection.kind:
                self._want(self.store.step(location, Inspection))
            elif kind == Fit.kind:
                self.referred_to.update(c.model for c in self.store.step(location, Fit).classes)
            if index := run.files.get(f"{step}/index.parquet"):
                for batch in read_batches(self.store.folder, index.path, ["part"]):
                    self.referred_to.update(batch["part"].unique().to_pylist())

    def _want(self, step: Plan | Inspection) -> None:
        files = self.store.step(step.scan, Scan).files
        if self.store.folder.exists(files):
            batches = read_batches(self.store.folder, files, ["content_id"])
            self.db.run("DROP TABLE IF EXISTS scanned")
            self.db.load("scanned", pa.schema({"content_id": "string"}), batches)
            self.db.run(
                "INSERT INTO wanted SELECT $cache, content_id FROM scanned EXCEPT FROM wanted",
                cache=step.cache_key,
            )


def prune_caches(needs: CacheNeeds, settings: RetentionSettings, sweeper: Sweeper) -> None:
    store, days = needs.store, settings.delete_runs_after_days
    # Old inspections keep their galleries, so their heatmaps go only after they have.
    retired_for = {FeatureCache: GRACE, ScoreCache: days and GRACE + timedelta(days=days)}
    for kind, age in retired_for.items():
        for key in store.folder.names(kind.home):
            cache = kind(store, key)
            _compact(needs.db, cache, key, sweeper)
            for name, part in cache.parts().items():
                if (
                    age
                    and part.mark
                    and sweeper.is_old(part.mark, age)
                    and name not in needs.referred_to
                ):
                    # The mark goes last, or a kill would bring the part back into use.
                    sweeper.delete([part.file])
                    sweeper.delete([part.mark])
    for home in (MODEL_CACHE, CHECKPOINT_CACHE):
        files = (file for file in walk(store.folder, home) if _NAMED_BY_DIGEST.fullmatch(file.name))
        sweeper.delete(f for f in files if sweeper.is_old(f) and f.path not in needs.referred_to)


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
            FROM cached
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
