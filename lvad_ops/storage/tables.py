"""Reads, queries and writes Parquet tables, in memory that does not grow with their size."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, Self

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import chunked

from lvad_ops.cores import usable_cores
from lvad_ops.errors import Pruned
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.scratch_folders import ScratchFolder

Relation = duckdb.DuckDBPyRelation
Row = dict[str, Any]

BATCH_ROWS = 16_384
_INTERRUPTED = re.compile(r"^Query interrupted$|\bKeyboardInterrupt\b")
_SQL_MEMORY = "1GB"
# Each thread needs buffers of its own within that memory limit.
_MOST_SQL_THREADS = 4
_OPAQUE = (pa.binary(), pa.list_(pa.float32()))


def read_batches(
    folder: Folder, path: str, columns: list[str] | None = None, rows: int = BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    """Stream a Parquet file in batches of `rows`, or raise `Pruned` if it has been deleted."""
    try:
        file = folder.open(path)
    except FileNotFoundError:
        raise Pruned(folder.locate(path)) from None
    with file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        yield from parquet.iter_batches(rows, columns=columns, use_threads=False)


def read_table(folder: Folder, path: str, schema: pa.Schema) -> pa.Table:
    """Read a whole Parquet file. Columns of `schema` that the file lacks are null."""
    batches = read_batches(folder, path, schema.names)
    return pa.Table.from_batches([_with_all_columns(batch, schema) for batch in batches], schema)


def write_batches(
    folder: Folder, path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    """Write a Parquet file atomically, with checksums and one row group for each batch."""
    with folder.writing(path) as file:
        _write_parquet(file, schema, batches)


def create_table(
    folder: Folder, path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    """Write a small Parquet file, unless another attempt at the same work has done so first."""
    with io.BytesIO() as file:
        _write_parquet(file, schema, batches)
        folder.create(path, file.getvalue())


def _write_parquet(file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    # Bytes and lists of floats do not repeat, and seeking a dictionary for them is slow.
    repeating = [field.name for field in schema if field.type not in _OPAQUE]
    with pq.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=repeating, write_page_checksum=True
    ) as writer:
        for batch in batches:
            writer.write_batch(batch.select(schema.names).cast(schema))


def to_batches(
    rows: Iterable[Mapping[str, Any]], schema: pa.Schema, size: int = BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    """Convert rows to Arrow batches of at most `size` rows each."""
    return (pa.RecordBatch.from_pylist(batch, schema) for batch in chunked(rows, size))


class Workspace:
    """A scratch DuckDB database on local disk.

    A query names its inputs as keyword arguments. A relation or an Arrow table is read in SQL by
    its keyword. Any other value is the parameter `$keyword`, so that users' text never becomes SQL.
    """

    def __init__(self) -> None:
        self._scratch = ScratchFolder()
        config: dict[str, Any] = {
            "memory_limit": _SQL_MEMORY,
            "threads": min(usable_cores(), _MOST_SQL_THREADS),
        }
        self._db = duckdb.connect(f"{self._scratch.name}/workspace.duckdb", config=config)
        # This optimizer turns a ranking that can spill to disk into an aggregate that cannot.
        self._db.execute("SET disabled_optimizers = 'top_n_window_elimination'")
        # The progress bar would be drawn on standard output.
        self._db.execute("SET enable_progress_bar = false")
        # A checkpoint would be wasted, as the database is deleted when it is closed.
        self._db.execute("PRAGMA disable_checkpoint_on_shutdown")
        self._names = (f"table_{number}" for number in itertools.count())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._db.close()
        self._scratch.cleanup()
        # DuckDB turns Ctrl-C into errors of its own, which `except Exception` would swallow.
        while isinstance(error, Exception):
            if isinstance(error, RuntimeError | duckdb.Error) and _INTERRUPTED.search(str(error)):
                raise KeyboardInterrupt from None
            error = error.__cause__

    def read(self, folder: Folder, path: str, schema: pa.Schema) -> Relation:
        """Load a Parquet file. Columns of `schema` that the file lacks are null."""
        batches = read_batches(folder, path, schema.names)
        return self.from_batches(schema, (_with_all_columns(batch, schema) for batch in batches))

    def from_batches(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Relation:
        """Load Arrow batches into a new table."""
        name = next(self._names)
        # One transaction is twice as fast. It has its own cursor, as `batches` may run queries.
        with self._db.cursor() as cursor:
            cursor.begin()
            cursor.from_arrow(schema.empty_table()).create(name)
            for batch in batches:
                cursor.from_arrow(pa.Table.from_batches([batch])).insert_into(name)
            cursor.commit()
        return self._db.table(name)

    def from_rows(
        self, schema: pa.Schema, rows: Iterable[Mapping[str, Any]], batch_rows: int = BATCH_ROWS
    ) -> Relation:
        """Load rows, each a mapping from column name to value, into a new table."""
        return self.from_batches(schema, to_batches(rows, schema, batch_rows))

    def table(self, sql: str, /, **inputs: Any) -> Relation:
        """Run a query, and keep its result as a table that later queries can read."""
        name = next(self._names)
        with self._bound(inputs) as (cursor, parameters):
            cursor.execute(f"CREATE TABLE {name} AS {sql}", parameters)
        return self._db.table(name)

    def value(self, sql: str, /, **inputs: Any) -> Any:
        """Run a query, and return the first column of its first row."""
        with self._bound(inputs) as (cursor, parameters):
            return cursor.execute(sql, parameters).fetchall()[0][0]

    def drop(self, *tables: Relation) -> None:
        """Free the space of relations that are no longer needed, in a loop that makes many."""
        for table in tables:
            self._db.execute(f"DROP TABLE {table.alias}")

    def count(self, table: Relation) -> int:
        return int(self.value("SELECT count(*) FROM counted", counted=table))

    def write(
        self, folder: Folder, path: str, schema: pa.Schema, table: Relation, order: str
    ) -> None:
        """Write a relation as a Parquet file, sorted by the SQL expressions in `order`."""
        batches = self.batches(f"FROM written ORDER BY {order}", written=table)
        write_batches(folder, path, schema, batches)

    def batches(self, sql: str, /, **inputs: Any) -> Iterator[pa.RecordBatch]:
        """Run a query, and stream its result as Arrow batches."""
        with self._bound(inputs) as (cursor, parameters):
            yield from cursor.sql(sql, params=parameters).to_arrow_reader(BATCH_ROWS)

    def rows(self, sql: str, /, **inputs: Any) -> Iterator[Row]:
        """Run a query, and stream its result as dictionaries."""
        for batch in self.batches(sql, **inputs):
            yield from batch.to_pylist()

    @contextmanager
    def _bound(
        self, inputs: dict[str, Any]
    ) -> Iterator[tuple[duckdb.DuckDBPyConnection, dict[str, Any]]]:
        """Yield a cursor in which the input tables have their names, and the query's parameters."""
        with self._db.cursor() as cursor:
            for name, value in inputs.items():
                if isinstance(value, Relation):
                    cursor.execute(f"CREATE TEMPORARY VIEW {name} AS FROM workspace.{value.alias}")
                elif isinstance(value, pa.Table):
                    cursor.register(name, value)
            parameters = {k: v for k, v in inputs.items() if not isinstance(v, Relation | pa.Table)}
            try:
                yield cursor, parameters
            except RuntimeError:
                # After Ctrl-C, DuckDB's threads go on with the query, and closing waits for them.
                cursor.interrupt()
                raise


def _with_all_columns(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    for field in schema:
        if field.name not in batch.schema.names:
            batch = batch.append_column(field, pa.nulls(len(batch), field.type))
    return batch.select(schema.names)
