"""Append-only records of a model's versions, its live version and its held-out images."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Literal, cast

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.defects.records import Evaluation, Metrics, Promotion, Selection, Training
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.errors import InputError
from lvad_ops.methods.calibration import Calibration
from lvad_ops.methods.holdout import Role
from lvad_ops.scans.records import BitDepths
from lvad_ops.storage.names import check_name, choose_name
from lvad_ops.storage.numbering import count_without_gaps
from lvad_ops.storage.records import Record, run_location_of
from lvad_ops.storage.store import R, Store


class Version(Record):
    """A trained model, with the images, settings and metrics that it came from."""

    version: str
    created: datetime
    model: str
    model_digest: str
    # The steps that hold its images and its pseudo-defects.
    selection: str
    samples: str
    images: dict[str, int]
    bit_depth: int | None
    bit_depths: BitDepths | None = None
    settings: RetrainSettings
    calibration: Calibration
    metrics: Metrics
    # Set if only its threshold is new: the trained version that it has the weights of, and the
    # digest of that version's model.
    weights_of: str | None = None
    weights_digest: str | None = None

    @property
    def weights(self) -> str:
        """Identifies the scores that this version gives, whatever its threshold is."""
        return self.weights_digest or self.model_digest


Reason = Literal["promotion", "rollback", "threshold"]


class Change(Record):
    """What made a version live. The highest-numbered change is in effect."""

    number: int
    version: str
    reason: Reason
    by: str
    at: datetime
    # Whether the task that made it updates the model's asset. A watcher does that for the others.
    # The first release had no watcher, so its changes are not announced late.
    announced: bool = True


def model_names(store: Store) -> list[str]:
    """Return the names in the store that have at least one model version."""
    return [name for name in store.folder.names("models") if Models(store, name).versions()]


class Models:
    """The versions of one name's model."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._folder, self.name = store, store.folder, name
        self._root = f"models/{check_name(name)}"

    def versions(self) -> list[Version]:
        """Return all versions, oldest first."""
        return self._all("versions", Version)

    def newest(self) -> Iterator[Version]:
        """Yield the versions newest first, reading each only when it is needed."""
        return (self.version(f"v{number}") for number in reversed(self._numbers("versions")))

    def version(self, version: str) -> Version:
        """Read a version by its name, such as "v3" or "3", or raise `InputError`."""
        number = re.fullmatch(r"v?([0-9]{1,9})", version)
        if not number or not self._folder.exists(path := self._path("versions", int(number[1]))):
            # If the record is lost, this says so.
            self._numbers("versions")
            raise InputError(f"{self.name} has no version {version}.")
        return self._store.read_record(path, Version)

    def register(self, training: Training, selection: Selection, metrics: Metrics) -> Version:
        """Give a trained model the next version, or the one that it already has."""
        version = Version(
            version="",
            created=datetime.now(UTC),
            model=training.model,
            model_digest=training.model_digest,
            selection=selection.location,
            samples=training.samples,
            images=selection.roles,
            bit_depth=selection.bit_depth,
            bit_depths=selection.bit_depths,
            settings=selection.settings,
            calibration=training.calibration,
            metrics=metrics,
        )
        return self.add(version)

    def add(self, unnumbered: Version) -> Version:
        """Record a version under the next number, unless its model file already has one."""
        while True:
            known = self.versions()
            if existing := [version for version in known if version.model == unnumbered.model]:
                return existing[0]
            version = unnumbered.model_copy(update={"version": f"v{len(known) + 1}"})
            if self._folder.create(self._path("versions", len(known) + 1), version.to_bytes()):
                return version

    def changes(self) -> list[Change]:
        """Return every change of the live version, oldest first."""
        return self._all("live", Change)

    def live_change(self) -> Change | None:
        """Return the last change of the live version, or None if no version has been live."""
        numbers = self._numbers("live")
        return self._change(numbers[-1]) if numbers else None

    def live(self) -> Version | None:
        """Return the live version, or None if there is none."""
        change = self.live_change()
        return self.version(change.version) if change else None

    def make_live(
        self, version: str, *, after: int, reason: Reason, by: str, announced: bool = False
    ) -> Change:
        """Make `version` live, provided that change number `after` is still the last one.

        Raise `InputError` if another version went live in the meantime, so that none is overridden.
        """
        model = self.version(version).model
        self._store.hold(run_location_of(model))
        if not self._folder.exists(model):
            raise InputError(f"{version} was never live, and its model was deleted with its run.")
        change = Change(
            number=after + 1,
            version=version,
            reason=reason,
            by=by,
            at=datetime.now(UTC),
            announced=announced,
        )
        self._folder.create(self._path("live", change.number), change.to_bytes())
        standing = self.live_change()
        assert standing is not None
        if standing.version != version:
            raise InputError(
                f"{version} was not made live: {standing.version} went live in the meantime."
            )
        return standing

    def roll_back(self, by: str, to: str | None = None) -> Change:
        """Make the version `to` live, or by default the one that the live model replaced."""
        changes = self.changes()
        if to is None:
            # Replayed as a stack, so that a version that was itself withdrawn never comes back.
            line: list[str] = []
            for change in changes:
                line = line[: line.index(change.version)] if change.version in line else line
                line.append(change.version)
            if len(line) < 2:
                raise InputError(f"{self.name} has no earlier live version to return to.")
            to = line[-2]
        return self.make_live(
            self.version(to).version, after=len(changes), reason="rollback", by=by
        )

    def held_out(self) -> dict[str, Role]:
        """Return the role of each content id that is held out although its hash says to train."""
        entries = (name.split(".") for name in self._folder.names(f"{self._root}/held-out"))
        return {content_id: cast(Role, role) for content_id, role in entries}

    def hold_out(self, roles: Mapping[str, Role]) -> None:
        """Record that these content ids keep their held-out roles in every later training."""
        for content_id, role in roles.items():
            self._folder.create(f"{self._root}/held-out/{content_id}.{role}", b"")

    def _all(self, kind: str, record: type[R]) -> list[R]:
        paths = (self._path(kind, number) for number in self._numbers(kind))
        read = partial(self._store.read_record, kind=record)
        return list(threaded_map(read, paths, threads=READ_THREADS))

    def _change(self, number: int) -> Change:
        return self._store.read_record(self._path("live", number), Change)

    def _numbers(self, kind: str) -> range:
        def listed() -> list[int]:
            names = self._folder.names(f"{self._root}/{kind}")
            return [int(name[:-5]) for name in names if re.fullmatch(r"[0-9]+\.json", name)]

        def locate(number: int) -> str:
            return self._folder.locate(self._path(kind, number))

        return range(1, count_without_gaps(listed, locate, self._known_to_exist(kind)) + 1)

    def _known_to_exist(self, kind: str) -> int:
        """Return the highest record number that the last evaluated run refers to.

        Losing the last record leaves no gap in the numbers, so only this reveals it.
        """
        last = next(self._store.steps(self.name, "retrain", Evaluation), None)
        if last is None:
            return 0
        if kind == "versions":
            return int(last.version.removeprefix("v"))
        promoted = self._store.latest(last.run_location, Promotion)
        return last.against_change + bool(promoted and promoted.evaluation == last.location)

    def _path(self, kind: str, number: int) -> str:
        return f"{self._root}/{kind}/{number:06}.json"


def choose_model(store: Store, name: str | None, *, need_live: bool = True) -> Models:
    """Return the versions of `name`, or those of the store's only model if `name` is None."""
    names = [n for n in model_names(store) if not need_live or Models(store, n).live_change()]
    if not names:
        raise InputError(
            f"There is no live model in {store.folder}. Make one with `lvad-ops train`."
        )
    return Models(store, choose_name(name, names, "models", "has no live model"))
