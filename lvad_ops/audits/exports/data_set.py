"""Writes the cleaned data set itself, in a format that training code loads."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from lvad_ops.audits.boxes.results import DecidedBoxes
from lvad_ops.audits.exports.as_coco import CocoFiles
from lvad_ops.audits.exports.as_folders import ClassFolders
from lvad_ops.audits.exports.as_yolo import YoloFiles
from lvad_ops.audits.exports.choice import choose
from lvad_ops.audits.exports.destination import Destination, UniqueNames, safe_name
from lvad_ops.audits.exports.formats import Format
from lvad_ops.audits.review.apply_decisions import Decided
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.images.decode import decode
from lvad_ops.images.opening import suffix_of
from lvad_ops.phrases import count
from lvad_ops.progress import Progress
from lvad_ops.scans.records import IN_READING_ORDER
from lvad_ops.sources.archives.base import Address
from lvad_ops.sources.reading import Fetched, SourceReader
from lvad_ops.storage.folder import Folder, printable, shown
from lvad_ops.storage.tables import Relation, Row, Workspace

FORMATS: dict[str, type[Format]] = {"folders": ClassFolders, "coco": CocoFiles, "yolo": YoloFiles}

# Both torchvision and Ultralytics load these, and pass over other files in silence.
_LOADED_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_FULL_SIZE = 2**20
_NAMES = pa.schema({"path": "string", "name": "string", "is_converted": "bool"})
_FAILURES = pa.schema({"path": "string", "failure": "string"})


def export_data_set(
    db: Workspace,
    stored: StoredAudit,
    audit: Decided,
    boxes: DecidedBoxes | None,
    folder: Folder,
    format: str,
    overwrite: bool,
    link: bool,
    keep_flagged: bool,
) -> dict[str, Any]:
    """Return the counts of `images` and `boxes`, the main label `files`, and `notes`."""
    scan = stored.scan
    if not scan.has_pixels:
        raise InputError("An audit of embeddings has no images to export.")
    if format != "folders" and boxes is None:
        raise InputError(f"This data set has no boxes to write as {format}. Export it as folders.")
    reader = SourceReader(Folder.at(scan.source))
    if link and not (folder.is_local and reader.source.is_local and not scan.archives):
        raise InputError(
            "Only a local file outside any archive can be linked to. Leave --link out."
        )
    _refuse_overlap(db, stored, audit, folder)
    destination = Destination(folder, overwrite)
    images, chosen_boxes, notes = choose(
        db, stored, audit, boxes if format != "folders" else None, keep_flagged
    )
    writer = FORMATS[format](db, stored, images, chosen_boxes)
    named = db.table(
        "FROM images JOIN names USING (path)",
        images=images,
        names=db.from_rows(_NAMES, _name_images(db, images, writer, reader)),
    )
    planned = {row["name"] for row in db.rows("SELECT name FROM named", named=named)}
    if destination.has_earlier_export:
        _require_all_readable(db, named, reader)
    destination.clear_for(planned | {path for path, _ in writer.label_files(named)})

    failures = db.from_rows(_FAILURES, _write_images(db, named, reader, destination, link))
    written = db.table("FROM named ANTI JOIN failures USING (path)", named=named, failures=failures)
    main_files = []
    for path, content in writer.label_files(written):
        destination.write(path, content)
        main_files += [] if path.endswith(".txt") else [folder.locate(path)]
    for row in db.rows("FROM failures ORDER BY path LIMIT 1", failures=failures):
        notes.append(
            f"Left out {count(db.count(failures), 'image')} that can no longer be read as audited, "
            f"such as {row['path']} ({row['failure']}). Audit again."
        )
    on_written = "SELECT count(*) FROM boxes SEMI JOIN written USING (path)"
    return {
        "images": db.count(written),
        "boxes": db.value(on_written, boxes=chosen_boxes, written=written),
        "missing": db.count(failures),
        "files": main_files,
        "notes": notes + writer.notes,
    }


def _refuse_overlap(db: Workspace, stored: StoredAudit, audit: Decided, folder: Folder) -> None:
    """Beside a manifest or an archive, only the folders that hold its images are the source."""
    scan = stored.scan
    source, target = (f"{shown(url).rstrip('/')}/" for url in (scan.source, folder.url))
    is_inside = target.startswith(source)
    if is_inside and (scan.manifest or (scan.named_file and scan.archives)):
        is_inside = db.value(
            "SELECT count(*) > 0 FROM files WHERE starts_with(path, $top) AND NOT $is_packed",
            files=audit.files,
            top=target.removeprefix(source).partition("/")[0] + "/",
            is_packed=scan.archives > 0,
        )
    if is_inside or source.startswith(target):
        raise InputError(
            f"{folder} overlaps the source, {shown(scan.given)}. Give a folder outside it."
        )


def _require_all_readable(db: Workspace, images: Relation, reader: SourceReader) -> None:
    """The export that is about to be deleted may hold the only copy of an image."""
    progress = Progress("Checking the source", db.count(images))
    work = db.rows(IN_READING_ORDER, files=images)
    for image, fault in reader.map(
        lambda row, data: (row, not isinstance(data, bytes) and data), work
    ):
        progress.advance()
        if fault:
            raise InputError(
                f"{image['path']} can no longer be read as audited ({fault}), so the earlier "
                "export is left as it is. Audit again, or export to an empty folder."
            )


def _name_images(
    db: Workspace, images: Relation, writer: Format, reader: SourceReader
) -> Iterator[Row]:
    """No two images of a folder share a stem, as YOLO finds an image's labels by it."""
    stems = UniqueNames()
    for image in db.rows(IN_READING_ORDER, files=images):
        where = os.fsdecode(image["paths"][0])
        own_name = posixpath.basename(image["path"] if Address.parse(where) else printable(where))
        stem, suffix = posixpath.splitext(own_name)
        is_converted = False
        if suffix.lower() not in _LOADED_SUFFIXES:
            try:
                suffix = suffix_of(reader.read(where)) or ""
            except UnreadableImage:
                suffix = ""
            is_converted = suffix not in _LOADED_SUFFIXES
        name = stems.claim(posixpath.join(writer.folder_of(image), safe_name(stem)))
        name += ".png" if is_converted else suffix
        yield {"path": image["path"], "name": name, "is_converted": is_converted}


def _write_images(
    db: Workspace, images: Relation, reader: SourceReader, destination: Destination, link: bool
) -> Iterator[Row]:
    """Yield a row for each image that has changed or gone since the audit."""

    def write(image: Row, data: Fetched) -> Row | None:
        if isinstance(data, UnreadableImage):
            return {"path": image["path"], "failure": str(data)}
        if image["is_converted"]:
            file = io.BytesIO()
            try:
                decode(data, side=_FULL_SIZE, bit_depth=image["bit_depth"]).image.save(file, "PNG")
            except UnreadableImage as error:
                return {"path": image["path"], "failure": str(error)}
            destination.write(image["name"], [file.getvalue()])
        elif link:
            destination.link(image["name"], reader.source.full(os.fsdecode(image["paths"][0])))
        else:
            destination.write(image["name"], [data])
        return None

    progress = Progress("Exporting images", db.count(images))
    for failure in reader.map(write, db.rows(IN_READING_ORDER, files=images)):
        progress.advance()
        if failure:
            yield failure
