"""Decides which runs are kept whole, and deletes files from the others."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

from lvad_ops.audits.history.earlier_audits import find_baseline, last_accepted
from lvad_ops.audits.records import Fit
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.records import Selection
from lvad_ops.defects.versions import Models
from lvad_ops.retention.sweeper import Sweeper, is_draft
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.records import Pipeline, Stop, run_location_of
from lvad_ops.storage.store import ATTEMPT, Store
from lvad_ops.storage.walking import File, walk

_IN_A_STEP = re.compile(rf"([a-z]+/{ATTEMPT})/.*")
# An audit's intermediate files. Repeating its tasks recreates them, and no task's output names
# them.
_WORKING_FILES = re.compile(
    r"held|scan/.*/(sample|inventory|annotations)\.parquet|plan/.*\.parquet"
    r"|fit/.*/(index|comparisons)\.parquet|score/.*/(neighbours|box-.*)\.parquet"
    r"|check/.*/(clean|findings)\.csv|report/.*/gallery/.*\.parquet"
)


@dataclass(frozen=True)
class RunFiles:
    """The files that were listed in one run's folder."""

    location: str
    # The keys are paths relative to the run's folder.
    files: dict[str, File]

    @property
    def committed(self) -> set[str]:
        """The run's committed steps, each as `<kind>/<attempt>`."""
        ending = "/manifest.json"
        return {path.removesuffix(ending) for path in self.files if path.endswith(ending)}

    @property
    def kinds(self) -> set[str]:
        return {step.partition("/")[0] for step in self.committed}

    @property
    def newest(self) -> File:
        return max(self.files.values(), key=lambda file: file.modified)


def thin_runs(
    store: Store, name: str, pipeline: Pipeline, settings: RetentionSettings, sweeper: Sweeper
) -> Iterator[RunFiles]:
    """Delete the expendable files of a name's runs, and yield the runs that are kept whole.

    The images of the yielded runs must stay in the cache.
    """
    whole = _needed_whole(store, name, pipeline, settings.keep_whole_runs, sweeper)
    days = settings.delete_runs_after_days
    behind_models = _behind_live_versions(store, name) if days else set()
    # Listed again, so that a task that has begun in the meantime is seen.
    for run in _runs(store, name, pipeline):
        in_use = not sweeper.is_old(run.newest)
        if not in_use:
            sweeper.delete(_leftovers(store, run))
        if run.location in whole or (in_use and pipeline == "audit"):
            yield run
        elif days and run.location not in behind_models and _has_expired(store, run, days, sweeper):
            steps = tuple(f"{step}/" for step in run.committed)
            results = (file for path, file in run.files.items() if path.startswith(steps))
            sweeper.delete(file for file in results if file.name != "manifest.json")
            sweeper.delete(file for path, file in run.files.items() if path == "held")
        # An inspection's heatmaps are evidence, of images that have often been moved on.
        elif pipeline == "audit":
            sweeper.delete(f for path, f in run.files.items() if _WORKING_FILES.fullmatch(path))
            if Fit.kind in run.kinds:
                # The scan has been completed, so a repeat does not need its first table.
                sweeper.delete(f for f in run.files.values() if f.name == "listed.parquet")


def _runs(store: Store, name: str, pipeline: Pipeline) -> Iterator[RunFiles]:
    """Yield the files of each run of a name and pipeline, oldest run first."""
    listed = walk(store.folder, f"runs/{name}/{pipeline}")
    for location, files in groupby(listed, lambda file: run_location_of(file.path)):
        run = RunFiles(location, {file.path.removeprefix(f"{location}/"): file for file in files})
        if "run.json" in run.files:
            yield run


def _needed_whole(
    store: Store, name: str, pipeline: Pipeline, newest: int, sweeper: Sweeper
) -> set[str]:
    """Return the locations of the newest runs, and of those that a next or current run reads."""
    recent: deque[str] = deque(maxlen=newest)
    last_with: dict[str, str] = {}
    # Of a series of runs in use, the later ones read only the earlier, or what those read.
    first_in_use, follows_one_in_use = [], False
    for run in _runs(store, name, pipeline):
        recent.append(run.location)
        last_with |= dict.fromkeys(run.kinds - {Stop.kind}, run.location)
        in_use = not sweeper.is_old(run.newest)
        if in_use and not follows_one_in_use:
            first_in_use.append(run.location)
        follows_one_in_use = in_use
    needed = {*recent, *last_with.values()}
    if pipeline == "audit":
        for before in (None, *map(store.run, first_in_use)):
            read = (
                last_accepted(store, name, before),
                next(store.steps(name, pipeline, Checks, before=before), None),
                find_baseline(store, name, before),
            )
            needed |= {step.run_location for step in read if step}
    return needed


def _behind_live_versions(store: Store, name: str) -> set[str]:
    """Return the runs that trained any version that was ever live, and the audits they used."""
    models = Models(store, name)
    been_live = {change.version for change in models.changes()}
    selections = [
        version.selection for version in models.versions() if version.version in been_live
    ]
    audits = [store.step(selection, Selection).audit for selection in selections]
    return set(map(run_location_of, selections + audits))


def _has_expired(store: Store, run: RunFiles, days: int, sweeper: Sweeper) -> bool:
    # A rollback holds its version's run first, and may have done so since the listing.
    return sweeper.is_old(run.newest, timedelta(days=days)) and all(
        sweeper.is_old(file) for file in walk(store.folder, run.location)
    )


def _leftovers(store: Store, run: RunFiles) -> Iterator[File]:
    """Yield the files of a run that interrupted writes and uncommitted attempts left behind."""
    committed = run.committed
    for path, file in run.files.items():
        step = _IN_A_STEP.fullmatch(path)
        if is_draft(file) or (
            step
            and step[1] not in committed
            and not store.folder.exists(f"{run.location}/{step[1]}/manifest.json")
        ):
            yield file
