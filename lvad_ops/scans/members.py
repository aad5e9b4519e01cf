"""Replaces the archives in an inventory by their members. An unchanged archive is not opened."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import PROBE_VERSION
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.progress import Progress
from lvad_ops.scans.inventory import (
    DAMAGED_ARCHIVE,
    INVENTORY,
    IS_OTHER_FILE,
    MAX_TEXT_BYTES,
    Inventory,
    as_row,
    hash_and_probe,
    keep_text,
)
from lvad_ops.settings import SourceSettings
from lvad_ops.sources import listing
from lvad_ops.sources.archives import ARCHIVE_SUFFIX, open_archive
from lvad_ops.sources.archives.base import MAX_MEMBER_BYTES, DamagedArchive, Member
from lvad_ops.sources.listing import ListedFile
from lvad_ops.sources.reading import Fetched, map_fetched
from lvad_ops.storage.tables import Row

# Members of these kinds are kept as they are passed, as a layout may want them.
_TEXT_SUFFIXES = (
    *(
        ".cls",
        ".cls2",
        ".class",
        ".txt",
        ".json",
        ".jsonl",
        ".csv",
        ".yaml",
        ".yml",
        ".names",
        ".labels",
    ),
)
_SHAPING = {"exclude", "path_column", "label_column", "split_column"}


def expand_archives(inventory: Inventory, settings: SourceSettings) -> list[str]:
    """Return the paths of the archives that hold images.

    Beside a folder's own images, an archive is most often their backup. So it is read only if the
    user asks for that, or the folder has hardly any images of its own.
    """
    db = inventory.db
    loose = db.value("SELECT count(*) FROM files WHERE status = 'ok'", files=inventory.files)
    if inventory.source.kind not in ("folder", "archive") or (
        loose >= MIN_TO_JUDGE and settings.layout not in ("archives", "parquet", "webdataset")
    ):
        return []
    shaping = (
        f"{PROBE_VERSION} {inventory.source.kind} {settings.model_dump_json(include=_SHAPING)}"
    )
    archives = db.table(
        f"SELECT path, raw_path, fingerprint: fingerprint || $shaping FROM files "
        f"WHERE {IS_OTHER_FILE} AND regexp_matches(path, $suffix)",
        files=inventory.files,
        suffix=ARCHIVE_SUFFIX,
        shaping=f":{hashlib.sha256(shaping.encode()).hexdigest()[:8]}",
    )
    if not db.count(archives):
        return []
    unchanged = db.table(
        "FROM known k SEMI JOIN archives a ON k.archive = a.path AND k.fingerprint = a.fingerprint",
        known=inventory.known,
        archives=archives,
    )
    changed = db.rows(
        "FROM archives WHERE path NOT IN (SELECT archive FROM unchanged) ORDER BY path",
        archives=archives,
        unchanged=unchanged,
    )
    rows = (row for archive in changed for row in _read_archive(inventory, archive, settings))
    inventory.replace(
        r"""
        FROM files ANTI JOIN archives USING (path) UNION ALL BY NAME FROM unchanged
        UNION ALL BY NAME
        -- An archive may hold one name several times.
        SELECT * EXCLUDE (nth) REPLACE (
            if(nth = 1, path, regexp_replace(path, '(\.[^./]*)?$', ' (' || nth || ')\1')) AS path
        )
        FROM (SELECT *, nth: row_number() OVER (PARTITION BY path ORDER BY raw_path) FROM fresh)
        """,
        archives=archives,
        unchanged=unchanged,
        fresh=db.from_rows(INVENTORY, rows, batch_rows=1024),
    )
    inventory.is_worth_keeping = True
    holding = db.rows(
        "SELECT DISTINCT archive FROM files WHERE status = 'ok' AND archive IS NOT NULL",
        files=inventory.files,
    )
    return [row["archive"] for row in holding]


def _read_archive(inventory: Inventory, archive: Row, settings: SourceSettings) -> Iterator[Row]:
    """Yield a row for each member, and one for the archive itself if it is damaged or empty."""
    path = os.fsdecode(archive["raw_path"] or archive["path"])
    prefix = "" if inventory.is_one_archive else f"{path}/"
    common = {"archive": archive["path"], "fingerprint": archive["fingerprint"]}
    is_excluded, progress = listing.exclusion(settings.exclude), Progress("Reading archives")
    own_row: ListedFile | None = ListedFile(path, None, "skipped", listing.NOT_AN_IMAGE_FILE)

    def fetched() -> Iterator[tuple[Row, Fetched]]:
        nonlocal own_row
        try:
            with inventory.reader.explaining_faults():
                for member in open_archive(inventory.source.folder, path).members(settings):
                    own_row = None
                    found = listing.unless_excluded(_describe(member, prefix), is_excluded)
                    inventory.images_read += found.status == "ok"
                    progress.advance()
                    yield as_row(found), _fetch(member) if _is_wanted(found) else b""
        except DamagedArchive as error:
            own_row = ListedFile(path, None, "unreadable", f"{DAMAGED_ARCHIVE} {error}")
        except UnreadableImage as error:
            own_row = ListedFile(path, None, "unreadable", f"{DAMAGED_ARCHIVE} now: {error}")
            # Its content is not at fault, so the next scan tries again.
            common["fingerprint"] = None

    yield from (row | common for row in map_fetched(_learn, fetched()))
    if own_row:
        yield as_row(own_row) | common


def _describe(member: Member, prefix: str) -> ListedFile:
    if member.address is None:
        return ListedFile(prefix + member.name, None, "skipped", listing.NOT_A_FILE)
    found = listing.classify(prefix + member.name, member.address.size, None, MAX_MEMBER_BYTES)
    return replace(found, address=str(member.address), **member.columns)  # type: ignore[arg-type]


def _is_wanted(found: ListedFile) -> bool:
    is_text = found.reason == listing.NOT_AN_IMAGE_FILE and found.path.endswith(_TEXT_SUFFIXES)
    return found.status == "ok" or (is_text and (found.size or 0) <= MAX_TEXT_BYTES)


def _fetch(member: Member) -> Fetched:
    try:
        return member.read()
    except UnreadableImage as error:
        return error


def _learn(row: Row, data: Fetched) -> Row:
    if row["status"] == "ok":
        return hash_and_probe(row, data)
    return keep_text(row, data) if data or row["size"] == 0 else row
