"""A CSV or Parquet file that lists a data set's images, with optional labels and splits."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import longest_common_prefix

from lvad_ops.errors import InputError
from lvad_ops.sources import spreadsheet
from lvad_ops.storage.folder import Folder, local_path, printable

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
# The headers that each column may have, whatever their case. The first that is there counts.
HEADERS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "category"),
    "split": ("split", "subset"),
}
# A manifest is data: it must not make a worker fetch from any host that it names.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
_URL = re.compile(r"([a-z0-9]+)://(.*)", re.DOTALL)


@dataclass(frozen=True)
class Entry:
    """One row of a manifest, with its path resolved."""

    line: int
    scheme: str
    # The image's full path on the storage that `scheme` names.
    name: str
    label: str | None
    split: str | None


def entries(manifest: Folder) -> Iterator[Entry]:
    """Yield the rows of the manifest file at `manifest`. An ambiguous row raises `InputError`."""
    with manifest.open("") as file:
        is_parquet = manifest.root.lower().endswith(".parquet")
        rows = (
            _parquet_rows(file, manifest)
            if is_parquet
            else spreadsheet.read(file, str(manifest), lambda row: "path" in _columns(row))
        )
        header = next(rows, (0, []))[1]
        if "path" not in (columns := _columns(header)):
            raise InputError(
                f"{manifest} has no column of paths. It needs a header with `path`, and "
                "optionally `label` and `split`."
            )
        for line, row in rows:
            if any(cell.strip() for cell in row) and row != header:
                try:
                    yield _entry(manifest, line, row, columns, len(header))
                except InputError as error:
                    unit = "row" if is_parquet else "line"
                    raise InputError(f"{manifest}, {unit} {line}: {error}") from None


def images_root(manifest: Folder) -> tuple[str, str]:
    """Return the URL and the full path of the folder that the images' paths are relative to.

    That is the manifest's own folder if it holds all the images, and otherwise the deepest folder
    that does.
    """
    scheme = ""
    shared: list[str] | None = None
    for entry in entries(manifest):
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


def _columns(header: list[str]) -> dict[str, list[int]]:
    names = [re.sub(r"[\s_-]", "", name).lower() for name in header]
    return {
        column: [n for n, name in enumerate(names) if name == first]
        for column, allowed in HEADERS.items()
        if (first := next((name for name in allowed if name in names), None))
    }


def _entry(
    manifest: Folder, line: int, row: list[str], columns: dict[str, list[int]], width: int
) -> Entry:
    if any(cell.strip() for cell in row[width:]):
        raise InputError("it has more cells than the header. Quote text that holds the separator.")

    def cell(column: str) -> str:
        values = {row[n].strip() for n in columns.get(column, []) if n < len(row)} - {""}
        if len(values) > 1:
            raise InputError(f"it has two columns for the {column}, and they differ.")
        value = values.pop() if values else ""
        if "\0" in value or "\n" in value:
            raise InputError(f"its {column} holds a line break or a NUL. Is a quote left open?")
        return value

    # Spreadsheets capitalise as one types, and macOS spells accents apart from their letters.
    label, split = unicodedata.normalize("NFC", cell("label")), cell("split").lower()
    return Entry(line, *_resolve(manifest, cell("path")), label or None, split or None)


def _resolve(manifest: Folder, path: str) -> tuple[str, str]:
    own_scheme, own_name = _split(manifest.url)
    if not path:
        raise InputError("it has no path.")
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


def _parquet_rows(file: IO[bytes], manifest: Folder) -> Iterator[tuple[int, list[str]]]:
    try:
        parquet = pq.ParquetFile(file)
        names = parquet.schema_arrow.names
        wanted = [names[n] for places in _columns(names).values() for n in places]
        yield 0, wanted
        as_text = pa.schema(dict.fromkeys(wanted, "string"))
        batches = parquet.iter_batches(columns=wanted)
        rows = (row for batch in batches for row in batch.select(wanted).cast(as_text).to_pylist())
        yield from enumerate(([value or "" for value in row.values()] for row in rows), 1)
    except pa.ArrowException as error:
        raise InputError(f"{manifest} is not Parquet with columns of text: {error}") from None
