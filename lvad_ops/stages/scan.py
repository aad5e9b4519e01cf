"""Lists a source and hashes the files that are new or changed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from lvad_ops.concurrency import READ_THREADS, chunked_map
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.folder import Folder, printable
from lvad_ops.images import decode, depth, layout, listing
from lvad_ops.images.reading import content_id, read_image, room_for_file
from lvad_ops.images.source import Opener, Source, open_source
from lvad_ops.progress import Progress
from lvad_ops.settings import ScanSettings
from lvad_ops.stages.bit_depth import IMAGE_ID, baseline_scan, settle_depths
from lvad_ops.stages.file_decisions import decisions_by_file
from lvad_ops.stages.outcomes import require_an_image
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.records import Run
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Relation, Workspace, write_batches

_CHECKED = pa.schema(
    [
        *map(FILES.field, ["path", "raw_path", "fingerprint", "size", "status", "reason"]),
        *map(FILES.field, ["content_id", "sample_type", "depth_needed", "revision"]),
    ]
)
_LISTED = pa.schema([*_CHECKED, ("label", "string"), ("split", "string"), ("line", "int64")])
# The rows that a scan with an older probe may have wrong. A file with no suffix may be a TIFF.
_PROBE_AGAIN = (
    r"status <> 'ok' OR depth_needed IS NOT NULL "
    r"OR regexp_matches(path, '(?i)\.tiff?$|(^|/)[^./]*$')"
)
_PLACES = pa.schema(dict.fromkeys(["top", "below", "split", "label"], pa.string()))


def scan(
    store: Store, run: Run, place: Folder, settings: ScanSettings, open_folder: Opener = Folder.at
) -> Scan:
    """`place` is a folder or a manifest."""
    previous = next(store.steps(run.name, run.pipeline, Scan), None)
    source, decisions = open_source(place, open_folder), Decisions(store, run.name)
    folder = source.folder
    with Workspace() as db:
        db.load_rows("listed", _LISTED, _list(source))
        columns = ", ".join(_CHECKED.names)
        db.run(f"CREATE TABLE found AS SELECT DISTINCT ON (path) {columns} FROM listed")
        if source.manifest:
            _refuse_contradictions(db, source.manifest)
        if previous and (previous.source, previous.decoder) == (folder.url, decode.DECODER_VERSION):
            db.load_file("known", _CHECKED, store.folder, previous.files)
            if previous.probe != decode.PROBE_VERSION:
                db.run(f"DELETE FROM known WHERE {_PROBE_AGAIN}")
        else:
            db.load("known", _CHECKED, [])
        files_read = _read_changed_files(db, folder)
        require_an_image(db, "checked", str(place))

        baseline = baseline_scan(store, run, place)
        depths, shown = settle_depths(db, store, db.named("checked"), baseline, settings.bit_depth)
        step = Scan(
            location=store.new_step(run.location, Scan),
            source=folder.url,
            manifest=source.manifest and source.manifest.url,
            connection=folder.connection,
            decoder=decode.DECODER_VERSION,
            probe=decode.PROBE_VERSION,
            decisions=decisions.count() if run.pipeline == "audit" else 0,
            layout=_place_as_listed(db) if source.manifest else _place_by_folders(db),
            bit_depth=settings.bit_depth or depth.main_depth(depths),
            bit_depths=depths,
            bit_depth_given=settings.bit_depth is not None,
            files_found=db.value("SELECT count(*) FROM checked"),
            files_read=files_read,
        )
        placed = db.table("SELECT path, content_id, source_label: label FROM placed")
        history = decisions.history(step.decisions) if step.decisions else []
        decided = decisions_by_file(db, placed, history)
        write_batches(store.folder, step.files, FILES, _files(db, decided, shown))
    return store.commit(step)


def _list(source: Source) -> Iterator[dict[str, Any]]:
    progress = Progress("Listing files")
    for found in source.files:
        path = printable(found.path)
        raw_path = None if path == found.path else os.fsencode(found.path)
        yield {**vars(found), "path": path, "raw_path": raw_path}
        progress.advance()


def _refuse_contradictions(db: Workspace, manifest: Folder) -> None:
    for row in db.rows("""
        SELECT path, list(line ORDER BY line) AS lines FROM listed GROUP BY path
        HAVING count(DISTINCT (label, split)) > 1 ORDER BY lines LIMIT 1
    """):
        raise InputError(
            f"{manifest} gives {row['path']} more than one label or split, in the rows "
            f"{', '.join(map(str, row['lines'][:5]))}. List each file once."
        )


def _read_changed_files(db: Workspace, source: Folder) -> int:
    """Make the table `checked`, reading only what the last scan has not seen as it is now."""
    db.run("DELETE FROM known WHERE content_id IS NULL")
    changed = "FROM found ANTI JOIN known USING (path, fingerprint) WHERE status = 'ok'"
    count: int = db.value(f"SELECT count(*) {changed}")
    progress = Progress("Reading new files", count)

    def checked() -> Iterator[dict[str, Any]]:
        rows = db.rows(f"SELECT * {changed}")
        for row in chunked_map(lambda row: _check(source, row), rows, threads=READ_THREADS):
            yield row
            progress.advance()

    db.load_rows("checked", _CHECKED, checked())
    db.run(
        "INSERT INTO checked SELECT known.* REPLACE (found.size AS size) "
        "FROM known JOIN found USING (path, fingerprint) WHERE found.status = 'ok'"
    )
    db.run("INSERT INTO checked FROM found WHERE status <> 'ok'")
    return count


def _check(source: Folder, row: dict[str, Any]) -> dict[str, Any]:
    path = os.fsdecode(row["raw_path"] or row["path"])
    with room_for_file(source, path, row["size"]):
        return _hash_and_probe(source, path, row)


def _hash_and_probe(source: Folder, path: str, row: dict[str, Any]) -> dict[str, Any]:
    try:
        data = read_image(source, path)
        row["content_id"] = content_id(data)
        row.update(vars(decode.probe(data)))
    except UnreadableImage as error:
        row.update(status="unreadable", reason=str(error))
        claims_to_be_an_image = PurePosixPath(row["path"]).suffix
        if not claims_to_be_an_image and str(error) in (decode.NOT_AN_IMAGE, decode.EMPTY):
            row.update(status="skipped", reason=listing.NOT_AN_IMAGE_FILE)
    return row


def _place_as_listed(db: Workspace) -> layout.Layout:
    """Make the view `placed`: `checked` with each image's split and label."""
    db.run("""
        CREATE VIEW placed AS
        SELECT c.*, l.split, l.label FROM checked c LEFT JOIN
            (SELECT DISTINCT path, split, label FROM listed) l
            ON c.path = l.path AND c.status <> 'skipped'
    """)
    pairs = db.rows("SELECT DISTINCT split, label FROM placed")
    return layout.describe([(pair["split"], pair["label"]) for pair in pairs])


