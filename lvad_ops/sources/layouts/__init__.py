"""The ways in which data sets are arranged. Each is one reader, and `detect` chooses among them."""

from __future__ import annotations

import re
from collections.abc import Collection

from lvad_ops.errors import InputError
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.archives import is_archive
from lvad_ops.sources.columns import HEADERS, named_column
from lvad_ops.sources.layouts import coco, imagefolder, yolo
from lvad_ops.sources.layouts.base import Contents, Flat, Folders, Layout, Manifest
from lvad_ops.sources.layouts.webdataset import WebDataset
from lvad_ops.sources.source import Source

_WITH_LABEL_FILES: tuple[type[Layout], ...] = (coco.Coco, yolo.Yolo, imagefolder.ImageFolder)
_LABEL_FILES = (
    coco.LIKELY_FILE,
    yolo.LABEL_FILE,
    yolo.CONFIGURATION_FILE,
    yolo.NAMES_FILE,
    r"(^|/)(train|val|valid|test)[^/]*\.txt$",
    imagefolder.METADATA_FILE,
)


class Parquet(Layout):
    """The rows of the shards have the labels. Folders and the shards' names may be splits."""

    name = "parquet"


def detect(
    source: Source, contents: Contents, settings: SourceSettings, archives: Collection[str]
) -> Layout:
    """Return the reader that `settings` name, or else the one that the source's files call for.

    `archives` are those that hold its images. Raise `InputError` if the source does not have the
    named layout or has several, or if a column is named although no table is read.
    """
    layout = _choose(source, contents, settings, archives)
    has_columns = isinstance(layout, Manifest | Parquet | WebDataset | imagefolder.ImageFolder)
    if not has_columns and any(named_column(role, settings) for role in HEADERS):
        raise InputError(
            f"A column is named, but no table in {source.place} is read. Give the table itself as "
            "the source. If it is in an archive, unpack that first."
        )
    return layout


def _choose(
    source: Source, contents: Contents, settings: SourceSettings, archives: Collection[str]
) -> Layout:
    if source.kind in ("manifest", "image"):
        return Manifest(contents, settings)
    only = source.named_file if source.kind == "label file" else None
    suffixes = {path.rpartition(".")[2].lower() for path in archives}
    if settings.layout == "parquet" and "parquet" not in suffixes:
        raise InputError(f"{source.place} has no Parquet file with a column of images.")
    nameable: list[type[Layout]] = [Folders, Flat, Parquet, WebDataset, *_WITH_LABEL_FILES]
    for kind in nameable:
        if kind.name == settings.layout:
            if layout := kind.find(contents, settings, only):
                return layout
            raise InputError(
                f"{source.place} is not laid out as {kind.name}: it has no {kind.needs}."
            )

    kinds = _WITH_LABEL_FILES[:2] if only else _WITH_LABEL_FILES
    found = [layout for kind in kinds if (layout := kind.find(contents, settings, only))]
    if len(found) > 1:
        options = " or ".join(f"--layout {layout.name}" for layout in found)
        raise InputError(f"{source.place} has the label files of several layouts. Pass {options}.")
    if found:
        return found[0]
    if only:
        raise InputError(
            f"{source.place} describes none of the images in {source.folder}. Give the folder that "
            "holds both it and its images."
        )
    if suffixes == {"parquet"}:
        return Parquet(contents, settings)
    in_tars = suffixes - {"parquet", "zip"} and WebDataset.find(contents, settings, None)
    return in_tars or Folders(contents, settings)


def may_hold_data(path: str) -> bool:
    """Whether a file that is no image has the name of an archive or of a label file."""
    return is_archive(path) or any(re.search(pattern, path) for pattern in _LABEL_FILES)
