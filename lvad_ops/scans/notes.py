"""Sentences on the files that a scan did not use, and on how to use them."""

from __future__ import annotations

import json
from collections.abc import Iterator

from lvad_ops.phrases import count, listed
from lvad_ops.scans.inventory import DAMAGED_ARCHIVE, IS_OTHER_FILE
from lvad_ops.scans.masks import MASK
from lvad_ops.sources.archives import ARCHIVE_SUFFIX
from lvad_ops.storage.tables import Relation, Workspace

_MOST_DAMAGED = 5
_AS_MANIFEST = (
    "To take labels from such a table, give it as the source, with --path-column, --label-column "
    "and --image-folder if it needs them. It must have a header, and lie outside any archive."
)
# For each kind of file that may hold labels or images: a pattern for its path, and what to do.
_UNUSED = [
    (r"(?i)\.(csv|tsv|jsonl)$|(^|/)[^/]*(label|annot|list|truth)[^/]*\.txt$", _AS_MANIFEST),
    (
        r"(?i)\.xlsx?$",
        "To take labels from a workbook, save it as CSV and give that as the source.",
    ),
    (
        r"(?i)\.json$",
        "JSON is read if it is COCO and its images are found. --image-folder says where they are.",
    ),
    (r"(?i)\.xml$", "To audit Pascal VOC's or CVAT's XML, convert it to COCO or YOLO."),
    (r"(?i)\.txt$", "If these are YOLO's labels, pass --layout yolo."),
    (r"(?i)\.parquet$", f"If it holds the images, pass --layout parquet. {_AS_MANIFEST}"),
    (ARCHIVE_SUFFIX, "To read archives beside a folder's own images, pass --layout archives."),
    (r"(?i)\.(7z|rar|zst|tfrecords?|arrow)$", "Unpack it, or pack it again as tar or zip."),
]
_COCOS_OTHER_TASKS = r"(^|/)annotations/(person_keypoints|captions|stuff|panoptic)_[^/]*\.json$"
# One text file is a README, and many are labels or captions.
_LEAST_FILES = {r"(?i)\.txt$": 8}


def notes_on(db: Workspace, files: Relation) -> Iterator[str]:
    """Yield the sentences for the rows of a scan's `files`."""
    damaged = db.rows(
        "SELECT path, reason, total: count(*) OVER () FROM files WHERE starts_with(reason, $start) "
        f"ORDER BY path LIMIT {_MOST_DAMAGED}",
        files=files,
        start=DAMAGED_ARCHIVE,
    )
    for number, row in enumerate(damaged, 1):
        yield f"{row['path']}{row['reason'].removeprefix('the archive')}."
        if number == _MOST_DAMAGED and row["total"] > number:
            yield f"So it is with {count(row['total'] - number, 'more archive')}."
    masks = "SELECT files: count(*), example: min(path) FROM files WHERE reason = $mask"
    for row in db.rows(f"{masks} HAVING count(*) > 0", files=files, mask=MASK):
        yield (
            f"Skipped {count(row['files'], 'mask')}, such as {row['example']}. To read masks as "
            "images, pass --keep-masks."
        )
    matches = ", ".join(f"regexp_matches(path, '{pattern}')" for pattern, _ in _UNUSED)
    unused = db.rows(
        f"""
        SELECT kind: list_position([{matches}], true), files: count(*), examples: min(path, 3)
        FROM files WHERE {IS_OTHER_FILE} AND NOT regexp_matches(path, '{_COCOS_OTHER_TASKS}')
        GROUP BY kind HAVING kind IS NOT NULL ORDER BY kind
        """,
        files=files,
    )
    for row in unused:
        pattern, remedy = _UNUSED[row["kind"] - 1]
        if row["files"] >= _LEAST_FILES.get(pattern, 1):
            others = row["files"] - len(row["examples"])
            names = ", ".join(row["examples"]) + (f" and {others:,} more" if others else "")
            yield f"Not used: {names}. {remedy}"


def note_unlabelled_rows(db: Workspace, files: Relation) -> Iterator[str]:
    """Yield a sentence if a table gave no labels, but has columns that might hold them."""
    for row in db.rows(
        "SELECT extra: any_value(extra) FROM files "
        "HAVING count(source_label) = 0 AND count(extra) > 0",
        files=files,
    ):
        if columns := [name for name in json.loads(row["extra"]) if name != "content_id"]:
            yield (
                f"No column is called `label`. To take the labels from another "
                f"({listed(columns)}), name it with --label-column."
            )
