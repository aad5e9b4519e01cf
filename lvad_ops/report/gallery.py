"""A run's images, laid out beforehand for every filter, so that any page is one short read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lvad_ops.report.records import Report
from lvad_ops.scans.records import FILES, INDEX, RESULTS
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import write_batches

ROWS_PER_FILE = 4096
# Stands for every class. No label is empty.
ANY_CLASS = ""

# A box as it is drawn on its image, in that image's pixels.
OUTLINE = pa.struct(
    dict.fromkeys(["x", "y", "width", "height"], pa.float64())
    | {"number": pa.int32(), "label": pa.string(), "flagged": pa.bool_()}
)
TILES = pa.schema(
    [
        *(field for field in RESULTS if field.name != "image_id"),
        *((name, pa.string()) for name in ("explanation", "decision", "source_label")),
        ("new", pa.bool_()),
        *map(INDEX.field, ["part", "row"]),
        ("bit_depth", pa.int8()),
        # The numbers of the tiles of the nearest unflagged images in its class.
        ("nearest", pa.list_(pa.int64())),
        FILES.field("raw_path"),
        # An image's boxes, or a box itself. `width` and `height` are the image's in both cases.
        ("outlines", pa.list_(OUTLINE)),
        # For a box: the number of its image's tile, and whether its picture is cut from the image.
        ("whole", pa.int64()),
        ("is_crop", pa.bool_()),
        # Its row in the catalogue. Every tile of one file has the same.
        ("rank", pa.int64()),
        ("previous_path", pa.string()),
        # The tiles of others in its group of copies, and of typical images of its suggested class.
        ("copies", pa.list_(pa.int64())),
        ("examples", pa.list_(pa.int64())),
    ]
)
# Each filter's tiles are `count` consecutive ones, beginning at the number `start`.
FILTERS = pa.schema(
    {"view": "string", "of_class": "string", "only_new": "bool", "start": "int64", "count": "int64"}
)

Tile = dict[str, Any]


@dataclass(frozen=True)
class Gallery:
    """The stored tiles of one report. A tile is an image's row as the pages show it.

    A filter is a view, such as "flagged" or an issue's name, optionally limited to one class and to
    new images.
    """

    store: Store
    report: Report

    def write(self, filters: Iterable[pa.RecordBatch], tiles: Iterable[pa.RecordBatch]) -> None:
        """Store the table of filters, and the tiles in files of `ROWS_PER_FILE` rows."""
        self.write_table("filters", FILTERS, filters)
        waiting, written = TILES.empty_table(), 0
        for batch in tiles:
            more = pa.Table.from_batches([batch.select(TILES.names).cast(TILES)])
            waiting = pa.concat_tables([waiting, more])
            while len(waiting) >= ROWS_PER_FILE:
                self._write_file(written, waiting[:ROWS_PER_FILE])
                waiting, written = waiting[ROWS_PER_FILE:], written + 1
        self._write_file(written, waiting)

    def write_table(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Store a table beside the tiles, which is pruned with them."""
        write_batches(self.store.folder, self._path(name), schema, batches)

    def has_table(self, name: str) -> bool:
        return self.store.folder.exists(self._path(name))

    def read_table(self, name: str) -> pa.Table:
        data = pa.BufferReader(self.store.read(self._path(name)))
        return pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False)

    def exists(self) -> bool:
        """Return whether the gallery is still stored. Pruning deletes those of older audits."""
        return self.has_table("filters")

    def span(self, view: str, of_class: str = ANY_CLASS, only_new: bool = False) -> range:
        """Return the numbers of the tiles that match a filter."""
        found = self._matching(view=view, of_class=of_class, only_new=only_new)
        return (
            range(found[0]["start"], found[0]["start"] + found[0]["count"]) if found else range(0)
        )

    def counts(self, of_class: str, only_new: bool) -> dict[str, int]:
        """Return the number of matching tiles in each view that has any."""
        return {f["view"]: f["count"] for f in self._matching(of_class=of_class, only_new=only_new)}

    def labels(self) -> list[str]:
        """Return the sorted labels that the gallery can be filtered by."""
        return sorted(set(pc.unique(self._filters["of_class"]).to_pylist()) - {ANY_CLASS})

    def tiles(self, numbers: Iterable[int]) -> list[Tile]:
        """Read the tiles with these numbers, or raise `IndexError` if one does not exist."""
        total, files, tiles = pc.sum(self._filters["count"]).as_py(), {}, []
        for number in numbers:
            if not 0 <= number < total:
                raise IndexError(number)
            file, row = divmod(number, ROWS_PER_FILE)
            if file not in files:
                files[file] = self.read_table(str(file))
            (tile,) = files[file].slice(row, 1).to_pylist()
            # The first release's tiles lack some columns.
            lacking = {**dict.fromkeys(TILES.names), "source_label": tile["label"]}
            tiles.append({**lacking, **tile, "number": number})
        return tiles

    @cached_property
    def _filters(self) -> pa.Table:
        return self.read_table("filters")

    def _matching(self, **values: object) -> list[dict[str, Any]]:
        table = self._filters
        for column, value in values.items():
            table = table.filter(pc.equal(table[column], value))
        return list(table.to_pylist())

    def _write_file(self, number: int, tiles: pa.Table) -> None:
        self.write_table(str(number), TILES, tiles.combine_chunks().to_batches())

    def _path(self, name: str) -> str:
        return self.report.file(f"gallery/{name}.parquet")
