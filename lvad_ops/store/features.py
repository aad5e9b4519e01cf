"""The feature cache, kept by content and shared by every data set in a store."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.settings import Precision
from lvad_ops.store.parts import COMMON_FIELDS, PartCache
from lvad_ops.store.records import Record
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


class Extractor(Record):
    """What a cache's first writer resolved its settings to. Every later one must match."""

    weights_digest: str
    precision: Precision


class FeatureCache(PartCache):
    schema = pa.schema([*COMMON_FIELDS, ("vector", pa.list_(pa.float32()))])

    def __init__(self, store: Store, key: str) -> None:
        super().__init__(store, f"cache/features/{key}")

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
