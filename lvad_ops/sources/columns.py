"""Finds the columns of a table that hold the path, the label and the split."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from lvad_ops.errors import InputError
from lvad_ops.phrases import listed
from lvad_ops.settings import SourceSettings

Role = Literal["path", "label", "split"]

# The headers that each column may have, whatever their case. The first that is there counts.
HEADERS: dict[Role, tuple[str, ...]] = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "category"),
    "split": ("split", "subset"),
}


def find_columns(header: Sequence[str], settings: SourceSettings) -> dict[Role, list[int]]:
    """Return the positions of each role's columns. A role with no column is left out."""
    names = [plain_name(name) for name in header]
    found = {}
    for role, usual in HEADERS.items():
        given = named_column(role, settings)
        allowed = usual if given is None else [plain_name(given)]
        if (first := next((name for name in allowed if name in names), None)) is not None:
            found[role] = [n for n, name in enumerate(names) if name == first]
    return found


def named_column(role: Role, settings: SourceSettings) -> str | None:
    column: str | None = getattr(settings, f"{role}_column")
    return column


def require_named_columns(
    header: Sequence[str], settings: SourceSettings, where: str, roles: Sequence[Role] = (*HEADERS,)
) -> None:
    """Raise `InputError` if the user has named a column that `header` lacks."""
    found = find_columns(header, settings)
    for role in roles:
        if (given := named_column(role, settings)) is not None and role not in found:
            raise InputError(
                f"{where} has no column {given!r} for --{role}-column. Its columns are: "
                f"{listed(list(header), 30)}."
            )


def label_text(value: Any) -> str | None:
    """Return a label or a split from JSON or Parquet as text. An empty one is None."""
    if isinstance(value, list | dict):
        raise ValueError("several values")
    if isinstance(value, bool | bytes):
        value = str(value).lower() if isinstance(value, bool) else value.decode(errors="replace")
    # One missing value turns a pandas column of integers into floats.
    if isinstance(value, float):
        value = None if value != value else int(value) if value.is_integer() else value
    return None if value is None else str(value).strip() or None


def extra_json(values: Mapping[str, Any]) -> str | None:
    """Return a row's other columns as a JSON object, or None if it has none."""
    return json.dumps(dict(values), default=str) if values else None


def plain_name(name: str) -> str:
    """Return a header as it is compared: in lower case, and without spaces, `_` and `-`."""
    return re.sub(r"[\s_-]", "", name).lower()
