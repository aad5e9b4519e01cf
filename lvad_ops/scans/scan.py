"""Lists a source, reads what is new or changed, and works out its labels, splits and boxes."""

from __future__ import annotations

import json
from contextlib import suppress

import pyarrow as pa

from lvad_ops.errors import InputError, Pruned
from lvad_ops.images import decode
from lvad_ops.scans import labels
from lvad_ops.scans.boxes import place_boxes
from lvad_ops.scans.cached import require_an_image
from lvad_ops.scans.completion import NO_REVIEW, Review, with_image_ids
from lvad_ops.scans.entries import Entries, load_entries, note_mismatches
from lvad_ops.scans.inventory import INVENTORY, Inventory
from lvad_ops.scans.masks import find_masks
from lvad_ops.scans.members import expand_archives
from lvad_ops.scans.notes import note_unlabelled_rows, notes_on
from lvad_ops.scans.records import ANNOTATIONS, BOXES, EXTRAS, FILES, IS_UNREAD, SAMPLE, Scan
from lvad_ops.scans.sizes import has_small_images
from lvad_ops.settings import ScanSettings
from lvad_ops.sources import folder_names, layouts
from lvad_ops.sources.layouts.base import Layout, Manifest
from lvad_ops.sources.layouts.coco import Coco
from lvad_ops.sources.source import Opener, open_source
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import (
    Relation,
    Row,
    Workspace,
    read_batches,
    to_batches,
    write_batches,
)

# The rows that a scan with an older probe may have wrong. A file with no suffix may be a TIFF.
_PROBE_AGAIN = (
    r"status <> 'ok' OR depth_needed IS NOT NULL "
    r"OR regexp_matches(path, '(?i)\.tiff?$|(^|/)[^./]*$')"
)


def scan(
    store: Store,
    run: Run,
    place: Folder,
    settings: ScanSettings,
    open_folder: Opener = Folder.at,
    review: Review = NO_REVIEW,
) -> Scan:
    """Scan the source at `place`, and commit a table with a row for each file.

    For an inspection, `place` may also be one image. Only an audit's scan has a table of boxes.

    The next step of an audit or an inspection reads the new images anyway, so they are left unread,
    for `complete_scan`. Those with boxes are not, as a box is placed by its image's size.
    """
    source = open_source(place, settings, open_folder)
    if source.kind == "image" and run.pipeline != "inspect":
        raise InputError(
            f"{place} is a file. Give a folder, a manifest, a COCO or YOLO file, or a tar, zip or "
            "Parquet archive."
        )
    previous = next(store.steps(run.name, run.pipeline, Scan), None)
    with Workspace() as db:
        inventory = Inventory(db, source, _known_files(db, store, previous, source.folder))
        if source.kind == "manifest":
            labels.list_each_file_once(inventory)
        archives = expand_archives(inventory, settings)
        inventory.recall()
        layout = layouts.detect(source, inventory, settings, archives)
        has_boxes = layout.has_boxes and run.pipeline == "audit"
        entries = load_entries(inventory, layout, has_boxes)
        read_all = has_boxes or run.pipeline == "retrain"
        files = _read_and_label(inventory, layout, entries, settings, has_boxes, read_all)
        notes = [*layout.notes, *note_mismatches(db, layout, entries, files)]
        if layout.name in ("manifest", "parquet"):
            notes += note_unlabelled_rows(db, files)
        notes += notes_on(db, files)
        require_an_image(db, files, str(place), _advice(inventory, notes))

        established = _labels_of(store, previous)
        files, merges = labels.with_merged_spellings(
            db, files, established, settings.keep_spellings
        )
        files, depths = with_image_ids(
            db, store, run, place.url, review.apply(db, files), settings.bit_depth
        )
        # The first answer stands, as another input size would mean embedding everything again.
        is_small, sample = bool(previous and previous.has_small_images), list[Row]()
        if previous is None and run.pipeline == "audit":
            is_small, sample = has_small_images(inventory, files)
        boxes = None
        if has_boxes:
            boxes = place_boxes(db, entries.boxes, files)
            boxes, merges = labels.with_merged_spellings(
                db, boxes, established, settings.keep_spellings
            )
        extras = db.table("FROM files WHERE extra IS NOT NULL", files=files)
        step = Scan(
            location=store.new_step(run.location, Scan),
            source=source.folder.url,
            manifest=place.url if source.kind == "manifest" else None,
            single_file=place.url if source.kind == "image" else None,
            named_file=place.url if source.kind in ("archive", "label file") else None,
            connection=source.folder.connection,
            decoder=decode.DECODER_VERSION,
            probe=decode.PROBE_VERSION,
            decisions=review.count,
            layout=_layout_name(db, layout, files),
            archives=len(archives),
            notes=merges + notes,
            box_count=None if boxes is None else db.count(boxes),
            has_extras=db.count(extras) > 0,
            bit_depth_given=settings.bit_depth is not None,
            files_found=db.count(files),
            files_read=inventory.images_read,
            unread=db.value(f"SELECT count(*) FROM files WHERE {IS_UNREAD}", files=files),
            has_small_images=is_small,
            **depths,
        )
        if sample and not source.folder.is_local:
            write_batches(store.folder, step.sample, SAMPLE, to_batches(sample, SAMPLE))
        db.write(store.folder, step.files, FILES, files, "path")
        if inventory.is_worth_keeping:
            db.write(store.folder, step.inventory, INVENTORY, inventory.files, "path")
        if step.has_extras:
            db.write(store.folder, step.extras, EXTRAS, extras, "path")
        if boxes is not None:
            _write_boxes(db, store, step, review.apply(db, boxes), layout)
    return store.commit(step)


