"""Sorts a Parquet file's columns into images, bulk data and those that describe an image."""

from __future__ import annotations

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

# A nested column with more than this in each row, such as an embedding, is no description.
MAX_NESTED_BYTES_PER_ROW = 1024


def holds_bytes(kind: pa.DataType) -> bool:
    """Whether a column is of bytes, or of {bytes, path} as Hugging Face keeps an image."""
    if pa.types.is_struct(kind):
        return "bytes" in kind.names and holds_bytes(kind.field("bytes").type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def descriptive_columns(file: pq.ParquetFile) -> list[str]:
    """Return the columns that can be passed on to the exports."""
    sizes: Counter[str] = Counter()
    group = file.metadata.row_group(0) if file.num_row_groups else None
    for chunk in map(group.column, range(group.num_columns)) if group else ():
        size = max(chunk.total_uncompressed_size, 4 * chunk.num_values)
        sizes[chunk.path_in_schema.partition(".")[0]] += size
    most = MAX_NESTED_BYTES_PER_ROW * (group.num_rows if group else 0)
    return [
        field.name
        for field in file.schema_arrow
        if not _has_bytes_inside(field.type)
        and not (pa.types.is_nested(field.type) and sizes[field.name] > most)
    ]


def _has_bytes_inside(kind: pa.DataType) -> bool:
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return holds_bytes(kind) or any(map(_has_bytes_inside, inner))
