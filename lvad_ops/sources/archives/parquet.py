"""Parquet shards with a column of images, as Hugging Face's `datasets` writes them."""

from __future__ import annotations

import json
import posixpath
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.images.opening import suffix_of
from lvad_ops.phrases import listed
from lvad_ops.settings import SourceSettings
from lvad_ops.sources import columns
from lvad_ops.sources.archives.base import Address, Archive, DamagedArchive, Member, member_path
from lvad_ops.sources.parquet_columns import descriptive_columns, holds_bytes
from lvad_ops.storage.folder import Folder

# Of several columns of images, these names mean the main one.
_USUAL_NAMES = ("image", "img")
_BATCH_ROWS = 16
_BUFFER_BYTES = 2**22
# A column of bytes is one of images if one of so many first values is an image.
_ROWS_TRIED = 64
_DAMAGE = (pa.ArrowException, OSError, UnicodeDecodeError)


def holds_images(place: Folder) -> bool:
    """Whether the file at `place` is Parquet with images in a column."""
    with suppress(*_DAMAGE):
        return bool(ParquetShard(place, "").image_columns())
    return False


class ParquetShard(Archive):
    # The number of the next row that `read` would come to, and the values from there on.
    _next = 0
    _values: Iterator[Any] | None = None

    def members(self, settings: SourceSettings) -> Iterator[Member]:
        """Yield a member for each row. A file with no column of images has none."""
        try:
            found, metadata = self.image_columns(), self._file.metadata
        except (FileNotFoundError, PermissionError):
            raise
        except _DAMAGE as error:
            raise DamagedArchive(f"in its footer or its first rows: {error}") from error
        if not found:
            return
        image = self._choose_image_column(found, settings)
        described = _Describer(self._file, settings, self.name)
        expanded, damage = 0, None
        for group in range(metadata.num_row_groups):
            number = self._starts[group]
            try:
                for row in self._rows(group, [image, *described.columns]):
                    data, name = _unpack(row.pop(image))
                    # A dictionary lets a small file repeat one large value in every row.
                    self.require_within_limit(expanded := expanded + len(data) + 1)
                    yield Member(
                        name=_row_name(number, name, data),
                        address=Address(self.path, number, len(data), image),
                        read=partial(_require_bytes, data, name),
                        columns=described.describe(row, number),
                    )
                    number += 1
            except _DAMAGE as error:
                last = self._starts[group + 1] - 1
                damage = damage or DamagedArchive(f"in rows {number:,} to {last:,}: {error}")
        if damage:
            raise damage

    def read(self, address: Address) -> bytes:
        try:
            group = bisect_right(self._starts, address.position) - 1
            if self._values is None or not self._starts[group] < self._next <= address.position:
                rows = self._rows(group, [address.stream])
                self._values = (row[address.stream] for row in rows)
                self._next = self._starts[group]
            (value,) = islice(
                self._values, address.position - self._next, address.position - self._next + 1
            )
        except (FileNotFoundError, PermissionError):
            raise
        except (*_DAMAGE, LookupError, ValueError) as error:
            self._values = None
            raise UnreadableImage("changed during the run") from error
        self._next = address.position + 1
        return _unpack(value)[0]

    def bytes_before(self, address: Address) -> int:
        first = self._starts[bisect_right(self._starts, address.position) - 1]
        return (address.position - first) * address.size

    def image_columns(self) -> list[str]:
        """Return the names of the columns that hold images, as bytes or as {bytes, path}."""
        candidates = [field.name for field in self._file.schema_arrow if holds_bytes(field.type)]
        if not candidates:
            return []
        groups = range(self._file.num_row_groups)
        self.require_within_limit(
            sum(self._file.metadata.row_group(n).total_byte_size for n in groups)
        )
        found: set[str] = set()
        for row in islice(self._sound_rows(candidates), _ROWS_TRIED):
            found |= {name for name in candidates if suffix_of(_unpack(row[name])[0])}
            if len(found) == len(candidates):
                break
        return [name for name in candidates if name in found]

    @cached_property
    def _file(self) -> pq.ParquetFile:
        # Without a buffer, Arrow would read a whole row group at once, however large.
        return pq.ParquetFile(
            self.open(request_bytes=1),
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    @cached_property
    def _starts(self) -> list[int]:
        """The number of each row group's first row, and then the number of all rows."""
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        return list(accumulate((group.num_rows for group in groups), initial=0))

    def _rows(self, group: int, names: list[str]) -> Iterator[dict[str, Any]]:
        for batch in self._file.iter_batches(_BATCH_ROWS, [group], names, use_threads=False):
            yield from batch.to_pylist()

    def _sound_rows(self, names: list[str]) -> Iterator[dict[str, Any]]:
        """Pass over damaged row groups, unless no row at all can be read."""
        damage, has_rows = None, False
        for group in range(self._file.num_row_groups):
            try:
                for row in self._rows(group, names):
                    has_rows = True
                    yield row
            except _DAMAGE as error:
                damage = error
        if damage and not has_rows:
            raise damage

    def _choose_image_column(self, found: list[str], settings: SourceSettings) -> str:
        wanted = (settings.path_column,) if settings.path_column else _USUAL_NAMES
        chosen = [name for name in found if name in wanted or name.lower() in wanted]
        if chosen or (len(found) == 1 and settings.path_column is None):
            return (chosen or found)[0]
        raise InputError(
            f"{self.name} has images in: {listed(found)}. Name one of these columns with "
            "--path-column."
        )


class _Describer:
    """Takes a row's label, split and other columns from the columns that are not images."""

    def __init__(self, file: pq.ParquetFile, settings: SourceSettings, where: str) -> None:
        self._where, self.columns = where, descriptive_columns(file)
        self._class_names = _class_names(file.schema_arrow)
        columns.require_named_columns(self.columns, settings, where, ["label", "split"])
        self._roles = {
            role: self.columns[places[0]]
            for role, places in columns.find_columns(self.columns, settings).items()
            if role != "path"
        }
        if "label" not in self._roles and self._class_names:
            if len(self._class_names) > 1:
                raise InputError(
                    f"{where} has classes in: {listed(list(self._class_names))}. Name one of these "
                    "columns with --label-column."
                )
            (self._roles["label"],) = self._class_names

    def describe(self, row: dict[str, Any], number: int) -> dict[str, str | None]:
        for column, names in self._class_names.items():
            # Hugging Face gives -1 to an image with no label.
            if isinstance(value := row[column], int) and value < len(names):
                row[column] = names[value] if value >= 0 else None
        described: dict[str, str | None] = {}
        for role, column in self._roles.items():
            try:
                described[role] = columns.label_text(row.pop(column))
            except ValueError:
                raise InputError(
                    f"{self._where}, row {number}: its {column} holds several values. Name another "
                    f"column with --{role}-column."
                ) from None
        split = described.get("split")
        return {**described, "split": split and split.lower(), "extra": columns.extra_json(row)}


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of the classes for each column that Hugging Face marks as a ClassLabel."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(feature["names"])
            for column, feature in features.items()
            if column in schema.names and "names" in feature and feature["_type"] == "ClassLabel"
        }
    return {}


def _unpack(value: Any) -> tuple[bytes, str | None]:
    """Return an image's bytes, and the path that it once had."""
    data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
    return data if isinstance(data, bytes) else b"", path if isinstance(path, str) else None


def _row_name(number: int, path: str | None, data: bytes) -> str:
    """The number keeps rows apart, and the suffix is the true one, whatever the path had."""
    stem = posixpath.splitext(posixpath.basename(member_path(path or "")))[0]
    return f"{number}{stem and '-'}{stem}{suffix_of(data) or '.jpg'}"


def _require_bytes(data: bytes, path: str | None) -> bytes:
    if not data:
        raise UnreadableImage(f"its row has no image{', but only a path' if path else ''}")
    return data