def _known_files(db: Workspace, store: Store, previous: Scan | None, folder: Folder) -> Relation:
    """Return the last scan's rows that can be reused for files with an unchanged fingerprint."""
    if not previous or (previous.source, previous.decoder) != (folder.url, decode.DECODER_VERSION):
        return db.from_rows(INVENTORY, [])
    table = previous.inventory if store.folder.exists(previous.inventory) else previous.files
    return db.table(
        f"FROM files WHERE NOT ($is_outdated AND ({_PROBE_AGAIN}))",
        files=db.read(store.folder, table, INVENTORY),
        is_outdated=previous.probe != decode.PROBE_VERSION,
    )


def _read_and_label(
    inventory: Inventory,
    layout: Layout,
    entries: Entries,
    settings: ScanSettings,
    has_boxes: bool,
    read_all: bool,
) -> Relation:
    db = inventory.db
    # A COCO file that the user has named is the data set, whatever else its folder holds.
    if inventory.source.kind == "label file" and isinstance(layout, Coco):
        inventory.replace("FROM files SEMI JOIN entries USING (path)", entries=entries.images)
    inventory.read_images(need_sizes=has_boxes, read_all=read_all)
    masks = db.from_rows(pa.schema([FILES.field("path")]), [])
    if not (settings.keep_masks or isinstance(layout, Manifest)):
        masks = find_masks(inventory)
    return labels.label_files(inventory, layout, entries, masks)


def _advice(inventory: Inventory, notes: list[str]) -> str:
    """What may help if no image can be read."""
    if inventory.source.kind == "manifest":
        return "If its paths start from another folder than its own, name that with --image-folder."
    return " ".join(notes)


def _labels_of(store: Store, scanned: Scan | None) -> set[str]:
    found: set[str] = set()
    with suppress(Pruned):
        if scanned:
            table = scanned.files if scanned.box_count is None else scanned.boxes
            for batch in read_batches(store.folder, table, ["source_label"]):
                found.update(batch["source_label"].unique().drop_null().to_pylist())
    return found


def _layout_name(db: Workspace, layout: Layout, files: Relation) -> str:
    """Folders and manifests are described by what they give: splits, classes, both or neither."""
    if layout.name not in ("folders", "flat", "manifest"):
        return layout.name
    pairs = db.rows("SELECT DISTINCT split, source_label FROM files", files=files)
    return folder_names.describe((pair["split"], pair["source_label"]) for pair in pairs)


def _write_boxes(db: Workspace, store: Store, step: Scan, boxes: Relation, layout: Layout) -> None:
    # The boxes of a removed image go with it.
    listed = db.table(
        "SELECT * EXCLUDE (original) REPLACE (coalesce(image_removal, removal) AS removal) "
        "FROM boxes",
        boxes=boxes,
    )
    db.write(store.folder, step.boxes, BOXES, listed, "image_path, number")
    originals = db.batches("SELECT path, original FROM boxes", boxes=boxes)
    write_batches(store.folder, step.annotations, ANNOTATIONS, originals)
    store.folder.write(step.header, json.dumps(layout.header).encode())
