"""Prunes a whole store. It is safe beside running tasks, and may be stopped at any point."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, product
from typing import get_args

from lvad_ops.errors import InputError
from lvad_ops.progress import Progress
from lvad_ops.settings import RetentionSettings
from lvad_ops.stages.retention.caches import prune_caches
from lvad_ops.stages.retention.runs import thin_runs
from lvad_ops.stages.retention.sweeper import Sweeper, is_draft
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.records import Pipeline
from lvad_ops.store.store import Store
from lvad_ops.walking import walk

_LAST_PRUNED = "cache/last-pruned"


@dataclass(frozen=True)
class Deleted:
    files: int
    bytes: int


def prune(store: Store, settings: RetentionSettings) -> Deleted:
    if not store.exists():
        raise InputError(f"There is no store at {store.folder}.")
    Progress("Pruning the store")
    sweeper = Sweeper(store.folder)
    places = product(store.folder.names("runs"), get_args(Pipeline))
    whole_runs = chain.from_iterable(
        thin_runs(store, name, pipeline, settings, sweeper) for name, pipeline in places
    )
    prune_caches(store, whole_runs, sweeper)
    for name in store.folder.names("datasets"):
        Decisions(store, name).pack()
    if store.folder.is_local:
        for home in ("cache", "models", "datasets"):
            sweeper.delete(f for f in walk(store.folder, home) if is_draft(f) and sweeper.is_old(f))
    store.folder.write(_LAST_PRUNED, _today())
    return Deleted(sweeper.files, sweeper.bytes)


def prune_daily(store: Store, settings: RetentionSettings) -> Deleted:
    """Every run of every DAG asks, and the first of each day does the work."""
    with suppress(FileNotFoundError):
        if store.folder.read(_LAST_PRUNED) == _today():
            return Deleted(0, 0)
    return prune(store, settings)


def _today() -> bytes:
    return datetime.now(UTC).date().isoformat().encode()
