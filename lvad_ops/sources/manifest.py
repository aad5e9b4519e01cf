"""A file in CSV, Parquet or JSON Lines that lists a data set's images, with labels and splits."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from more_itertools import longest_common_prefix

from lvad_ops.errors import InputError
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.tables import LabelRow, LabelTable
from lvad_ops.storage.folder import Folder, local_path, printable

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl")
# A manifest is data: it must not make a worker fetch from any host that it names.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
_URL = re.compile(r"([a-z0-9]+)://(.*)", re.DOTALL)


@dataclass(frozen=True)
class ManifestRow:
    """One row of a manifest, with its path resolved."""

    row: LabelRow
    scheme: str
    # The image's full path on the storage that `scheme` names.
    name: str


def entries(manifest: Folder, settings: SourceSettings) -> Iterator[ManifestRow]:
    """Yield the rows of the manifest file at `manifest`. An ambiguous row raises `InputError`."""
    with manifest.open("") as file:
        table = LabelTable(file, str(manifest), settings)
        for row in table.rows():
            path = row.path
            if settings.image_folder and not _URL.match(path):
                # A path from the root of another machine says nothing of where the file is now.
                relative = re.sub(r"^([A-Za-z]:)?[\\/](.*[\\/])?", "", path)
                path = posixpath.join(settings.image_folder, relative)
            try:
                yield ManifestRow(row, *_resolve(manifest, path))
            except InputError as error:
                raise InputError(f"{table.place(row.line)}: {error}") from None


def images_root(manifest: Folder, settings: SourceSettings) -> tuple[str, str]:
    """Return the URL and the full path of the folder that the images' paths are relative to.

    That is the manifest's own folder if it holds all the images, and otherwise the deepest folder
    that does.
    """
    scheme = ""
    shared: list[str] | None = None
    for entry in entries(manifest, settings):
        if scheme not in ("", entry.scheme):
            raise InputError(
                f"{manifest} lists images on two storages, {scheme} and {entry.scheme}. "
                "Audit each on its own."
            )
        scheme, parts = entry.scheme, entry.name.split("/")[:-1]
        shared = parts if shared is None else list(longest_common_prefix([shared, parts]))
    if shared is None:
        raise InputError(f"{manifest} lists no images.")
    own_scheme, own_name = _split(manifest.url)
    beside = own_name.split("/")[:-1]
    name = "/".join(beside if (scheme, shared[: len(beside)]) == (own_scheme, beside) else shared)
    if scheme != "file" and not name:
        raise InputError(f"{manifest} lists images in several buckets. Audit each on its own.")
    return (Path(name or "/").as_uri() if scheme == "file" else f"{scheme}://{name}"), name


def entry_for(folder_url: str, path: str) -> str:
    """Return the text with which a manifest in any folder can list `path`.

    A local path that `entries` would alter, such as one with a trailing space, is given as a URL.
    """
    scheme, folder = _split(folder_url)
    name = f"{folder.rstrip('/')}/{path}"
    if scheme != "file":
        return f"{scheme}://{name}"
    return (
        name
        if name == printable(name).strip() and not re.search(r"[\\\n]", name)
        else Path(name).as_uri()
    )


def _resolve(manifest: Folder, path: str) -> tuple[str, str]:
    own_scheme, own_name = _split(manifest.url)
    if _URL.match(path):
        scheme, name = _split(path)
        if scheme not in (own_scheme, *_OBJECT_STORES):
            raise InputError(f"a manifest here cannot list {scheme}:// URLs.")
        return scheme, posixpath.normpath(name) if scheme == "file" else name
    if re.match(r"[A-Za-z]:[\\/]|\\\\", path):
        raise InputError(f"{path} is on a Windows drive. Give paths relative to the manifest.")
    path = path.replace("\\", "/")
    if path.startswith("/") and own_scheme != "file":
        raise InputError(f"{path} is a local path, but the manifest is not a local file.")
    return own_scheme, posixpath.normpath(posixpath.join(posixpath.dirname(own_name), path))


def _split(url: str) -> tuple[str, str]:
    scheme, _, name = url.partition("://")
    return scheme, local_path(url) if scheme == "file" else name
