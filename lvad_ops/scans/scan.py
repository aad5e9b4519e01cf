"""Lists a source and hashes the files that are new or changed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa

from lvad_ops.concurrency import READ_THREADS, chunked_map
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.images import decode, depth
from lvad_ops.progress import Progress
from lvad_ops.scans import labels
from lvad_ops.scans.bit_depth import IMAGE_ID, baseline_scan, choose_scan_depths
from lvad_ops.scans.cached import require_an_image
from lvad_ops.scans.records import FILES, Scan
from lvad_ops.settings import ScanSettings
from lvad_ops.sources import listing
from lvad_ops.sources.reading import content_id, read_image, room_for_file
from lvad_ops.sources.source import Opener, Source, open_source
from lvad_ops.storage.folder import Folder, printable
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace, write_batches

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
_NO_DECISIONS = pa.schema(dict.fromkeys(["path", "removal", "new_label"], "string"))


@dataclass(frozen=True)
class Review:
    """The decisions that reviewers have made about a data set, as far as a scan needs them."""

    count: int
    # Maps files with `path`, `content_id` and `source_label` to their `removal` and `new_label`.
    apply: Callable[[Workspace, Relation], Relation]


NO_REVIEW = Review(0, lambda db, _: db.from_rows(_NO_DECISIONS, []))


def scan(
    store: Store,
    run: Run,
    place: Folder,
    settings: ScanSettings,
    open_folder: Opener = Folder.at,
    review: Review = NO_REVIEW,
) -> Scan:
    """Scan the folder or manifest at `place`, and commit a table with a row for each file.

    For an inspection, `place` may also be one image. Only new and changed files are read.
    """
    source = open_source(place, open_folder)
    if source.single_file and run.pipeline != "inspect":
        raise InputError(f"{place} is a file. Give a folder, or a manifest in CSV or Parquet.")
    with Workspace() as db:
        listed = db.from_rows(_LISTED, _list(source))
        if source.manifest:
            labels.refuse_contradictions(db, listed, source.manifest)
        known = _known_files(db, store, run, source.folder)
        checked, files_read = _read_changed_files(db, listed, known, source.folder)
        require_an_image(db, checked, str(place))

        baseline = baseline_scan(store, run, place)
        depths, shown = choose_scan_depths(db, store, checked, baseline, settings.bit_depth)
        if source.manifest:
            labelled, layout = labels.label_as_listed(db, checked, listed)
        else:
            labelled, layout = labels.label_by_folders(db, checked)
        step = Scan(
            location=store.new_step(run.location, Scan),
            source=source.folder.url,
            manifest=source.manifest and source.manifest.url,
            single_file=source.single_file and source.single_file.url,
            connection=source.folder.connection,
            decoder=decode.DECODER_VERSION,
            probe=decode.PROBE_VERSION,
            decisions=review.count,
            layout=layout,
            bit_depth=settings.bit_depth or depth.main_depth(depths),
            bit_depths=depths,
            bit_depth_given=settings.bit_depth is not None,
            files_found=db.count(checked),
            files_read=files_read,
        )
        files = db.batches(
            f"""
            SELECT l.*, label: coalesce(new_label, source_label), removal, depth_floor, bit_depth,
                   image_id: {IMAGE_ID}
            FROM labelled l LEFT JOIN shown USING (content_id) LEFT JOIN decided USING (path)
            ORDER BY path
            """,
            labelled=labelled,
            shown=shown,
            decided=review.apply(db, labelled),
        )
        write_batches(store.folder, step.files, FILES, files)
    return store.commit(step)


def _list(source: Source) -> Iterator[Row]:
    progress = Progress("Listing files")
    for found in source.files:
        path = printable(found.path)
        raw_path = None if path == found.path else os.fsencode(found.path)
        yield {**vars(found), "path": path, "raw_path": raw_path}
        progress.advance()


def _known_files(db: Workspace, store: Store, run: Run, folder: Folder) -> Relation:
    """Return the last scan's rows that can be reused for files with an unchanged fingerprint."""
    previous = next(store.steps(run.name, run.pipeline, Scan), None)
    if not previous or (previous.source, previous.decoder) != (folder.url, decode.DECODER_VERSION):
        return db.from_rows(_CHECKED, [])
    return db.table(
        f"FROM files WHERE content_id IS NOT NULL AND NOT ($is_outdated AND ({_PROBE_AGAIN}))",
        files=db.read(store.folder, previous.files, _CHECKED),
        is_outdated=previous.probe != decode.PROBE_VERSION,
    )


def _read_changed_files(
    db: Workspace, listed: Relation, known: Relation, source: Folder
) -> tuple[Relation, int]:
    """Return a row for each listed file, and the number of new or changed files that were read."""
    columns = ", ".join(_CHECKED.names)
    distinct = db.table(f"SELECT DISTINCT ON (path) {columns} FROM listed", listed=listed)
    changed = db.table(
        "FROM files ANTI JOIN known USING (path, fingerprint) WHERE status = 'ok'",
        files=distinct,
        known=known,
    )
    count = db.count(changed)
    progress = Progress("Reading new files", count)

    def read() -> Iterator[Row]:
        rows = db.rows("FROM changed", changed=changed)
        for row in chunked_map(lambda row: _check(source, row), rows, threads=READ_THREADS):
            yield row
            progress.advance()

    checked = db.table(
        """
        FROM fresh
        UNION ALL SELECT known.* REPLACE (files.size AS size)
        FROM known JOIN files USING (path, fingerprint) WHERE files.status = 'ok'
        UNION ALL FROM files WHERE status <> 'ok'
        """,
        fresh=db.from_rows(_CHECKED, read()),
        known=known,
        files=distinct,
    )
    return checked, count


def _check(source: Folder, row: Row) -> Row:
    path = os.fsdecode(row["raw_path"] or row["path"])
    with room_for_file(source, path, row["size"]):
        return _hash_and_probe(source, path, row)


def _hash_and_probe(source: Folder, path: str, row: Row) -> Row:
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
