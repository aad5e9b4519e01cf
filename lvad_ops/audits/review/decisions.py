"""Reviewers' decisions about a data set's images. Records are only ever added."""

from __future__ import annotations

import gzip
import hashlib
import re
import unicodedata
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from more_itertools import chunked
from pydantic import BaseModel, TypeAdapter

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.names import check_name
from lvad_ops.storage.numbering import count_without_gaps
from lvad_ops.storage.records import Record
from lvad_ops.storage.store import Store
from lvad_ops.storage.walking import File, walk

Action = Literal["keep", "remove", "relabel"]
PACK_SIZE = 200


class Target(BaseModel):
    content_id: str
    # The file as the reviewer saw it. The decision follows the content, wherever that moves.
    path: str
    issues: tuple[str, ...] = ()
    source_label: str | None = None
    # The files with the same bytes that were not chosen, and those that were already removed.
    # Only the first target of each content lists them.
    staying: tuple[str, ...] = ()
    removed_before: tuple[str, ...] = ()


class Decision(Record):
    number: int
    action: Action | Literal["accept", "undo"]
    by: str
    at: datetime
    targets: tuple[Target, ...] = ()
    label: str | None = None
    undoes: int | None = None
    # For an acceptance: the run whose gate it waives.
    audit: str | None = None
    # Whether it keeps images of a batch that the gate had refused.
    keeps_drifted: bool = False
    # The first release kept and relabelled all files with the same bytes.
    per_file: bool = False

    @property
    def is_waiver(self) -> bool:
        """Whether it lets later audits pass that would otherwise have failed."""
        return self.action == "accept" or self.keeps_drifted


_PACK = TypeAdapter(list[Decision])


def standing_in(history: Sequence[Decision]) -> list[Decision]:
    """The decisions that have not been undone."""
    undone = {decision.undoes for decision in history}
    return [d for d in history if d.action != "undo" and d.number not in undone]


class Decisions:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._root = f"datasets/{check_name(name)}/decisions"
        self._packs = f"cache/decisions/{name}"

    def count(self, at_least: int = 0) -> int:
        """`at_least` is how many an earlier audit has seen, which reveals lost last records."""
        return len(self._files(at_least))

    def history(self, up_to: int | None = None, after: int = 0) -> list[Decision]:
        """Oldest first."""
        blocks = list(chunked(self._files(), PACK_SIZE))[after // PACK_SIZE :]
        packs = self._store.folder.names(self._packs) if blocks[1:] else []
        found = (decision for block in blocks for decision in self._read(block, packs))
        return [d for d in found if after < d.number and (up_to is None or d.number <= up_to)]

    def pack(self) -> None:
        """Copy each full block of records into one cache file, which is quicker to fetch."""
        folder, packs = self._store.folder, self._store.folder.names(self._packs)
        blocks = [block for block in chunked(self._files(), PACK_SIZE) if len(block) == PACK_SIZE]
        for outdated in set(packs) - set(map(_pack_name, blocks)):
            folder.delete(f"{self._packs}/{outdated}")
        for block in blocks:
            if not self._unpack(block, packs):
                data = _PACK.dump_json(self._read(block, []))
                folder.write(f"{self._packs}/{_pack_name(block)}", gzip.compress(data))

    def standing(self, up_to: int | None = None, after: int = 0) -> list[Decision]:
        return standing_in(self.history(up_to, after))

    def accept(self, audit: str, targets: list[Target], by: str) -> Decision:
        """Record that the run at `audit` is accepted, with its drifted batch if it has one."""
        return self._append(action="accept", audit=audit, targets=targets, by=by)

    def add(
        self,
        action: Action,
        targets: list[Target],
        by: str,
        label: str | None = None,
        keeps_drifted: bool = False,
    ) -> Decision:
        label = unicodedata.normalize("NFC", (label or "").strip()) or None
        if (action == "relabel") != (label is not None):
            raise InputError("Relabelling needs a label, and nothing else takes one.")
        if not targets:
            raise InputError("None of these files could be read, so there is nothing to decide on.")
        return self._append(
            action=action,
            targets=targets,
            by=by,
            label=label,
            keeps_drifted=keeps_drifted,
            per_file=True,
        )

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

    def _append(self, **fields: Any) -> Decision:
        self._store.refuse_newer_format()
        while True:
            decision = Decision(number=self.count() + 1, at=datetime.now(UTC), **fields)
            if self._store.folder.create(self._path(decision.number), decision.to_bytes()):
                return decision

    def _files(self, at_least: int = 0) -> list[File]:
        files: list[File] = []

        def numbers() -> list[int]:
            listed = walk(self._store.folder, self._root)
            files[:] = (file for file in listed if re.fullmatch(r"[0-9]{9}\.json", file.name))
            return [int(file.name.removesuffix(".json")) for file in files]

        count_without_gaps(numbers, lambda n: self._store.folder.locate(self._path(n)), at_least)
        return files

    def _read(self, block: list[File], packs: list[str]) -> list[Decision]:
        def read(file: File) -> Decision:
            return _read(self._store.folder, file.path, repr(file.details))

        return self._unpack(block, packs) or list(threaded_map(read, block, threads=READ_THREADS))

    def _unpack(self, block: list[File], packs: list[str]) -> list[Decision]:
        """None if the block has no pack, or a damaged one."""
        if (name := _pack_name(block)) in packs:
            with suppress(OSError, EOFError, zlib.error):
                data = self._store.folder.read(f"{self._packs}/{name}")
                return _PACK.validate_json(gzip.decompress(data))
        return []

    def _path(self, number: int) -> str:
        return f"{self._root}/{number:09}.json"


def _pack_name(block: list[File]) -> str:
    """Records that were deleted and made anew must not meet the old ones' pack."""
    listed = repr([(file.name, file.size, file.modified) for file in block])
    return f"{hashlib.sha256(listed.encode()).hexdigest()[:32]}.json.gz"


@lru_cache(maxsize=20_000)
def _read(folder: Folder, path: str, _listed_as: str) -> Decision:
    """Records never change, and pages ask for thousands. A store made anew lists them otherwise."""
    return Store(folder).read_record(path, Decision)
