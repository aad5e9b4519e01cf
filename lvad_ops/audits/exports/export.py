"""Exports an audit, with the decisions that have been made since."""

from __future__ import annotations

from typing import Any, Literal, get_args

from lvad_ops.audits.boxes.results import WORST_BOX_FIRST, DecidedBoxes, boxes_now
from lvad_ops.audits.exports import tables
from lvad_ops.audits.exports.data_set import export_data_set
from lvad_ops.audits.review.apply_decisions import Decided, decided_now
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import OBJECTS
from lvad_ops.errors import InputError
from lvad_ops.gates.records import Verdict
from lvad_ops.report.downloads import write_table
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import Workspace

ExportFormat = Literal["manifest", "folders", "coco", "yolo"]


def export(
    stored: StoredAudit,
    folder: Folder,
    overwrite: bool = False,
    format: ExportFormat = "manifest",
    link: bool = False,
    keep_flagged: bool = False,
) -> dict[str, Any]:
    """Write the audit's tables, or else its cleaned data set. Return the counts and the files."""
    if format not in get_args(ExportFormat):
        raise InputError(f"The format must be manifest, folders, coco or yolo, not {format!r}.")
    if format == "manifest" and (link or keep_flagged):
        raise InputError("--link and --keep-flagged need --as folders, coco or yolo.")
    with Workspace() as db:
        audit = decided_now(db, stored)
        boxes = boxes_now(db, stored, audit.results)
        facts = {**tables.count_clean(db, audit.results), "findings": db.count(audit.findings)}
        try:
            if format == "manifest":
                written = {"files": _write_tables(db, stored, audit, boxes, folder, overwrite)}
            else:
                written = export_data_set(
                    db, stored, audit, boxes, folder, format, overwrite, link, keep_flagged
                )
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error
    verdict = stored.store.latest(stored.run.location, Verdict)
    return {**facts, **written, "accepted": bool(verdict and verdict.accepted)}


def _write_tables(
    db: Workspace,
    stored: StoredAudit,
    audit: Decided,
    boxes: DecidedBoxes | None,
    folder: Folder,
    overwrite: bool,
) -> list[str]:
    stems = ["clean", "findings", *(["objects"] if boxes else [])]
    names = [f"{stem}.{kind}" for stem in stems for kind in ("parquet", "csv")]
    for name in names:
        if folder.sibling(folder.locate(name)).url == stored.scan.given:
            raise InputError(f"{folder.locate(name)} is the audit's source. Give another folder.")
        if not overwrite and folder.exists(name):
            raise InputError(
                f"{folder.locate(name)} exists. To replace it, pass --overwrite or overwrite=True."
            )
    tables.write_tables(db, stored, audit, folder, "")
    if boxes:
        batches = db.batches(f"FROM objects ORDER BY {WORST_BOX_FIRST}", objects=boxes.objects)
        write_table(folder, "objects", OBJECTS, batches)
    return [folder.locate(name) for name in names]
