"""A few narrow columns on every file of a gallery, by which the pages search, sort and compare.

A row's number is its file's `rank`. The tables never change, so a server keeps the last two.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lvad_ops.methods.defaults import KEY_WIDTH
from lvad_ops.report.gallery import TILES, Gallery
from lvad_ops.report.records import Report
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store

Numbers = NDArray[np.integer]
Mask = NDArray[np.bool_]
Sort = Literal["name", "highest", "lowest", "label", "smallest", "largest"]

_FEW_VALUES = pa.dictionary(pa.int32(), pa.string())
CATALOGUE = pa.schema(
    [
        TILES.field("path"),
        *((name, _FEW_VALUES) for name in ("label", "source_label", "suggested_label", "decision")),
        ("issue", _FEW_VALUES),
        ("is_box", pa.bool_()),
        # As `content_key` gives it.
        ("content", pa.int64()),
        # What the sorts go by. `name` is the path's place in the alphabet.
        *((name, pa.float32()) for name in ("name", "score", "label_score", "pixels")),
    ]
)
# The rank that each tile shows.
RANKS = pa.schema({"rank": pa.int32()})
# For each rank, the key of its embedding, or zeros if it has none.
KEYS = pa.schema({"key": pa.binary(KEY_WIDTH)})

_SORTS: dict[Sort, tuple[str, int]] = {
    "name": ("name", 1),
    "highest": ("score", -1),
    "lowest": ("score", 1),
    "label": ("label_score", -1),
    "smallest": ("pixels", 1),
    "largest": ("pixels", -1),
}
_ROWS_IN_CACHE = 2048


def content_key(content_id: str) -> int:
    """The start of a hash, which is quicker to compare. The gallery's SQL gives the same."""
    return int(content_id[:15], 16)


class Catalogue:
    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._table = gallery.read_table("catalogue").unify_dictionaries().combine_chunks()
        self.ranks: Numbers = gallery.read_table("ranks")["rank"].to_numpy()
        self._orders: dict[Sort, Numbers] = {}

    @staticmethod
    def of(gallery: Gallery) -> Catalogue | None:
        """None for a gallery of the first release, which has none."""
        if not gallery.has_table("catalogue"):
            return None
        return _load(gallery.store.folder, gallery.report.location)

    def __len__(self) -> int:
        return len(self._table)

    def rows(self, ranks: Numbers, *columns: str) -> list[dict[str, Any]]:
        return list(self._table.select(columns).take(ranks).to_pylist())

    def named(self, text: str) -> Mask:
        """The files whose paths hold every word of `text`, in any case."""
        found = np.ones(len(self), bool)
        for word in pc.utf8_lower(unicodedata.normalize("NFC", text)).as_py().split():
            found &= pc.match_substring(self._names, word).to_numpy(zero_copy_only=False)
        return found

    def having(self, column: str, value: str | None) -> Mask:
        """The files with this value in a column that has few."""
        values = self._table[column].combine_chunks()
        if value is None:
            return np.asarray(values.is_null())
        return np.asarray(pc.equal(values.indices, values.dictionary.index(value)).fill_null(False))

    def with_contents(self, content_ids: Iterable[str]) -> Numbers:
        """The ranks of the files that have one of these contents."""
        keys = pa.array(map(content_key, content_ids), pa.int64())
        return np.flatnonzero(pc.is_in(self._table["content"], keys))

    def order(self, sort: Sort) -> Numbers:
        """All ranks in this order. Files that lack the value come last."""
        if sort not in self._orders:
            column, sign = _SORTS[sort]
            values = sign * self._table[column].to_numpy()
            self._orders[sort] = values.argsort(kind="stable").astype(np.int32)
        return self._orders[sort]

    def most_similar(self, rank: int, among: Numbers, count: int) -> Numbers:
        """Up to `count` of these ranks, the most similar first."""
        keys, query = self.keys, self.keys[rank].astype(np.float32)
        starts = range(0, len(keys), _ROWS_IN_CACHE)
        products = np.concatenate(
            [keys[n : n + _ROWS_IN_CACHE].astype("f4") @ query for n in starts]
        )
        # Rounding must not put another image before the one that was asked about.
        products[rank] = np.inf
        among = among[self.has_key[among]]
        if len(among) > count:
            among = among[np.argpartition(-products[among], count)[:count]]
        return among[np.argsort(-products[among], kind="stable")]

    @cached_property
    def keys(self) -> NDArray[np.int8]:
        """Only an audit's gallery has them."""
        column = self._gallery.read_table("keys")["key"].combine_chunks()
        return np.frombuffer(column.buffers()[1], np.int8, KEY_WIDTH * len(column)).reshape(
            -1, KEY_WIDTH
        )

    @cached_property
    def has_key(self) -> Mask:
        return np.asarray(self.keys.view(np.int64).any(axis=1))

    @cached_property
    def is_box(self) -> Mask:
        return np.asarray(self._table["is_box"])

    @cached_property
    def _names(self) -> pa.Array:
        return pc.utf8_lower(pc.utf8_normalize(self._table["path"], "NFC")).combine_chunks()


@lru_cache(maxsize=2)
def _load(folder: Folder, report: str) -> Catalogue:
    store = Store(folder)
    return Catalogue(Gallery(store, store.step(report, Report)))
