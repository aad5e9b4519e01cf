"""Lists a source and hashes the files that are new or changed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import UnreadableImage
from lvad_ops.folder import Folder, printable
from lvad_ops.images import decode, depth, layout, listing
from lvad_ops.images.reading import content_id, read_image
from lvad_ops.progress import Progress
from lvad_ops.settings import ScanSettings
from lvad_ops.stages.outcomes import require_an_image
from lvad_ops.store.audit import FILES, Scan, Verdict
from lvad_ops.store.records import Run
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, write_batches

_CHECKED = pa.schema(
    map(
        FILES.field,
        ["path", "raw_path", "fingerprint", "content_id", "depth_needed", "status", "reason"],
    )
)
_PLACES = pa.schema(dict.fromkeys(["top", "below", "split", "label"], pa.string()))


def scan(store: Store, run: Run, source: Folder, settings: ScanSettings) -> Scan:
    previous = next(store.steps(run.name, run.pipeline, Scan), None)
    with Workspace() as db:
        db.load_rows("found", _CHECKED, _list(source))
        if previous and (previous.source, previous.decoder) == (source.url, decode.DECODER_VERSION):
            db.load_file("known", _CHECKED, store.folder, previous.files)
        else:
            db.load("known", _CHECKED, [])
        files_read = _read_changed_files(db, source)
        require_an_image(db, "checked", str(source))

        settled = _settled_depth(store, run, source)
        step = Scan(
            location=store.new_step(run.location, Scan),
            source=source.url,
            decoder=decode.DECODER_VERSION,
            layout=_place_in_classes(db),
            bit_depth=settings.bit_depth or depth.settle_depth(_depths_needed(db), settled),
            bit_depth_given=settings.bit_depth is not None,
            files_found=db.value("SELECT count(*) FROM checked"),
            files_read=files_read,
        )
        write_batches(store.folder, step.files, FILES, _files(db, step))
    return store.commit(step)


def _list(source: Folder) -> Iterator[dict[str, Any]]:
    progress = Progress("Listing files")
    for found in listing.list_files(source):
        path = printable(found.path)
        raw_path = None if path == found.path else os.fsencode(found.path)
        yield {**vars(found), "path": path, "raw_path": raw_path}
        progress.advance()


def _read_changed_files(db: Workspace, source: Folder) -> int:
    """Make the table `checked`, reading only what the last scan has not seen as it is now."""
    db.run("DELETE FROM known WHERE content_id IS NULL")
    changed = "FROM found ANTI JOIN known USING (path, fingerprint) WHERE status = 'ok'"
    count: int = db.value(f"SELECT count(*) {changed}")
    progress = Progress("Reading new files", count)

    def checked() -> Iterator[dict[str, Any]]:
        rows = db.rows(f"SELECT * {changed}")
        for row in threaded_map(lambda row: _check(source, row), rows, threads=READ_THREADS):
            yield row
            progress.advance()

    db.load_rows("checked", _CHECKED, checked())
    db.run("INSERT INTO checked FROM known SEMI JOIN found USING (path, fingerprint)")
    db.run("INSERT INTO checked FROM found WHERE status <> 'ok'")
    return count


def _check(source: Folder, row: dict[str, Any]) -> dict[str, Any]:
    try:
        data = read_image(source, os.fsdecode(row["raw_path"] or row["path"]))
        row["content_id"] = content_id(data)
        row["depth_needed"] = decode.probe_depth(data)
    except UnreadableImage as error:
        row.update(status="unreadable", reason=str(error))
        claims_to_be_an_image = PurePosixPath(row["path"]).suffix
        if not claims_to_be_an_image and str(error) in (decode.NOT_AN_IMAGE, decode.EMPTY):
            row.update(status="skipped", reason=listing.NOT_AN_IMAGE_FILE)
    return row


def _place_in_classes(db: Workspace) -> layout.Layout:
    """Make the view `placed`: `checked` with each image's split and label."""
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


def _settled_depth(store: Store, run: Run, source: Folder) -> int | None:
    """By the last scan of this source. One whose data a gate refused has no say."""
    for earlier in store.steps(run.name, run.pipeline, Scan):
        verdict = store.latest(earlier.run_location, Verdict)
        if verdict is None or verdict.accepted:
            inherits = earlier.source == source.url and not earlier.bit_depth_given
            return earlier.bit_depth if inherits else None
    return None


def _depths_needed(db: Workspace) -> Counter[int]:
    rows = db.rows(
        "SELECT depth_needed, count(DISTINCT content_id) AS images FROM checked "
        "WHERE depth_needed IS NOT NULL GROUP BY ALL"
    )
    return Counter({row["depth_needed"]: row["images"] for row in rows})


def _files(db: Workspace, step: Scan) -> Iterator[pa.RecordBatch]:
    # An image that outgrows a settled depth is shown at its own, rather than clipped to white.
    return db.batches(
        """
        SELECT *,
            CASE WHEN depth_needed IS NULL THEN NULL
                 WHEN $given THEN $depth ELSE greatest(depth_needed, $depth) END AS bit_depth,
            if(status = 'ok', concat_ws('@', content_id, bit_depth), NULL) AS image_id
        FROM placed ORDER BY path
        """,
        given=step.bit_depth_given,
        depth=step.bit_depth,
    )
