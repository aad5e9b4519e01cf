"""Reviewers' decisions about a data set's images. Records are only ever added."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.folder import Folder
from lvad_ops.settings import check_name
from lvad_ops.store.records import Record
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace

Action = Literal["keep", "remove", "relabel"]

# What stands for each content.
DECIDED = pa.schema(
    {
        "content_id": pa.string(),
        # "keep", "remove" or null.
        "image": pa.string(),
        "new_label": pa.string(),
        "may_repeat": pa.bool_(),
        "may_leak": pa.bool_(),
        # Where only some of the files with this content were removed.
        "spare": pa.list_(pa.string()),
        "staying": pa.list_(pa.string()),
        "removal": pa.string(),
    }
)


class Target(BaseModel):
    content_id: str
    # The file as the reviewer saw it. The decision follows the content, wherever that moves.
    path: str
    issues: tuple[str, ...] = ()
    # For a removal: the files with the same bytes that were not chosen.
    staying: tuple[str, ...] = ()


class Decision(Record):
    number: int
    action: Action | Literal["undo"]
    by: str
    at: datetime
    targets: tuple[Target, ...] = ()
    label: str | None = None
    undoes: int | None = None


class Decisions:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._root = f"datasets/{check_name(name)}/decisions"

    def count(self) -> int:
        return len(self._entries())

    def history(self, up_to: int | None = None, after: int = 0) -> list[Decision]:
        """Oldest first."""
        entries = sorted(self._entries(), key=lambda entry: entry["name"])[after:up_to]

        def read(entry: dict[str, Any]) -> Decision:
            return _read(self._store.folder, f"{self._root}/{entry['name']}", repr(entry))

        return list(threaded_map(read, entries, threads=READ_THREADS))

    def standing(self, up_to: int | None = None, after: int = 0) -> list[Decision]:
        history = self.history(up_to, after)
        undone = {decision.undoes for decision in history}
        return [d for d in history if d.action != "undo" and d.number not in undone]

    def add(
        self, action: Action, targets: list[Target], by: str, label: str | None = None
    ) -> Decision:
        label = unicodedata.normalize("NFC", (label or "").strip()) or None
        if (action == "relabel") != (label is not None):
            raise InputError("Relabelling needs a label, and nothing else takes one.")
        if not targets:
            raise InputError("None of these files could be read, so there is nothing to decide on.")
        return self._append(action=action, targets=targets, by=by, label=label)

    def undo(self, by: str, number: int | None = None) -> Decision:
        """The decision of that number, or else the last that stands. Returns it."""
        standing = [
            d for d in self.standing(after=max(0, (number or 0) - 1)) if number in (None, d.number)
        ]
        if not standing:
            which = "decision" if number is None else f"decision {number}"
            raise InputError(f"{self._name} has no {which} to undo.")
        self._append(action="undo", undoes=standing[-1].number, by=by)
        return standing[-1]

    def load(self, db: Workspace, up_to: int | None = None) -> None:
        """Make the table `decided`. Later decisions override earlier ones."""
        states: dict[str, dict[str, Any]] = defaultdict(dict)
        for decision in self.standing(up_to):
            for target in decision.targets:
                _apply(decision, target, states[target.content_id])
        db.load_rows("decided", DECIDED, ({"content_id": k, **v} for k, v in states.items()))

    def _append(self, **fields: Any) -> Decision:
        while True:
            decision = Decision(number=self.count() + 1, at=datetime.now(UTC), **fields)
            if self._store.folder.create(self._path(decision.number), decision.to_bytes()):
                return decision

    def _entries(self) -> list[dict[str, Any]]:
        with suppress(FileNotFoundError):
            return [
                e for e in self._store.folder.entries(self._root) if e["name"].endswith(".json")
            ]
        return []

    def _path(self, number: int) -> str:
        return f"{self._root}/{number:09}.json"


@lru_cache(maxsize=20_000)
def _read(folder: Folder, path: str, _listed_as: str) -> Decision:
    """Records never change, and pages ask for thousands. A store made anew lists them otherwise."""
    return Store(folder).read_record(path, Decision)


def _apply(decision: Decision, target: Target, state: dict[str, Any]) -> None:
    if decision.action == "relabel":
        state["new_label"] = decision.label
        if state.get("image") == "remove":
            state["image"] = None
    elif decision.action == "keep":
        state["image"] = "keep"
        # Keeping a blurry image says nothing of a copy that later leaks into the test split.
        if {"duplicate", "near_duplicate"} & set(target.issues):
            state["may_repeat"] = True
        if "leak" in target.issues:
            state["may_leak"] = True
        if target.path in state.get("spare", ()):
            state["spare"].remove(target.path)
            state["staying"].append(target.path)
    else:
        state["removal"] = f"removed by {decision.by} on {decision.at:%Y-%m-%d}"
        if target.staying:
            state["staying"] = list(target.staying)
            state.setdefault("spare", []).append(target.path)
        else:
            state["image"] = "remove"
