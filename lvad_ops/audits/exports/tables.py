"""The clean manifest, the findings and the boxes, each as Parquet and as CSV."""

from __future__ import annotations

import os
from collections.abc import Iterator

import pyarrow as pa

from lvad_ops.audits.exports.extra_columns import ExtraColumns, read_extras
from lvad_ops.audits.review.apply_decisions import Decided
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import CLEAN, FINDINGS
from lvad_ops.report.downloads import write_table
from lvad_ops.sources import manifest
from lvad_ops.sources.archives.base import Address
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import (
    Relation,
    Row,
    Workspace,
    to_batches,
)

IS_CLEAN = "status = 'ok' AND NOT flagged AND NOT held_back"


def write_tables(
    db: Workspace, stored: StoredAudit, audit: Decided, folder: Folder, within: str
) -> None:
    """Write `clean` and `findings` into the sub-folder `within`, which may be the empty text."""
    scan, extras = stored.scan, read_extras(db, stored)
    columns = ExtraColumns.of(db, extras, taken=[*CLEAN.names, *FINDINGS.names])

    def write(name: str, schema: pa.Schema, rows: Iterator[Row]) -> None:
        schema = pa.schema([*schema, *columns.fields])
        batches = to_batches((row | columns.values(row["extra"]) for row in rows), schema)
        write_table(folder, f"{within}/{name}" if within else name, schema, batches)

    def located(row: Row) -> Row:
        if not scan.has_pixels:
            return row
        path = os.fsdecode(row["raw_path"] or row["path"])
        if address := Address.parse(path):
            path = f"{address.archive}/{row['path'].removeprefix(f'{address.archive}/')}"
        return {**row, "path": manifest.entry_for(scan.source, path)}

    clean = db.rows(
        f"""
        SELECT {", ".join(f"r.{name}" for name in CLEAN.names)}, raw_path, extra
        FROM (FROM results WHERE {IS_CLEAN}) r JOIN files USING (path) LEFT JOIN extras USING (path)
        ORDER BY path
        """,
        results=audit.results,
        files=audit.files,
        extras=extras,
    )
    write("clean", CLEAN, map(located, clean))
    findings = db.rows(
        "FROM findings LEFT JOIN extras USING (path) ORDER BY issue, strength DESC, path",
        findings=audit.findings,
        extras=extras,
    )
    write("findings", FINDINGS, findings)


def count_clean(db: Workspace, results: Relation) -> dict[str, int]:
    """The images that are `clean`, and those with no finding that are `held_back`."""
    (counts,) = db.rows(
        f"SELECT clean: count(*) FILTER ({IS_CLEAN}), "
        "held_back: count(*) FILTER (held_back AND NOT flagged) FROM results",
        results=results,
    )
    return counts
