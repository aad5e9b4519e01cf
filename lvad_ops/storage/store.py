"""The store, which holds runs and the outputs of their steps."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, product
from typing import TypeVar, get_args

from lvad_ops.errors import InputError, Pruned
from lvad_ops.storage.folder import OUTPUT_MARKER, Folder
from lvad_ops.storage.migration import HEATMAPS, move_heatmaps
from lvad_ops.storage.names import check_name
from lvad_ops.storage.records import Origin, Pipeline, Record, Run, Step

R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=Step)

# Matches what `new_attempt` gives.
ATTEMPT = r"[0-9]{8}T[0-9]{6}\.[0-9]{6}Z-[0-9a-f]{8}"

_OWN_FOLDERS = ("runs", "cache", "models", "datasets", HEATMAPS)
# Named to sort after the marker, as scans of a bucket expect.
_FORMAT_FILE = "runs/.store.json"


class Store:
    """Reads and writes the runs and steps in a folder.

    Each attempt at a step writes to a folder of its own, so no step's output is ever overwritten.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def start_run(self, name: str, pipeline: Pipeline, origin: Origin) -> Run:
        """Record a new run, and set the store up if it is new.

        Runs are ordered by their start time, even if one of their steps is repeated later.
        """
        check_name(name)
        self.refuse_newer_format()
        is_new = not self.exists()
        self.claim_folders()
        if is_new:
            self._set_up()
        if pipeline == "inspect":
            move_heatmaps(self.folder)
        started = datetime.now(UTC)
        location = f"runs/{name}/{pipeline}/{_stamp(started)}-{_origin_key(origin)}"
        run = Run(name=name, pipeline=pipeline, origin=origin, started=started, location=location)
        self.folder.write(f"{location}/run.json", run.to_bytes())
        return run

    def claim_folders(self) -> None:
        """Mark the top-level folders as the store's own.

        Call this before writing to them, because an unmarked folder that holds files is refused.
        """
        for folder in _OWN_FOLDERS:
            self._claim(folder)

    def exists(self) -> bool:
        """Return whether a store has been set up in the folder."""
        return self.folder.exists(_FORMAT_FILE)

    def refuse_newer_format(self) -> None:
        """Raise `InputError` if a newer release wrote the store, so that it is left unchanged."""
        with suppress(FileNotFoundError):
            self.read_record(_FORMAT_FILE, Record)

    def hold(self, run_location: str) -> None:
        """Mark a run as in use, so that pruning spares it and the runs that it depends on."""
        self.refuse_newer_format()
        if self.folder.exists(f"{run_location}/run.json"):
            self.folder.write(f"{run_location}/held", b"")

    def run_of(self, step: Step) -> Run:
        """Read the record of the run that `step` belongs to."""
        return self.run(step.run_location)

    def run(self, location: str) -> Run:
        """Read the record of the run at `location`."""
        return self.read_record(f"{location}/run.json", Run)

    def runs(self, name: str, pipeline: Pipeline, origin: Origin | None = None) -> Iterator[Run]:
        """Yield the runs of a name and pipeline, newest first. `origin` selects one DAG run's."""
        for location in self._run_locations(name, pipeline, origin):
            # A run's folder appears a moment before its record.
            with suppress(FileNotFoundError):
                yield self.run(location)

    def runs_of(self, origin: Origin) -> Iterator[Run]:
        """Yield, for each name and pipeline, the last run that the DAG run `origin` started."""
        for name, pipeline in product(self.folder.names("runs"), get_args(Pipeline)):
            yield from islice(self.runs(name, pipeline, origin), 1)

    def new_step(self, run_location: str, kind: type[Step]) -> str:
        """Return a location for a new attempt at a step. Readers ignore it until `commit`."""
        return f"{run_location}/{kind.kind}/{new_attempt()}"

    def commit(self, step: S) -> S:
        """Write a step's record, which makes the step visible to readers, and return the step."""
        self.folder.write(step.file("manifest.json"), step.to_bytes())
        return step

    def step(self, location: str, kind: type[S]) -> S:
        """Read the record at `location`, or raise `InputError` if no such step is there."""
        if location.split("/")[-2:-1] != [kind.kind]:
            raise InputError(f"Expected the output of a {kind.kind} step, but got {location!r}.")
        try:
            return self.read_record(f"{location}/manifest.json", kind)
        except FileNotFoundError:
            raise InputError(
                f"The store at {self.folder} has no {location}. All tasks of a run need the same "
                "store, in a place that every worker can reach."
            ) from None

    def steps(
        self,
        name: str,
        pipeline: Pipeline,
        kind: type[S],
        origin: Origin | None = None,
        before: Run | None = None,
    ) -> Iterator[S]:
        """Yield each run's last committed step of a kind, newest run first.

        `origin` selects the runs of one DAG run, and `before` those that started before a run.
        """
        for run in self._run_locations(name, pipeline, origin):
            if (before is None or run < before.location) and (step := self.latest(run, kind)):
                yield step

    def latest(self, run_location: str, kind: type[S]) -> S | None:
        """Return a run's last committed step of a kind, or None if it has none."""
        attempts = f"{run_location}/{kind.kind}"
        for attempt in reversed(self.folder.names(attempts)):
            if self.folder.exists(f"{attempts}/{attempt}/manifest.json"):
                return self.step(f"{attempts}/{attempt}", kind)
        return None

    def read(self, path: str) -> bytes:
        """Read a step's output file, or raise `Pruned` if it has been deleted."""
        try:
            return self.folder.read(path)
        except FileNotFoundError:
            raise Pruned(self.folder.locate(path)) from None

    def read_record(self, path: str, kind: type[R]) -> R:
        """Read the JSON record at `path` as an instance of `kind`."""
        return kind.from_bytes(self.folder.read(path), self.folder.locate(path))

    def _run_locations(self, name: str, pipeline: Pipeline, origin: Origin | None) -> list[str]:
        runs, ending = f"runs/{name}/{pipeline}", _origin_key(origin) if origin else ""
        return [
            f"{runs}/{run}" for run in reversed(self.folder.names(runs)) if run.endswith(ending)
        ]

    def _set_up(self) -> None:
        probe = f"runs/.probe-{uuid.uuid4().hex}.tmp"
        overwrites = self.folder.create(probe, b"first") and self.folder.create(probe, b"second")
        self.folder.delete(probe)
        if overwrites:
            raise InputError(
                f"The storage at {self.folder} ignores conditional writes (If-None-Match), so "
                "one reviewer or promotion could overwrite another. Upgrade it, or use another."
            )
        self.folder.create(_FORMAT_FILE, Record().to_bytes())

    def _claim(self, folder: str) -> None:
        """Mark one folder as the store's, unless it already holds other files.

        The marker hides a folder from scans, so it must never be put in one of the user's.
        """
        marker = f"{folder}/{OUTPUT_MARKER}"
        if self.folder.exists(marker):
            return
        # Asked again, because another run may have claimed and used it just now.
        if self.folder.names(folder) and not self.folder.exists(marker):
            raise InputError(
                f"{self.folder.locate(folder)} holds files that are not this store's. "
                "Give the store a folder of its own."
            )
        self.folder.create(marker, b"")


def new_attempt() -> str:
    """Return a unique name that sorts by the time of its creation."""
    return f"{_stamp(datetime.now(UTC))}-{uuid.uuid4().hex[:8]}"


def _stamp(moment: datetime) -> str:
    return moment.strftime("%Y%m%dT%H%M%S.%fZ")


def _origin_key(origin: Origin) -> str:
    return hashlib.sha256(f"{origin.dag_id}\n{origin.run_id}".encode()).hexdigest()[:12]
