"""The clean manifest and the findings, each as Parquet and as CSV."""

from __future__ import annotations

import os
from collections.abc import Iterator

import pyarrow as pa

from lvad_ops.folder import Folder
from lvad_ops.images import manifest, spreadsheet
from lvad_ops.store.checks import CLEAN, FINDINGS
from lvad_ops.store.scan import Scan
from lvad_ops.store.tables import Workspace, read_batches, to_batches, write_batches

FILE_NAMES = [f"{table}.{kind}" for table in ("clean", "findings") for kind in ("parquet", "csv")]

_CLEAN = """
    FROM results r JOIN files USING (path)
    WHERE r.status = 'ok' AND NOT flagged AND NOT (arrived AND $hold_back)
"""


def write_exports(db: Workspace, scan: Scan, folder: Folder, within: str, hold_back: bool) -> int:
    """From `files`, `results` and `findings`. Returns the number of clean images.

    `hold_back` leaves out the arrivals, so that a drifted batch cannot reach training this way.
    """

    def write(name: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        stem = f"{within}/{name}" if within else name
        write_batches(folder, f"{stem}.parquet", schema, batches)
        rows = (row for b in read_batches(folder, f"{stem}.parquet") for row in b.to_pylist())
        with folder.writing(f"{stem}.csv") as file:
            spreadsheet.write(file, schema.names, rows)

    clean = (
        {
            **row,
            "path": manifest.entry_for(scan.source, os.fsdecode(row["raw_path"] or row["path"])),
        }
        for row in db.rows(f"SELECT r.*, raw_path {_CLEAN} ORDER BY path", hold_back=hold_back)
    )
    write("clean", CLEAN, to_batches(clean, CLEAN))
    write("findings", FINDINGS, db.batches("FROM findings ORDER BY issue, strength DESC, path"))
    return int(db.value(f"SELECT count(*) {_CLEAN}", hold_back=hold_back))
