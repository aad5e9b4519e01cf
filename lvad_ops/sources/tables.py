"""Reads the rows of a label file in CSV, Parquet or JSON Lines."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from lvad_ops.errors import InputError
from lvad_ops.phrases import listed
from lvad_ops.settings import SourceSettings
from lvad_ops.sources import spreadsheet
from lvad_ops.sources.columns import (
    Role,
    extra_json,
    find_columns,
    label_text,
    require_named_columns,
)
from lvad_ops.sources.parquet_columns import descriptive_columns, holds_bytes


class NoPathColumn(InputError):
    """A table names no images, or not in a column that is known."""


@dataclass(frozen=True)
class LabelRow:
    """What a label file says of one image."""

    line: int
    path: str
    label: str | None
    split: str | None
    # The other columns, as a JSON object.
    extra: str | None


class LabelTable:
    """An opened label file, whose format follows from the suffix of `name`.

    Errors call the file `name`, and give the line.
    """

    def __init__(self, file: IO[bytes], name: str, settings: SourceSettings) -> None:
        self._name, self._settings = name, settings
        self._unit = "row" if name.lower().endswith(".parquet") else "line"
        self._rows: Iterator[tuple[int, list[Any]]]
        if self._unit == "row":
            self._rows = _parquet_rows(file, name, settings)
        elif name.lower().endswith(".jsonl"):
            self._rows = _json_rows(file, name)
        else:
            self._rows = spreadsheet.read(file, name, self._is_header)
        self.header: list[str] = next(self._rows, (0, []))[1]
        self.columns = find_columns(self.header, settings)
        if "path" not in self.columns and settings.path_column is None:
            has = f" Its first line has: {listed(self.header)}." if any(self.header) else ""
            raise NoPathColumn(
                f"{name} has no column of paths. It needs a header with `path`, and optionally "
                f"`label` and `split`.{has} To use other columns, name them with --path-column and "
                "--label-column, and name the images' folder with --image-folder."
            )
        require_named_columns(self.header, settings, name)
        taken = set(chain(*self.columns.values()))
        self._others = [(n, text) for n, text in enumerate(self.header) if text and n not in taken]

    @property
    def other_columns(self) -> list[str]:
        return [name for _, name in self._others]

    def rows(self) -> Iterator[LabelRow]:
        """Yield the rows that are not blank. An ambiguous one raises `InputError`."""
        for line, cells in self._rows:
            if any(map(_is_filled, cells)) and cells != self.header:
                try:
                    yield self._parse(line, cells)
                except ValueError as error:
                    raise InputError(f"{self.place(line)}: {error}.") from None

    def place(self, line: int) -> str:
        return f"{self._name}, {self._unit} {line}"

    def _is_header(self, cells: list[str]) -> bool:
        return "path" in find_columns(cells, self._settings)

    def _parse(self, line: int, cells: list[Any]) -> LabelRow:
        if any(map(_is_filled, cells[len(self.header) :])):
            raise ValueError(
                "it has more cells than the header. Quote text that holds the separator"
            )
        cells = [cell for cell, _ in zip_longest(cells, self.header)]
        path, split = self._cell(cells, "path"), self._cell(cells, "split")
        if path is None:
            raise ValueError("it has no path")
        extra = extra_json({name: None if cells[n] == "" else cells[n] for n, name in self._others})
        # Spreadsheets capitalise as one types.
        return LabelRow(line, path, self._cell(cells, "label"), split and split.lower(), extra)

    def _cell(self, cells: list[Any], role: Role) -> str | None:
        try:
            values = {label_text(cells[n]) for n in self.columns.get(role, [])} - {None}
        except ValueError:
            raise ValueError(
                f"its {role} holds several values. Name another column with --{role}-column"
            ) from None
        if len(values) > 1:
            raise ValueError(f"it has two columns for the {role}, and they differ")
        value = values.pop() if values else None
        if value and ("\0" in value or "\n" in value):
            raise ValueError(f"its {role} holds a line break or a NUL. Check for an open quote")
        return value


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _parquet_rows(
    file: IO[bytes], name: str, settings: SourceSettings
) -> Iterator[tuple[int, list[Any]]]:
    try:
        parquet = pq.ParquetFile(file)
        fields = list(parquet.schema_arrow)
        roles = chain(*find_columns([field.name for field in fields], settings).values())
        wanted = {*descriptive_columns(parquet), *(fields[number].name for number in roles)}
        # Hugging Face keeps an image that is a file of its own as {bytes: null, path: ...}.
        images = {f.name for f in fields if holds_bytes(f.type) and pa.types.is_struct(f.type)}
        header = [field.name for field in fields if field.name in wanted]
        yield 0, header
        batches = parquet.iter_batches(64 if images & wanted else 1024, columns=header)
        for line, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield line, [(row[n] or {}).get("path") if n in images else row[n] for n in header]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} is not Parquet, or is damaged: {error}") from None


def _json_rows(file: IO[bytes], name: str) -> Iterator[tuple[int, list[Any]]]:
    """The header has every key, so the file is read twice."""
    text = io.TextIOWrapper(file, "utf-8-sig")

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        text.seek(0)
        number = 0
        try:
            for number, line in enumerate(text, 1):
                if not isinstance(row := json.loads(line) if line.strip() else {}, dict):
                    raise InputError(f"{name}, line {number}: it is not a JSON object.")
                yield number, row
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text.") from None
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {number}, column {error.colno}: it is not JSON: {error.msg}."
            ) from None

    header = list({key: None for _, row in objects() for key in row})
    yield 0, header
    yield from ((number, [row.get(key) for key in header]) for number, row in objects())
