"""The feature cache, which is keyed by content and shared by every data set in a store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.methods.defaults import MEASURES
from lvad_ops.settings import Precision
from lvad_ops.storage.parts import COMMON_FIELDS, PartCache
from lvad_ops.storage.records import DamagedRecord, Record
from lvad_ops.storage.scratch import ScratchArray
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace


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
    def gather(
        self, db: Workspace, table: Relation, column: Literal["vector", "signature"] = "vector"
    ) -> Iterator[ScratchArray]:
        """Yield the embeddings or signatures of the images in `table`, read in one pass.

        `table` has each image's `part` and `row` in the cache, and its `position` in the result.
        """
        with ScratchArray.temporary() as gathered:
            for positions, rows in self.stream(db, table, column):
                gathered.put(positions, rows)
            yield gathered

    def stream(
        self, db: Workspace, table: Relation, column: Literal["vector", "signature"] = "vector"
    ) -> Iterator[tuple[list[int], NDArray[Any]]]:
        """As `gather`, but yield the positions and rows of one part after another."""

        def fetch(group: dict[str, Any]) -> tuple[list[int], NDArray[Any]]:
            values = self._needed(group["part"], column).take(group["rows"]).combine_chunks()
            if column == "vector":
                flat = values.flatten().to_numpy()
            else:
                flat = np.frombuffer(b"".join(values.to_pylist()), np.uint8)
            return group["positions"], flat.reshape(len(values), -1)

        wanted = db.rows(
            'SELECT part, rows: list("row"), positions: list(position) FROM wanted GROUP BY part',
            wanted=table,
        )
        return threaded_map(fetch, wanted, threads=READ_THREADS)
