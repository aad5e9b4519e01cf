"""Marks inspected images as good or defective, and keeps their files for the next training."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import get_args

from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.marks import KeptImages, MarkedImage, MarkKind, Marks
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError, Pruned, Unavailable
from lvad_ops.phrases import count
from lvad_ops.scans.records import FILES, RESULTS, Scan
from lvad_ops.sources.source import Opener
from lvad_ops.storage.folder import Folder, local_path
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, Workspace

MOST_AT_ONCE = 1000
# How far back a path is looked for.
SEARCHED_INSPECTIONS = 50


@dataclass(frozen=True)
class Marked:
    """What a call to mark images has recorded.

    Attributes
    ----------
    kind : {"good", "defective", "clear"}
    paths : list of str
        The images, as their inspections name them.
    gone : list of str
        Those of them whose files had already gone or changed. Their scores still count for a
        threshold, but no training can learn from them.
    """

    kind: MarkKind
    paths: list[str]
    gone: list[str]

    def __str__(self) -> str:
        images = count(len(self.paths), "image")
        if self.kind == "clear":
            return (
                f"Cleared the marks of {images}." if self.paths else "There was no mark to clear."
            )
        text = f"Marked {images} as {self.kind}."
        if self.gone:
            text += (
                f" No training can learn from {len(self.gone):,} of them, such as {self.gone[0]}: "
                "the file is out of reach, or has changed since the inspection."
            )
        return text


def mark_paths(
    store: Store,
    name: str,
    kind: MarkKind,
    paths: Sequence[str | os.PathLike[str]],
    by: str,
    within: Inspection | None = None,
) -> Marked:
    """Mark files or folders in the inspection `within`, or else in the newest one that has each.

    Nothing is marked unless every path is found.
    """
    if kind not in get_args(MarkKind):
        raise InputError(f"A mark is good, defective or clear, and not {kind!r}.")
    if not (wanted := list(dict.fromkeys(os.fspath(path) for path in paths))):
        raise InputError("Name the images to mark.")
    found: list[tuple[Inspection, list[Row]]] = []
    recent = islice(store.steps(name, "inspect", Inspection), SEARCHED_INSPECTIONS)
    for inspection in [within] if within else recent:
        try:
            rows = _matching(store, inspection, wanted, by_name=within is not None)
        except Pruned:
            continue
        found += [(inspection, rows)] if rows else []
        matched = {path for row in rows for path in row["wanted"]}
        if not (wanted := [path for path in wanted if path not in matched]):
            break
    if wanted:
        where = "This inspection has no" if within else f"No recent inspection by {name} has a"
        raise InputError(f"{where} readable image at {wanted[0]}.")
    if sum(len(rows) for _, rows in found) > MOST_AT_ONCE:
        raise InputError(f"At most {MOST_AT_ONCE:,} images can be marked at once.")
    made = [mark_images(store, inspection, kind, rows, by) for inspection, rows in found]
    return Marked(kind, [p for m in made for p in m.paths], [p for m in made for p in m.gone])


def mark_images(
    store: Store,
    inspection: Inspection,
    kind: MarkKind,
    images: list[Row],
    by: str,
    open_folder: Opener = Folder.at,
) -> Marked:
    """Mark rows of an inspection's results, which also have their `raw_path` and `bit_depth`."""
    name = store.run_of(inspection).name
    kept, gone = KeptImages(store, name), []
    if kind == "clear":
        standing = Marks(store, name).standing()
        images = [row for row in images if row["content_id"] in standing]
    else:
        work = [{**row, "paths": [row["raw_path"] or row["path"].encode()]} for row in images]
        # A source that is out of reach costs the copies, but not the marks.
        with suppress(Unavailable, InputError):
            kept.copy(work, open_folder(store.step(inspection.scan, Scan).source))
        present = kept.content_ids()
        gone = [row["path"] for row in images if row["content_id"] not in present]
    weights = Models(store, name).version(inspection.version).weights
    if images:
        Marks(store, name).add(kind, list(map(MarkedImage.model_validate, images)), weights, by)
    return Marked(kind, [image["path"] for image in images], gone)


def _matching(store: Store, inspection: Inspection, wanted: list[str], by_name: bool) -> list[Row]:
    """Return the readable images at or under the `wanted` paths, each with those that name it."""
    scan = store.step(inspection.scan, Scan)
    pairs = [(path, place) for path in wanted for place in _places(path, scan.source, by_name)]
    with Workspace() as db:
        rows = db.rows(
            """
            SELECT r.path, r.content_id, score, raw_path, size, wanted: list(given),
                   bit_depth: try_cast(split_part(r.image_id, '@', 2) AS TINYINT)
            FROM results r JOIN files USING (path)
            JOIN (SELECT given: unnest($given::TEXT[]), place: unnest($places::TEXT[]))
              ON place IN (r.path, '.') OR starts_with(r.path, place || '/')
            WHERE r.status = 'ok' GROUP BY ALL ORDER BY r.path LIMIT $most
            """,
            results=db.read(store.folder, inspection.results, RESULTS),
            files=db.read(store.folder, scan.files, FILES),
            given=[path for path, _ in pairs],
            places=[place for _, place in pairs],
            most=MOST_AT_ONCE + 1,
        )
        return list(rows)


def _places(path: str, source: str, by_name: bool) -> list[str]:
    """Return what the results may call a path, which is a file's own or its name in them.

    Unless `by_name`, a path that exists means only itself, as cameras reuse their file names.
    """
    given, places = Path(path).expanduser().absolute(), []
    if path and source.startswith("file://"):
        root = Path(local_path(source)).resolve()
        place = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
        places = [place.relative_to(root).as_posix()] if place.is_relative_to(root) else []
    name = path.removeprefix(f"{source}/").removeprefix("./").rstrip("/")
    # Only a path that leads to the source stands for all of it.
    if name in ("", ".") or Path(name).is_absolute():
        return places
    if by_name:
        return [name]
    return places if os.path.lexists(given) else [*places, name]
