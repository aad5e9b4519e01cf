"""Opens what the user named as a source: a folder, a manifest, an archive or a label file."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.settings import SourceSettings
from lvad_ops.sources import archives, listing, manifest
from lvad_ops.sources.archives.parquet import holds_images
from lvad_ops.sources.listing import ListedFile
from lvad_ops.sources.lookup import Finder
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.walking import walk

Opener = Callable[[str], Folder]
SourceKind = Literal["folder", "manifest", "archive", "label file", "image"]

# A COCO file, or the configuration of a YOLO data set.
_LABEL_FILES = (".json", ".yaml", ".yml")


@dataclass(frozen=True)
class Source:
    """An opened source. `files` can be iterated only once."""

    kind: SourceKind
    # What the user named, and the folder that the files' paths are relative to.
    place: Folder
    folder: Folder
    files: Iterator[ListedFile]

    @property
    def named_file(self) -> str:
        """The path in `folder` of the archive, label file or image that the user named."""
        return self.place.root.removeprefix(self.folder.full("").rstrip("/") + "/")


def open_source(place: Folder, settings: SourceSettings, open_folder: Opener = Folder.at) -> Source:
    """Open the source at `place`.

    `open_folder` opens the images' folder if it is on another storage than their manifest.
    """
    name = posixpath.basename(place.root)
    is_manifest = name.lower().endswith(manifest.SUFFIXES)
    is_excluded = listing.exclusion(settings.exclude)
    if (found := _file_or_folder(place)) is None:
        kind = "manifest" if is_manifest else "file" if archives.is_archive(name) else "folder"
        raise InputError(f"The {kind} {place} does not exist.")
    is_file = found == "file"
    if settings.layout == "manifest" and not is_file:
        raise InputError(f"{place} is a folder. With --layout manifest, give the manifest itself.")
    if not is_file:
        return Source("folder", place, place, listing.list_files(place, is_excluded))

    folder = _above(place)
    if name.lower().endswith(_LABEL_FILES):
        # COCO keeps its files in a folder beside the images' own.
        if posixpath.basename(folder.root).lower() == "annotations":
            folder = _above(folder)
        return Source("label file", place, folder, listing.list_files(folder, is_excluded))
    is_shard = name.lower().endswith(".parquet") and _is_shard(place, settings)
    if settings.layout == "manifest" or (is_manifest and not is_shard):
        return _open_manifest(place, settings, open_folder)
    files = iter([listing.look_up(folder, name)])
    return Source("archive" if archives.is_archive(name) else "image", place, folder, files)


def _file_or_folder(place: Folder) -> Literal["file", "folder"] | None:
    try:
        details = place.retried(place.fs.info, place.root)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Unavailable as error:
        # A policy on bucket/photos/* allows everything but a look at bucket/photos itself.
        if isinstance(error.__cause__, PermissionError) and next(walk(place), None):
            return "folder"
        raise
    return "file" if details["type"] == "file" else "folder"


def _above(place: Folder) -> Folder:
    above = place.url.rpartition("/")[0]
    return place.sibling(above if above != "file://" else "file:///")


def _is_shard(place: Folder, settings: SourceSettings) -> bool:
    """Whether a Parquet file holds the images themselves. One that also lists files does not."""
    if settings.layout == "parquet":
        return True
    if not holds_images(place):
        return False
    try:
        first = next(manifest.entries(place, settings), None)
    except InputError:
        return True
    is_beside = first and first.scheme == place.url.partition("://")[0]
    return not first or bool(is_beside and not replace(place, root=first.name).exists())


def _open_manifest(place: Folder, settings: SourceSettings, open_folder: Opener) -> Source:
    if settings.layout not in ("auto", "manifest"):
        raise InputError(f"{place} is a manifest, so --layout {settings.layout} does not apply.")
    url, root = manifest.images_root(place, settings)
    same_storage = url.partition("://")[0] == place.url.partition("://")[0]
    folder = place.sibling(url) if same_storage else open_folder(url)
    finder, is_excluded = Finder(folder), listing.exclusion(settings.exclude)

    def look_up(entry: manifest.ManifestRow) -> ListedFile:
        found, row = finder.find(entry.name[len(root) + 1 :]), entry.row
        described = replace(found, label=row.label, split=row.split, extra=row.extra, line=row.line)
        return listing.unless_excluded(described, is_excluded)

    entries = manifest.entries(place, settings)
    if folder.is_local:
        return Source("manifest", place, folder, map(look_up, entries))
    return Source("manifest", place, folder, threaded_map(look_up, entries, threads=READ_THREADS))
