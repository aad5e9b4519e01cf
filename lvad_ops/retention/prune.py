"""Prunes a whole store. It is safe beside running tasks, and may be stopped at any point."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from itertools import product
from typing import get_args

from pyarrow import ArrowInvalid

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.errors import InputError
from lvad_ops.progress import Progress
from lvad_ops.report.latest import latest_path
from lvad_ops.retention.caches import CacheNeeds, prune_caches
from lvad_ops.retention.daily import claim_today, last_keep_whole_runs
from lvad_ops.retention.runs import thin_runs
from lvad_ops.retention.sweeper import Sweeper, is_draft
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.migration import HEATMAPS, move_heatmaps
from lvad_ops.storage.records import Pipeline
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace
from lvad_ops.storage.walking import walk

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PruneSummary:
    """The files and bytes that a pruning deleted, and what it left alone."""

    files: int
    bytes: int
    # The number of runs that were kept whole, because they are recent or needed.
    whole_runs: int
    # A sentence for each name whose runs could not be read.
    problems: list[str]


def prune(store: Store, settings: RetentionSettings) -> PruneSummary:
    """Delete what `settings` does not keep, for every name in the store.

    If a name's runs cannot be read, that is listed under `problems` and the caches are left alone.
    """
    _require(store)
    store.folder.require_writable("runs")
    Progress("Pruning the store")
    move_heatmaps(store.folder)
    sweeper, whole_runs, problems = Sweeper(store.folder), 0, []
    with Workspace() as db:
        needs = CacheNeeds(store, db)
        for name, pipeline in product(store.folder.names("runs"), get_args(Pipeline)):
            # One team's damaged file must not fail the DAGs of all the others.
            try:
                for run in thin_runs(store, name, pipeline, settings, sweeper):
                    needs.add(run)
                    whole_runs += 1
                if pipeline == "audit":
                    Decisions(store, name).pack()
            except (InputError, OSError, ArrowInvalid) as error:
                problems.append(
                    f"The {pipeline} runs of {name}, and so the cache, were not pruned: {error}"
                )
                log.error(problems[-1])
        if not problems:
            prune_caches(needs, settings, sweeper)
    if store.folder.is_local:
        latest = map(latest_path, store.folder.names("runs"))
        for home in ("cache", "models", "datasets", HEATMAPS, *latest):
            sweeper.delete(f for f in walk(store.folder, home) if is_draft(f) and sweeper.is_old(f))
    return PruneSummary(sweeper.files, sweeper.bytes, whole_runs, problems)


def prune_daily(store: Store, settings: RetentionSettings, task: str | None = None) -> PruneSummary:
    """Prune the store, unless another task has done so today or is doing so now.

    `task` identifies the caller across its retries.
    """
    _require(store)
    with claim_today(store.folder, settings.keep_whole_runs, task) as claimed:
        return prune(store, settings) if claimed else PruneSummary(0, 0, 0, [])


def daily_settings(store: Store) -> RetentionSettings:
    """Return settings that keep as many runs whole as the store's last daily pruning did."""
    kept = last_keep_whole_runs(store.folder)
    return RetentionSettings() if kept is None else RetentionSettings(keep_whole_runs=kept)


def _require(store: Store) -> None:
    if not store.exists():
        raise InputError(f"There is no store at {store.folder}.")
    store.refuse_newer_format()
    # Pruning writes too, perhaps to a `cache/` that was deleted or a folder that is new.
    store.claim_folders()
