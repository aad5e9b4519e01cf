"""Compacts the caches, and deletes what none of the runs that are kept whole needs."""

from __future__ import annotations

import re
from collections import defaultdict
from datetime import timedelta
from typing import Any

import pyarrow as pa
from more_itertools import unique_everseen

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import MODEL_CACHE, Fit, Plan
from lvad_ops.defects.inspection.records import Inspection, ScoreCache
from lvad_ops.retention.runs import RunFiles
from lvad_ops.retention.sweeper import GRACE, Sweeper, is_draft
from lvad_ops.scans.completion import latest_attempt
from lvad_ops.scans.records import Scan
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.checkpoints import CHECKPOINT_CACHE
from lvad_ops.storage.parts import PartCache
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace, read_batches
from lvad_ops.storage.walking import walk

# Fewer small parts than this cost less to read than to rewrite.
MIN_PARTS_TO_MERGE = 8
_CONTENTS = pa.schema({"content_id": "string"})
_NAMED_BY_DIGEST = re.compile(r"([0-9a-f]{64}|[0-9]{9}\.[0-9a-f]{16})\.safetensors")


class CacheNeeds:
    """Collects the cache entries that are needed by the runs that are kept whole."""

    def __init__(self, store: Store, db: Workspace) -> None:
        self.store, self.db = store, db
        # The names of parts, and the paths of class models.
        self.referred_to: set[str] = set()
        # The `content_id` of each image that the cache with each key must keep.
        self.wanted: dict[str, Relation] = defaultdict(lambda: db.from_rows(_CONTENTS, []))

    def add(self, run: RunFiles) -> None:
        """Note the images, cache parts and class models that `run` refers to."""
        for step in run.committed:
            kind, location = step.partition("/")[0], f"{run.location}/{step}"
            if kind == Plan.kind:
                plan = self.store.step(location, Plan)
                tables = (f.path for f in run.files.values() if not is_draft(f))
                self._want(plan, *(path for path in tables if path.startswith(plan.identities)))
            elif kind == Inspection.kind:
                self._want(self.store.step(location, Inspection))
            elif kind == Fit.kind:
                fit = self.store.step(location, Fit)
                self.referred_to.update(c.model for c in fit.classes + fit.box_classes)
            if index := run.files.get(f"{step}/index.parquet"):
                for batch in read_batches(self.store.folder, index.path, ["part"]):
                    self.referred_to.update(batch["part"].unique().to_pylist())

    def _want(self, step: Plan | Inspection, *identities: str) -> None:
        """`identities` are the tables on the files that the step's scan left unread."""
        files = latest_attempt(self.store, self.store.step(step.scan, Scan)).files
        if self.store.folder.exists(files):
            batches = (
                batch
                for table in (files, *identities)
                for batch in read_batches(self.store.folder, table, ["content_id"])
            )
            scanned = self.db.from_batches(_CONTENTS, batches)
            before = self.wanted[step.cache_key]
            self.wanted[step.cache_key] = self.db.table(
                "FROM known UNION FROM scanned WHERE content_id IS NOT NULL",
                known=before,
                scanned=scanned,
            )
            self.db.drop(before, scanned)


def prune_caches(needs: CacheNeeds, settings: RetentionSettings, sweeper: Sweeper) -> None:
    """Compact each cache, and delete the old parts, models and checkpoints that no run needs."""
    store, days = needs.store, settings.delete_runs_after_days
    # Old inspections keep their galleries, so their heatmaps go only after they have.
    retired_for = {FeatureCache: GRACE, ScoreCache: days and GRACE + timedelta(days=days)}
    for kind, age in retired_for.items():
        for key in store.folder.names(kind.home):
            cache = kind(store, key)
            _compact(needs, cache, needs.wanted[key], sweeper)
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


def _compact(needs: CacheNeeds, cache: PartCache, wanted: Relation, sweeper: Sweeper) -> None:
    """Copy the wanted rows of small and sparse parts into full ones, and then retire them.

    Of an image's copies, those that a run refers to are wanted, as its next run looks only there.
    """
    db = needs.db
    cached = cache.catalogue(db, cache.in_use())
    sparse = db.rows(
        """
        WITH marked AS (
            SELECT part, "row", NOT transient AND split_part(image_id, '@', 1) IN (
                SELECT content_id FROM wanted
            ) AND (part IN (SELECT unnest($referred_to::VARCHAR[])) OR row_number() OVER (
                PARTITION BY image_id ORDER BY transient, error NULLS FIRST, part
            ) = 1) AS is_wanted
            FROM cached
        )
        SELECT part, count(*) AS size,
               coalesce(list("row" ORDER BY "row") FILTER (is_wanted), []) AS rows
        FROM marked GROUP BY part HAVING 2 * len(rows) < $full ORDER BY part
        """,
        cached=cached,
        wanted=wanted,
        referred_to=list(needs.referred_to),
        full=cache.images_per_part,
    )
    listed = cache.parts()
    old = [p for p in sparse if p["part"] in listed and sweeper.is_old(listed[p["part"]].file)]
    db.drop(cached)
    if len(old) < MIN_PARTS_TO_MERGE:
        old = [part for part in old if 2 * len(part["rows"]) < part["size"]]
    rows = (row for part in old for row in _wanted_rows(cache, part))
    cache.write_merged(unique_everseen(rows, lambda row: (row["image_id"], row["error"])))
    for part in old:
        cache.retire(part["part"])


def _wanted_rows(cache: PartCache, part: dict[str, Any]) -> list[dict[str, Any]]:
    return cache.rows(part["part"], part["rows"]) if part["rows"] else []
