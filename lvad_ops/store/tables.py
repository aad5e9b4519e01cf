"""Parquet in and out, and SQL in between, with memory that does not grow with the rows."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from lvad_ops.concurrency import batched
from lvad_ops.cores import usable_cores
from lvad_ops.errors import Pruned
from lvad_ops.folder import Folder

BATCH_ROWS = 16_384
_SQL_MEMORY = "1GB"
# Each needs buffers of its own within that.
_MOST_SQL_THREADS = 4


def read_batches(
    folder: Folder, path: str, columns: list[str] | None = None, rows: int = BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    try:
        file = folder.open(path)
    except FileNotFoundError:
        raise Pruned(folder.locate(path)) from None
    with file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        yield from parquet.iter_batches(rows, columns=columns, use_threads=False)


def write_batches(
    folder: Folder, path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    """Each batch becomes a row group."""
    with (
        folder.writing(path) as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch.select(schema.names).cast(schema))


def to_batches(
    rows: Iterable[Mapping[str, Any]], schema: pa.Schema, size: int = BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    return (pa.RecordBatch.from_pylist(batch, schema) for batch in batched(rows, size))


class Workspace:
    """A scratch DuckDB database on local disk. Values go into queries only as parameters."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="lvad-ops-")
        config: dict[str, Any] = {
            "memory_limit": _SQL_MEMORY,
            "threads": min(usable_cores(), _MOST_SQL_THREADS),
        }
        self._db = duckdb.connect(f"{self._scratch.name}/workspace.duckdb", config=config)
        # It turns a ranking that can spill to disk into an aggregate that cannot.
        self._db.execute("SET disabled_optimizers = 'top_n_window_elimination'")
        # It would be drawn on standard output.
        self._db.execute("SET enable_progress_bar = false")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()
        self._scratch.cleanup()

    def load(self, table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self._db.from_arrow(schema.empty_table()).create(table)
        self._insert(table, batches)

    def load_rows(self, table: str, schema: pa.Schema, rows: Iterable[Mapping[str, Any]]) -> None:
        self.load(table, schema, to_batches(rows, schema))

    def insert_rows(self, table: str, schema: pa.Schema, rows: Iterable[Mapping[str, Any]]) -> None:
        self._insert(table, to_batches(rows, schema))

    def load_file(self, table: str, schema: pa.Schema, folder: Folder, path: str) -> None:
        self.load(table, schema, read_batches(folder, path, schema.names))

    def run(self, sql: str, **parameters: Any) -> None:
        self._db.execute(sql, parameters)

    def value(self, sql: str, **parameters: Any) -> Any:
        return self._db.execute(sql, parameters).fetchall()[0][0]

    def batches(self, sql: str, **parameters: Any) -> Iterator[pa.RecordBatch]:
        # A cursor of its own, so that other statements can run while this one is being read.
        with self._db.cursor() as cursor:
            yield from cursor.sql(sql, params=parameters).to_arrow_reader(BATCH_ROWS)

    def rows(self, sql: str, **parameters: Any) -> Iterator[dict[str, Any]]:
        for batch in self.batches(sql, **parameters):
            yield from batch.to_pylist()

    def _insert(self, table: str, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._db.from_arrow(pa.Table.from_batches([batch])).insert_into(table)
