"""The table of a source's files, which is filled by reading only what is new or changed."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePosixPath

import pyarrow as pa

from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.images import decode
from lvad_ops.progress import Progress
from lvad_ops.scans.records import FILES, IN_READING_ORDER
from lvad_ops.sources import listing
from lvad_ops.sources.reading import Fetched, SourceReader, content_id
from lvad_ops.sources.source import Source
from lvad_ops.storage.folder import printable
from lvad_ops.storage.tables import Relation, Row, Workspace

# What reading a file tells. It holds for as long as the file's fingerprint does.
_LEARNED = pa.schema(
    [
        *map(FILES.field, ["content_id", "sample_type", "depth_needed", "revision"]),
        ("width", pa.int32()),
        ("height", pa.int32()),
        # Set only for an image whose name suggests a mask.
        ("is_mask_like", pa.bool_()),
        # The content of a small label file.
        ("text", pa.binary()),
    ]
)
_READ = pa.schema([*map(FILES.field, ["path", "status", "reason"]), *_LEARNED])
INVENTORY = pa.schema(
    [
        *_READ,
        *map(FILES.field, ["raw_path", "fingerprint", "size"]),
        # The archive that the file is in.
        ("archive", pa.string()),
        # What a manifest's or a Parquet shard's row says of it.
        *((name, pa.string()) for name in ("label", "split", "extra")),
        ("line", pa.int64()),
    ]
)
DAMAGED_ARCHIVE = "the archive cannot be read"
MAX_TEXT_BYTES = 2**22
MAX_LABEL_FILE_BYTES = 2**31

# SQL expressions for a row's folder, its path with no suffix, and its path up to the first dot of
# its name, which is a sample's key in WebDataset.
FOLDER = "regexp_replace(path, '/?[^/]*$', '')"
STEM = r"regexp_replace(path, '\.[^./]*$', '')"
KEY = r"regexp_replace(path, '\.[^/]*$', '')"
IS_IMAGE = f"status <> 'skipped' AND NOT starts_with(coalesce(reason, ''), '{DAMAGED_ARCHIVE}')"
# A label file that lists an excluded image has not lost it.
CAN_BE_LISTED = f"({IS_IMAGE} OR reason = '{listing.EXCLUDED}')"
IS_OTHER_FILE = f"reason = '{listing.NOT_AN_IMAGE_FILE}'"


class Inventory:
    """A source's files as the table `files`. It is the `Contents` that a layout's reader sees."""

    def __init__(self, db: Workspace, source: Source, known: Relation) -> None:
        """List the source. `known` is the inventory of the last scan, and may be empty."""
        self.db, self.source, self.known = db, source, known
        self.reader = SourceReader(source.folder)
        self.files = db.from_rows(INVENTORY, _list(source.files))
        self.images_read = 0
        # Whether the table holds more than the scan's table of files will.
        self.is_worth_keeping = False

    def replace(self, sql: str, /, **inputs: object) -> None:
        """Replace the table by the result of a query, in which it is called `files`."""
        before, self.files = self.files, self.db.table(sql, files=self.files, **inputs)
        self.db.drop(before)

    def recall(self) -> None:
        """Take what the last scan learned of the files that have not changed since."""
        unchanged = self.db.table(
            f"""
            SELECT path, k.status, k.reason, {", ".join(f"k.{name}" for name in _LEARNED.names)}
            FROM files f JOIN known k USING (path, fingerprint)
            WHERE f.archive IS NULL AND (k.content_id IS NOT NULL OR k.text IS NOT NULL)
              AND (f.status = 'ok' OR f.{IS_OTHER_FILE})
            """,
            files=self.files,
            known=self.known,
        )
        self._update(unchanged)

    def read_images(self, need_sizes: bool, read_all: bool) -> None:
        """Hash and probe the images that are not known yet.

        Without `read_all`, only files with no suffix are read, as they may be no images at all.
        """
        lacking = "width IS NULL" if need_sizes else "content_id IS NULL"
        unknown = f"FROM files WHERE status = 'ok' AND {lacking}"
        self.images_read += self.db.value(f"SELECT count(*) {unknown}", files=self.files)
        self.is_worth_keeping |= need_sizes
        now = self.db.table(
            f"{unknown} AND ($read_all OR path = {STEM})", files=self.files, read_all=read_all
        )
        self.examine(now, hash_and_probe, "Reading new files")

    def examine(self, rows: Relation, learn: Callable[[Row, Fetched], Row], activity: str) -> None:
        """Read the files of some `rows`, and put what `learn` makes of each into the table."""
        if not (count := self.db.count(rows)):
            return
        progress = Progress(activity, count)
        work = self.db.rows(IN_READING_ORDER, files=rows)

        def learned() -> Iterator[Row]:
            for row in self.reader.map(learn, work):
                yield row
                progress.advance()

        self._update(self.db.from_rows(_READ, learned(), batch_rows=1024))

    @property
    def is_one_archive(self) -> bool:
        return self.source.kind == "archive"

    def image_folders(self) -> list[str]:
        return list(
            self._column(f"SELECT DISTINCT {FOLDER} FROM files WHERE {IS_IMAGE} ORDER BY 1")
        )

    def images_named(self, names: Collection[str]) -> Iterator[str]:
        return self._column(
            f"SELECT path FROM files WHERE {CAN_BE_LISTED} "
            "AND nfc_normalize(split_part(path, '/', -1)) IN (SELECT unnest($names::VARCHAR[]))",
            names=list(names),
        )

    def other_files(self, pattern: str, beside_images: bool | None = None) -> Iterator[str]:
        stems = f"SELECT unnest([{STEM}, {KEY}]) FROM files WHERE {IS_IMAGE}"
        beside = "" if beside_images is None else f"AND ({STEM} IN ({stems})) = {beside_images}"
        return self._column(
            f"SELECT path FROM files WHERE {IS_OTHER_FILE} AND regexp_matches(path, $pattern) "
            f"{beside} ORDER BY path",
            pattern=pattern,
        )

    def read(self, path: str) -> bytes:
        file = next(
            self.db.rows("FROM files WHERE path = $path", files=self.files, path=path), None
        )
        try:
            if file is None or file["size"] is None:
                raise UnreadableImage(file["reason"] if file else "it is not in the source")
            if file["size"] > MAX_LABEL_FILE_BYTES:
                raise UnreadableImage(f"larger than the limit of {MAX_LABEL_FILE_BYTES:,} bytes")
            text: bytes | None = file["text"]
            return self.reader.read(file["raw_path"] or path) if text is None else text
        except UnreadableImage as error:
            raise InputError(f"{self.locate(path)} cannot be read: {error}.") from None

    def texts(self, pattern: str) -> Iterator[tuple[str, bytes | None]]:
        matching = f"FROM files WHERE {IS_OTHER_FILE} AND regexp_matches(path, $pattern)"
        unread = self.db.table(
            f"{matching} AND text IS NULL AND archive IS NULL AND size <= {MAX_TEXT_BYTES}",
            files=self.files,
            pattern=pattern,
        )
        self.is_worth_keeping = True
        self.examine(unread, keep_text, "Reading label files")
        rows = self.db.rows(
            f"SELECT path, text {matching} ORDER BY {STEM}, path", files=self.files, pattern=pattern
        )
        return ((row["path"], row["text"]) for row in rows)

    def locate(self, path: str) -> str:
        if self.is_one_archive:
            return f"{self.source.place}/{path}"
        return printable(self.source.folder.locate(path))

    def _update(self, learned: Relation) -> None:
        columns = ", ".join(_READ.names[1:])
        self.replace(
            f"""
            FROM files ANTI JOIN learned USING (path) UNION ALL BY NAME
            FROM (SELECT * EXCLUDE ({columns}) FROM files) JOIN learned USING (path)
            """,
            learned=learned,
        )

    def _column(self, sql: str, **parameters: object) -> Iterator[str]:
        for batch in self.db.batches(sql, files=self.files, **parameters):
            yield from batch.column(0).to_pylist()


def as_row(found: listing.ListedFile) -> Row:
    """Return the row of the inventory for a file that has not been read."""
    path, where = printable(found.path), found.address or found.path
    return {**vars(found), "path": path, "raw_path": None if where == path else os.fsencode(where)}


def hash_and_probe(row: Row, data: Fetched, find_depth: bool = True) -> Row:
    try:
        if isinstance(data, UnreadableImage):
            raise data
        row["content_id"] = content_id(data)
        row.update(vars(decode.probe(data, find_depth)))
    except UnreadableImage as error:
        row.update(status="unreadable", reason=str(error))
        claims_to_be_an_image = PurePosixPath(row["path"]).suffix
        if not claims_to_be_an_image and str(error) in (decode.NOT_AN_IMAGE, decode.EMPTY):
            row.update(status="skipped", reason=listing.NOT_AN_IMAGE_FILE)
    return row


def keep_text(row: Row, data: Fetched) -> Row:
    return {**row, "text": data if isinstance(data, bytes) else None}


def _list(files: Iterable[listing.ListedFile]) -> Iterator[Row]:
    progress = Progress("Listing files")
    for found in files:
        yield as_row(found)
        progress.advance()