def _place_by_folders(db: Workspace) -> layout.Layout:
    """Make the same view from the names of folders."""
    db.run("""
        CREATE VIEW foldered AS
        SELECT *, string_split(path, '/')[:-2][1] AS top, string_split(path, '/')[:-2][2] AS below
        FROM checked
    """)
    pairs = db.rows("SELECT DISTINCT top, below FROM foldered WHERE status <> 'skipped'")
    assigned = layout.assign([(pair["top"], pair["below"]) for pair in pairs])
    places = (dict(zip(_PLACES.names, (*k, *v), strict=True)) for k, v in assigned.items())
    db.load_rows("places", _PLACES, places)
    db.run("""
        CREATE VIEW placed AS
        SELECT f.*, if(status = 'skipped', NULL, split) AS split,
               if(status = 'skipped', NULL, label) AS label
        FROM foldered f LEFT JOIN places p
          ON f.top IS NOT DISTINCT FROM p.top AND f.below IS NOT DISTINCT FROM p.below
    """)
    return layout.describe(assigned.values())


def _files(db: Workspace, decided: Relation, shown: Relation) -> Iterator[pa.RecordBatch]:
    return db.batches(
        f"""
        SELECT p.* REPLACE (coalesce(new_label, label) AS label), p.label AS source_label,
            removal, depth_floor, bit_depth, {IMAGE_ID} AS image_id
        FROM placed p LEFT JOIN shown USING (content_id) LEFT JOIN decided USING (path)
        ORDER BY path
        """,
        decided=decided,
        shown=shown,
    )
