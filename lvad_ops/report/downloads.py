"""Writes a table for people to take away."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from lvad_ops.sources import spreadsheet
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import read_batches, write_batches


def write_table(
    folder: Folder, stem: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> None:
    """Write it as `<stem>.parquet`, and as `<stem>.csv` for a spreadsheet."""
    write_batches(folder, f"{stem}.parquet", schema, batches)
    rows = (row for batch in read_batches(folder, f"{stem}.parquet") for row in batch.to_pylist())
    with folder.writing(f"{stem}.csv") as file:
        spreadsheet.write(file, schema.names, rows)
