"""The feature cache, which is keyed by content and shared by every data set in a store."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.methods.defaults import MEASURES
from lvad_ops.settings import Precision
from lvad_ops.storage.parts import COMMON_FIELDS, PartCache
from lvad_ops.storage.records import DamagedRecord, Record
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

_BATCH_ROWS = 4096


class Extractor(Record):
    """The weights and precision that a cache's first writer used. Later writers must match them."""

    weights_digest: str
    precision: Precision


class FeatureCache(PartCache):
    """Each image's embedding, thumbnail, quality measures and near-duplicate signature."""

    home = "cache/features"
    images_per_part = 1024
    schema = pa.schema(
        [
            *((name, pa.float32()) for name in MEASURES),
            *COMMON_FIELDS,
            ("signature", pa.binary()),
            ("vector", pa.list_(pa.float32())),
        ]
    )
    catalogued = (*PartCache.catalogued, *MEASURES)

    def __init__(self, store: Store, key: str) -> None:
        super().__init__(store, key)
        self._extractor_file = f"{self._root}/extractor.json"

    def extractor(self) -> Extractor | None:
        """Return the cache's `Extractor`, or None if it has none. A damaged record is deleted."""
        try:
            return self._store.read_record(self._extractor_file, Extractor)
        except FileNotFoundError:
            return None
        except DamagedRecord:
            self._folder.delete(self._extractor_file)
            return None

    def claim(self, extractor: Extractor) -> Extractor:
        """Record `extractor` unless another writer came first, and return the recorded one."""
        self._folder.create(self._extractor_file, extractor.to_bytes())
        standing = self._store.read_record(self._extractor_file, Extractor)
        if standing.weights_digest != extractor.weights_digest:
            raise InputError(
                "The backbone's weights differ from those that its cached features were made "
                f"with. To embed afresh, delete {self._folder.locate(self._root)}"
            )
        return standing

    @contextmanager
    def gather(self, db: Workspace, table: Relation) -> Iterator[GatheredVectors]:
        """Yield the embeddings of the images in `table`, read in one pass over the cache.

        `table` has each image's `part` and `row` in the cache, and its `position` in the result.
        """
        with tempfile.TemporaryFile() as scratch:
            gathered = GatheredVectors(scratch)
            for positions, column in self._fetch(db, table, "vector"):
                gathered.put(positions, column.flatten().to_numpy().reshape(len(column), -1))
            yield gathered

    @contextmanager
    def signatures(self, db: Workspace, table: Relation, width: int) -> Iterator[NDArray[np.uint8]]:
        """Yield the signatures of the images in `table`, as an array of shape (images, width).

        `table` is as for `gather`. Signatures are read in random order, so they are memory-mapped.
        """
        count = db.count(table)
        with tempfile.TemporaryFile() as scratch:
            mapped = np.asarray(np.memmap(scratch, np.uint8, "w+", shape=(count, width)))
            for positions, column in self._fetch(db, table, "signature"):
                joined = np.frombuffer(b"".join(column.to_pylist()), np.uint8)
                mapped[positions] = joined.reshape(-1, width)
            yield mapped

    def _fetch(
        self, db: Workspace, table: Relation, name: str
    ) -> Iterator[tuple[list[int], pa.Array]]:
        def fetch(group: dict[str, Any]) -> tuple[list[int], pa.Array]:
            column = self._needed(group["part"], name).take(group["rows"])
            return group["positions"], column.combine_chunks()

        wanted = db.rows(
            'SELECT part, rows: list("row"), positions: list(position) FROM wanted GROUP BY part',
            wanted=table,
        )
        return threaded_map(fetch, wanted, threads=READ_THREADS)


class GatheredVectors:
    """Vectors by position, in a scratch file. A memory map would count against the task's RAM."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._row_bytes = scratch, 0

    def put(self, positions: list[int], vectors: NDArray[np.float32]) -> None:
        """Store each row of `vectors` at its position."""
        self._row_bytes = vectors[0].nbytes
        for position, vector in zip(positions, vectors, strict=True):
            self._scratch.seek(position * self._row_bytes)
            self._scratch.write(vector.data)

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        """Return `count` consecutive vectors, beginning at the position `start`."""
        self._scratch.seek(start * self._row_bytes)
        data = self._scratch.read(count * self._row_bytes)
        return np.frombuffer(data, np.float32).reshape(count, -1)

    def batches(self, start: int, count: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Yield `count` vectors from `start` in batches, each with its first vector's position."""
        for first in range(start, start + count, _BATCH_ROWS):
            yield first, self.read(first, min(_BATCH_ROWS, start + count - first))
