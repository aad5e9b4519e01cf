"""The feature cache: what one decode of an image yielded, kept by content for every data set."""

from __future__ import annotations

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.settings import Precision
from lvad_ops.store.records import Record
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, to_batches, write_batches

log = logging.getLogger(__name__)

PART = pa.schema(
    {
        "image_id": pa.string(),
        "error": pa.string(),
        # The error was about a file, not its content, and holds only for the run that met it.
        "passing": pa.bool_(),
        "width": pa.int32(),
        "height": pa.int32(),
        "thumbnail": pa.binary(),
        "vector": pa.list_(pa.float32()),
    }
)
_CATALOGUE_COLUMNS = ["image_id", "error", "passing", "width", "height"]
_CATALOGUE = pa.schema(
    [*map(PART.field, _CATALOGUE_COLUMNS), ("part", pa.string()), ("row", pa.int32())]
)
# Small, so that fetching one thumbnail reads little else.
_ROW_GROUP = 128


class Extractor(Record):
    """What a cache's first writer resolved its settings to. Every later one must match."""

    weights_digest: str
    precision: Precision


class DamagedPart(Exception):
    pass


class FeatureCache:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._folder, self._root = store, store.folder, f"cache/features/{key}"

    def extractor(self) -> Extractor | None:
        with suppress(FileNotFoundError):
            return self._store.read_record(f"{self._root}/extractor.json", Extractor)
        return None

    def claim(self, extractor: Extractor) -> Extractor:
        """Record `extractor` unless another writer came first. Return the one that stands."""
        self._folder.create(f"{self._root}/extractor.json", extractor.to_bytes())
        standing = self._store.read_record(f"{self._root}/extractor.json", Extractor)
        if standing.weights_digest != extractor.weights_digest:
            raise InputError(
                "The backbone's weights differ from those that its cached features were made "
                f"with. To embed afresh, delete {self._folder.locate(self._root)}"
            )
        return standing

    def write(self, part: str, rows: Iterable[Mapping[str, Any]]) -> None:
        write_batches(self._folder, self._path(part), PART, to_batches(rows, PART, _ROW_GROUP))

    def vectors_in(self, part: str) -> int | None:
        """How many images a part has vectors for; None if it is not there."""
        with suppress(FileNotFoundError, DamagedPart):
            return int(self._read(part, ["error"])["error"].null_count)
        return None

    def load_catalogue(self, db: Workspace) -> None:
        """Make the table `cached`: which part and row hold each image. An image may repeat."""

        def entries(part: str) -> list[pa.RecordBatch]:
            try:
                table = self._read(part, _CATALOGUE_COLUMNS)
            except (DamagedPart, FileNotFoundError):
                return []
            table = table.append_column("part", pa.repeat(part, len(table)))
            return list(table.append_column("row", [np.arange(len(table))]).to_batches())

        names = self._folder.names(self._root)
        parts = [name.removesuffix(".parquet") for name in names if name.endswith(".parquet")]
        found = threaded_map(entries, parts, threads=READ_THREADS)
        db.load("cached", _CATALOGUE, (batch for batches in found for batch in batches))

    @contextmanager
    def gather(self, db: Workspace, table: str) -> Iterator[GatheredVectors]:
        """The vectors that `table` (part, row, position) names, read in one pass over the cache."""
        wanted = db.rows(
            f'SELECT part, list("row") AS rows, list(position) AS positions FROM {table} '
            "GROUP BY part"
        )

        def fetch(group: dict[str, Any]) -> tuple[list[int], NDArray[np.float32]]:
            column = self._needed(group["part"], "vector").take(group["rows"]).combine_chunks()
            return group["positions"], column.flatten().to_numpy().reshape(len(column), -1)

        with tempfile.TemporaryFile() as scratch:
            gathered = GatheredVectors(scratch)
            for positions, vectors in threaded_map(fetch, wanted, threads=READ_THREADS):
                gathered.put(positions, vectors)
            yield gathered

    def thumbnails(self, places: Iterable[tuple[str, int]]) -> dict[tuple[str, int], bytes]:
        """JPEG bytes by part and row."""
        rows_in = defaultdict(list)
        for part, row in places:
            rows_in[part].append(row)

        def fetch(part: str) -> dict[tuple[str, int], bytes]:
            column = self._needed(part, "thumbnail")
            return {(part, row): column[row].as_py() for row in rows_in[part]}

        fetched = threaded_map(fetch, rows_in, threads=READ_THREADS)
        return {place: jpeg for group in fetched for place, jpeg in group.items()}

    def _needed(self, part: str, column: str) -> pa.ChunkedArray:
        try:
            return self._read(part, [column])[column]
        except (DamagedPart, FileNotFoundError) as error:
            raise Unavailable(
                f"The cache file {self._folder.locate(self._path(part))} is damaged or gone. "
                "The next audit will embed its images again."
            ) from error

    def _read(self, part: str, columns: list[str]) -> pa.Table:
        """A damaged part is deleted, so that its images count as not cached."""

        path = self._path(part)
        with suppress(pa.ArrowException, OSError), self._folder.open(path) as file:
            return _parse(file, columns)
        # Arrow reports bad pages and failed reads alike. In memory, only the first can happen.
        whole = pa.BufferReader(self._folder.read(path))
        try:
            return _parse(whole, columns)
        except (pa.ArrowInvalid, OSError) as error:
            log.warning("Deleting the damaged cache file %s: %s", path, error)
            self._folder.delete(path)
            raise DamagedPart(part) from error

    def _path(self, part: str) -> str:
        return f"{self._root}/{part}.parquet"


def _parse(file: Any, columns: list[str]) -> pa.Table:
    return pq.ParquetFile(file, page_checksum_verification=True).read(columns, use_threads=False)


class GatheredVectors:
    """Vectors by position, in a scratch file. A memory map would count against the task's RAM."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._row_bytes = scratch, 0

    def put(self, positions: list[int], vectors: NDArray[np.float32]) -> None:
        self._row_bytes = vectors[0].nbytes
        for position, vector in zip(positions, vectors, strict=True):
            self._scratch.seek(position * self._row_bytes)
            self._scratch.write(vector.data)

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        self._scratch.seek(start * self._row_bytes)
        data = self._scratch.read(count * self._row_bytes)
        return np.frombuffer(data, np.float32).reshape(count, -1)
