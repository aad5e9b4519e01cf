"""The user's own columns, which a scan keeps as JSON and the exports give back as columns."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from lvad_ops.audits.stored import StoredAudit
from lvad_ops.scans.records import EXTRAS
from lvad_ops.sources.columns import plain_name
from lvad_ops.storage.tables import Relation, Row, Workspace

# A column whose values have other types than these becomes text, with lists and objects as JSON.
_TYPES = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
# Larger integers would lose digits as floats, or not fit at all.
_LARGEST_NUMBER = 2**53


def read_extras(db: Workspace, stored: StoredAudit) -> Relation:
    if not stored.scan.has_extras:
        return db.from_rows(EXTRAS, [])
    return db.read(stored.store.folder, stored.scan.extras, EXTRAS)


@dataclass(frozen=True)
class ExtraColumns:
    # The field that each key of the JSON objects becomes.
    by_key: dict[str, pa.Field]

    @classmethod
    def of(cls, db: Workspace, extras: Relation, taken: Iterable[str]) -> Self:
        """Find the columns and their types. One whose name is `taken` gets `source_` in front."""
        types: dict[str, set[type]] = defaultdict(set)
        for row in db.rows("SELECT extra FROM extras", extras=extras):
            for key, value in json.loads(row["extra"]).items():
                # A clean manifest that is audited again brings this column of the product's own.
                if key == "content_id" and re.fullmatch("[0-9a-f]{64}", str(value)):
                    continue
                is_huge = isinstance(value, int) and abs(value) > _LARGEST_NUMBER
                types[key].add(str if is_huge else type(value))
        used, by_key = {"extra", *map(plain_name, taken)}, {}
        for key, found in types.items():
            name = key
            while plain_name(name) in used:
                name = f"source_{name}"
            used.add(plain_name(name))
            by_key[key] = pa.field(name, _TYPES.get(frozenset(found - {type(None)}), pa.string()))
        return cls(by_key)

    @property
    def fields(self) -> list[pa.Field]:
        return list(self.by_key.values())

    def values(self, extra: str | None) -> Row:
        given = json.loads(extra) if extra else {}
        return {field.name: _as(given.get(key), field.type) for key, field in self.by_key.items()}


def _as(value: Any, kind: pa.DataType) -> Any:
    is_fit = value is None or isinstance(value, str) or kind != pa.string()
    return value if is_fit else json.dumps(value, ensure_ascii=False)
