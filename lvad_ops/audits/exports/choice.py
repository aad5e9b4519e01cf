"""Chooses the images and boxes that an exported data set holds."""

from __future__ import annotations

from lvad_ops.audits.boxes.items import read_boxes
from lvad_ops.audits.boxes.results import DecidedBoxes
from lvad_ops.audits.exports.extra_columns import read_extras
from lvad_ops.audits.review.apply_decisions import Decided
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import OBJECTS
from lvad_ops.errors import InputError
from lvad_ops.phrases import count
from lvad_ops.scans.records import ANNOTATIONS
from lvad_ops.storage.tables import Relation, Workspace


def choose(
    db: Workspace,
    stored: StoredAudit,
    audit: Decided,
    boxes: DecidedBoxes | None,
    keep_flagged: bool,
) -> tuple[Relation, Relation, list[str]]:
    """Return the images and the boxes to export, and sentences on those that are left out."""
    candidates = db.table(
        """
        SELECT path, r.content_id, r.label, r.split, r.width, r.height, raw_path, size, bit_depth,
               extra, origin: if($is_coco, origin, NULL), is_doubted: flagged AND NOT $keep_flagged
        FROM results r JOIN files USING (path) LEFT JOIN extras USING (path)
        WHERE r.status = 'ok' AND NOT held_back
        """,
        results=audit.results,
        files=audit.files,
        extras=read_extras(db, stored),
        is_coco=stored.scan.layout == "coco",
        keep_flagged=keep_flagged,
    )
    folder, scan = stored.store.folder, stored.scan
    all_boxes = db.table(
        """
        SELECT o.*, is_crowd, original, is_doubted: flagged AND NOT $keep_flagged FROM objects o
        JOIN (SELECT box: path, is_crowd FROM scanned) USING (box)
        JOIN (SELECT box: path, original FROM annotations) USING (box) WHERE status <> 'skipped'
        """,
        objects=boxes.objects if boxes else OBJECTS.empty_table(),
        scanned=read_boxes(db, stored.store, scan),
        annotations=db.read(folder, scan.annotations, ANNOTATIONS)
        if boxes
        else ANNOTATIONS.empty_table(),
        keep_flagged=keep_flagged,
    )
    judged = db.table(
        """
        SELECT *, left_out: CASE
            WHEN is_doubted THEN 'flagged'
            -- Without its boxes, either would teach that there is nothing in it.
            WHEN path IN (SELECT path FROM boxes GROUP BY path HAVING bool_and(is_doubted))
                THEN 'with only flagged boxes'
            WHEN $needs_entry AND origin IS NULL THEN 'that no annotation file lists' END
        FROM candidates
        """,
        candidates=candidates,
        boxes=all_boxes,
        needs_entry=boxes is not None and scan.layout == "coco",
    )
    images = db.table("FROM judged WHERE left_out IS NULL", judged=judged)
    on_images = db.table("FROM boxes SEMI JOIN images USING (path)", boxes=all_boxes, images=images)
    groups = db.rows(
        "SELECT left_out, images: count(*) FROM judged WHERE left_out IS NOT NULL "
        "GROUP BY 1 ORDER BY 1",
        judged=judged,
    )
    told = [
        count(g["images"], "flagged image")
        if g["left_out"] == "flagged"
        else f"{count(g['images'], 'image')} {g['left_out']}"
        for g in groups
    ]
    if doubted := db.value("SELECT count(*) FROM boxes WHERE is_doubted", boxes=on_images):
        told.append(count(doubted, "flagged box", "flagged boxes") + " on the other images")
    notes = [f"Left out: {', '.join(told)}."] if told else []
    if any("flagged" in text for text in told):
        notes[0] += " To include what is flagged, keep it in review, or pass --keep-flagged."
    bare = "SELECT count(*) FROM images ANTI JOIN boxes USING (path)"
    if boxes and (backgrounds := db.value(bare, images=images, boxes=all_boxes)):
        notes.append(f"Exported with no box, as backgrounds: {count(backgrounds, 'image')}.")
    if not db.count(images):
        raise InputError(" ".join(["No image is left to export.", *notes]))
    return images, db.table("FROM boxes WHERE NOT is_doubted", boxes=on_images), notes
