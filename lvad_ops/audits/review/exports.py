"""The clean manifest and the findings, each as Parquet and as CSV."""

from __future__ import annotations

import os
from collections.abc import Iterator

import pyarrow as pa

from lvad_ops.audits.review.apply_decisions import Decided, decided_now
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import CLEAN, FINDINGS
from lvad_ops.errors import InputError
from lvad_ops.scans.records import Scan
from lvad_ops.sources import manifest, spreadsheet
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import (
    Relation,
    Row,
    Workspace,
    read_batches,
    to_batches,
    write_batches,
)

FILE_NAMES = [f"{table}.{kind}" for table in ("clean", "findings") for kind in ("parquet", "csv")]

IS_CLEAN = "status = 'ok' AND NOT flagged AND NOT held_back"


def export(stored: StoredAudit, folder: Folder, overwrite: bool = False) -> dict[str, int]:
    """Write an audit's exports as today's decisions have them. Returns their counts."""
    if not overwrite and (taken := [file for file in FILE_NAMES if folder.exists(file)]):
        raise InputError(
            f"{folder.locate(taken[0])} exists. To replace it, pass --overwrite or overwrite=True."
        )
    with Workspace() as db:
        audit = decided_now(db, stored)
        try:
            write_exports(db, audit, stored.scan, folder, "")
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error
        return {**count_clean(db, audit.results), "findings": db.count(audit.findings)}


def write_exports(db: Workspace, audit: Decided, scan: Scan, folder: Folder, within: str) -> None:
    """Write the four files into the sub-folder `within`, or into `folder` itself if it is empty."""

    def write(name: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        stem = f"{within}/{name}" if within else name
        write_batches(folder, f"{stem}.parquet", schema, batches)
        rows = (row for b in read_batches(folder, f"{stem}.parquet") for row in b.to_pylist())
        with folder.writing(f"{stem}.csv") as file:
            spreadsheet.write(file, schema.names, rows)

    def located(row: Row) -> Row:
        path = os.fsdecode(row["raw_path"] or row["path"])
        return {**row, "path": manifest.entry_for(scan.source, path) if scan.has_pixels else path}

    clean = (
        located(row)
        for row in db.rows(
            f"SELECT r.*, raw_path FROM (FROM results WHERE {IS_CLEAN}) r JOIN files USING (path) "
            "ORDER BY path",
            results=audit.results,
            files=audit.files,
        )
    )
    write("clean", CLEAN, to_batches(clean, CLEAN))
    ordered = "FROM findings ORDER BY issue, strength DESC, path"
    write("findings", FINDINGS, db.batches(ordered, findings=audit.findings))


def count_clean(db: Workspace, results: Relation) -> dict[str, int]:
    """The images that are `clean`, and those with no finding that are `held_back`."""
    (counts,) = db.rows(
        f"SELECT clean: count(*) FILTER ({IS_CLEAN}), "
        "held_back: count(*) FILTER (held_back AND NOT flagged) FROM results",
        results=results,
    )
    return counts
