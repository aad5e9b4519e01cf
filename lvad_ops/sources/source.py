"""A data set's files, whether a folder holds them or a manifest lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.errors import InputError
from lvad_ops.sources import listing, manifest
from lvad_ops.storage.folder import Folder

Opener = Callable[[str], Folder]


@dataclass(frozen=True)
class Source:
    """An opened folder, manifest or single image. `files` can be iterated only once."""

    # The folder that the files' paths are relative to.
    folder: Folder
    manifest: Folder | None
    files: Iterator[listing.ListedFile]
    # The one image that the source names, if it is neither a folder nor a manifest.
    single_file: Folder | None = None


def open_source(place: Folder, open_folder: Opener = Folder.at) -> Source:
    """Open the folder, manifest or single image at `place`.

    `open_folder` opens the images' folder if it is on another storage than their manifest.
    """
    is_manifest = place.root.lower().endswith(manifest.SUFFIXES)
    if not place.exists():
        raise InputError(f"The {'manifest' if is_manifest else 'folder'} {place} does not exist.")
    if place.retried(place.fs.info, place.root)["type"] != "file":
        return Source(place, None, listing.list_files(place))
    if not is_manifest:
        above = place.url.rpartition("/")[0]
        folder = place.sibling(above if above != "file://" else "file:///")
        found = listing.look_up(folder, place.root.rpartition("/")[2])
        return Source(folder, None, iter([found]), place)

    url, name = manifest.images_root(place)
    same_storage = url.partition("://")[0] == place.url.partition("://")[0]
    folder = place.sibling(url) if same_storage else open_folder(url)

    def look_up(entry: manifest.Entry) -> listing.ListedFile:
        found = listing.look_up(folder, entry.name[len(name) + 1 :])
        return replace(found, label=entry.label, split=entry.split, line=entry.line)

    threads = 1 if folder.is_local else READ_THREADS
    return Source(folder, place, threaded_map(look_up, manifest.entries(place), threads=threads))
