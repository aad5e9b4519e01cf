"""A cache of per-image results, kept in immutable Parquet files that are called parts."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import chunked

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.storage.store import ATTEMPT, Store, new_attempt
from lvad_ops.storage.tables import Relation, Workspace, create_table, to_batches
from lvad_ops.storage.walking import File, walk

log = logging.getLogger(__name__)

# The stored name of the column that says whether an error is transient. Such an error concerns a
# file and not its content, so it holds only for the run that met it.
TRANSIENT = "passing"
COMMON_FIELDS = (
    ("image_id", pa.string()),
    ("error", pa.string()),
    (TRANSIENT, pa.bool_()),
    ("width", pa.int32()),
    ("height", pa.int32()),
    ("thumbnail", pa.binary()),
)
# Row groups are small, so that one image can be fetched without reading much else.
_ROW_GROUP = 128
# The name that `write_merged` gives a part. An inspection names its parts alike.
_MERGED = rf"{ATTEMPT}-[0-9]+"
# Pruning writes all its new parts before it retires the old ones.
_LONGEST_MERGE = timedelta(days=1)
_UNPARSED = (OSError, ValueError, KeyError, pa.ArrowNotImplementedError)


@dataclass(frozen=True)
class Part:
    """One Parquet file of a cache."""

    file: File
    # An empty file that marks the part as retired. Its modification time says since when.
    mark: File | None


class DamagedPart(Exception):
    """A cache part cannot be parsed, or fails its checksum."""


class PartCache:
    """The base class of the caches that hold one row for each image.

    A subclass sets the folder and the schema. Pruning retires a part before it deletes it: runs
    that already refer to a retired part can still read it, but new runs do not rely on it.
    """

    home: ClassVar[str]
    # Where earlier releases kept the parts. They are read there until they have been moved.
    former_home: ClassVar[str | None] = None
    # The most work that a killed task can lose.
    images_per_part: ClassVar[int]
    # The small columns are adjacent, so that one request fetches them all.
    schema: ClassVar[pa.Schema]
    # The small columns, which `catalogue` reads for every image in the cache.
    catalogued: ClassVar[tuple[str, ...]] = ("image_id", "error", TRANSIENT, "width", "height")

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._folder, self._root = store, store.folder, f"{self.home}/{key}"
        self._former_roots = [f"{self.former_home}/{key}"] if self.former_home else []

    def parts(self) -> dict[str, Part]:
        """List the cache's parts by name, including the retired ones."""
        # Listed in the direction of the move, so that a file that moves meanwhile is not missed.
        files = {
            file.name: file
            for root in (*self._former_roots, self._root)
            for file in walk(self._folder, root)
            if file.path == f"{root}/{file.name}"
        }
        names = (name.removesuffix(".parquet") for name in files if name.endswith(".parquet"))
        return {
            name: Part(files[f"{name}.parquet"], files.get(f"{name}.retired")) for name in names
        }

    def retire(self, part: str) -> None:
        """Mark a part so that new runs no longer rely on it."""
        self._folder.create(f"{self._root}/{part}.retired", b"")

    def rows(self, part: str, numbers: list[int]) -> list[dict[str, Any]]:
        """Return the rows at `numbers` in a part, or none if the part is damaged or missing."""
        with suppress(FileNotFoundError, DamagedPart):
            return list(self._read(part, self.schema.names).take(numbers).to_pylist())
        return []

    def verify(self, parts: set[str], since: datetime | None) -> list[str]:
        """Read those of `parts` that were modified after `since`, and return the damaged ones."""
        suspects = [
            name
            for name, part in self.parts().items()
            if name in parts and (since is None or part.file.modified >= since)
        ]
        first_rows = threaded_map(lambda name: self.rows(name, [0]), suspects, threads=READ_THREADS)
        return [name for name, rows in zip(suspects, first_rows, strict=True) if not rows]

    def write(self, part: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Write `rows` as the part `part`, unless it exists: a run may refer to its rows."""
        if self.former_home:
            # A run that began before an upgrade has not claimed the new home.
            self._store.claim_folders()
        create_table(
            self._folder, self._path(part), self.schema, to_batches(rows, self.schema, _ROW_GROUP)
        )

    def write_merged(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Write rows of parts that are about to be retired, under names that `successors` finds."""
        attempt = new_attempt()
        for number, full in enumerate(chunked(rows, self.images_per_part)):
            self.write(f"{attempt}-{number}", full)

    def images_in(self, part: str) -> int | None:
        """Count a part's images that have no error. Return None if it is missing or damaged."""
        with suppress(FileNotFoundError, DamagedPart):
            return int(self._read(part, ["error"])["error"].null_count)
        return None

    @classmethod
    def catalogue_schema(cls) -> pa.Schema:
        """Return the schema of `catalogue`: the small columns, with `part` and `row`."""
        small = map(cls.schema.field, cls.catalogued)
        fields = [f.with_name("transient") if f.name == TRANSIENT else f for f in small]
        return pa.schema([*fields, ("part", pa.string()), ("row", pa.int32())])

    def in_use(self) -> dict[str, Part]:
        """List the parts that are not retired."""
        return {name: part for name, part in self.parts().items() if not part.mark}

    def successors(self, parts: Collection[str], since: datetime) -> set[str]:
        """Return the parts in use that hold what `parts` held at the time `since`."""
        in_use = self.in_use()
        found = in_use.keys() & parts
        if len(found) == len(parts):
            return found
        merged = (name for name in in_use if re.fullmatch(_MERGED, name))
        return found | {
            name for name in merged if in_use[name].file.modified >= since - _LONGEST_MERGE
        }

    def catalogue(self, db: Workspace, parts: Iterable[str]) -> Relation:
        """List the images in `parts` with `catalogue_schema`. An image may be in several."""

        def entries(part: str) -> list[pa.RecordBatch]:
            try:
                table = self._read(part, list(self.catalogued))
            except (DamagedPart, FileNotFoundError):
                return []
            table = table.append_column("part", pa.repeat(part, len(table)))
            return list(table.append_column("row", [np.arange(len(table))]).to_batches())

        found = threaded_map(entries, parts, threads=READ_THREADS)
        batches = (batch for batches in found for batch in batches)
        return db.from_batches(self.catalogue_schema(), batches)

    def column(self, name: str, images: Iterable[Mapping[str, Any]]) -> list[Any]:
        """Fetch the column `name` for each of `images`, which give their `part` and `row`."""
        places = [(image["part"], image["row"]) for image in images]
        groups = sorted({(part, row // _ROW_GROUP) for part, row in places})

        def fetch(group: tuple[str, int]) -> dict[tuple[str, int], Any]:
            part, first = group[0], group[1] * _ROW_GROUP
            column = self._needed(part, name, group[1])
            rows = [row for row in range(first, first + len(column)) if (part, row) in wanted]
            return {(part, row): column[row - first].as_py() for row in rows}

        wanted = set(places)
        fetched = threaded_map(fetch, groups, threads=READ_THREADS)
        values = {place: value for group in fetched for place, value in group.items()}
        return [values[place] for place in places]

    def _needed(self, part: str, column: str, group: int | None = None) -> pa.ChunkedArray:
        """Read a column that the run cannot do without, or raise `Unavailable`."""
        try:
            return self._read(part, [column], group)[column]
        except (DamagedPart, FileNotFoundError) as error:
            raise Unavailable(
                f"The cache file {self._folder.locate(self._path(part))} is damaged or gone. "
                "The next run will rebuild it."
            ) from error

    def _read(self, part: str, columns: list[str], group: int | None = None) -> pa.Table:
        # The present home is tried last as well, as the part may move between two looks.
        for root in self._former_roots:
            for path in (self._path(part), f"{root}/{part}.parquet"):
                with suppress(FileNotFoundError):
                    return self._read_file(path, columns, group)
        return self._read_file(self._path(part), columns, group)

    def _read_file(self, path: str, columns: list[str], group: int | None) -> pa.Table:
        """Read columns of a part. A damaged part is deleted, so that its images are redone."""
        with suppress(*_UNPARSED), self._folder.open(path, read_ahead=False) as file:
            return _parse(file, columns, group)
        # Arrow reports bad pages and failed reads alike. In memory, only the first can happen.
        whole = pa.BufferReader(self._folder.read(path))
        try:
            return _parse(whole, columns, group)
        except _UNPARSED as error:
            log.warning("Deleting the damaged cache file %s: %s", path, error)
            # A reader of a read-only store goes on without the part too.
            with suppress(InputError):
                self._folder.delete(path)
            raise DamagedPart(path) from error

    def _path(self, part: str) -> str:
        return f"{self._root}/{part}.parquet"


def _parse(file: Any, columns: list[str], group: int | None) -> pa.Table:
    parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=True)
    groups = range(parquet.num_row_groups) if group is None else [group]
    return parquet.read_row_groups(groups, columns, use_threads=False).select(columns)
