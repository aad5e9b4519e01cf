"""Writes an inspection's results as a table for people, with the marks that stand."""

from __future__ import annotations

import pyarrow as pa

from lvad_ops.defects.inspection.records import INSPECTED, Inspection
from lvad_ops.defects.marks import Marks
from lvad_ops.report.downloads import write_table
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace

_MARKS = pa.schema({"content_id": "string", "mark": "string"})
_MARKED = pa.schema(
    [
        *map(INSPECTED.field, ["path", "label", "status", "reason", "score", "flagged"]),
        *((name, pa.string()) for name in ("mark", "version", "boxes")),
    ]
)


def write_marked_results(store: Store, step: Inspection, folder: Folder, stem: str) -> None:
    """The boxes are JSON, which a spreadsheet's cell can hold."""
    standing = Marks(store, store.run_of(step).name).standing()
    marks = ({"content_id": content, "mark": mark.kind} for content, (mark, _) in standing.items())
    with Workspace() as db:
        batches = db.batches(
            "SELECT * REPLACE (to_json(boxes)::VARCHAR AS boxes), version: $version "
            "FROM results LEFT JOIN marks USING (content_id) ORDER BY score DESC, path",
            results=db.read(
                store.folder, step.results, INSPECTED.remove(INSPECTED.get_field_index("mask"))
            ),
            marks=db.from_rows(_MARKS, marks),
            version=step.version,
        )
        write_table(folder, stem, _MARKED, batches)
