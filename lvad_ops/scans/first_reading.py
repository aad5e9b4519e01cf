"""Identifies the files that a scan left unread, from the bytes that are read to decode them."""

from __future__ import annotations

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.errors import Pruned, UnreadableImage
from lvad_ops.images.decode import BitDepth, DecodedImage, decode
from lvad_ops.images.depth import Depths, Need, choose_depths
from lvad_ops.scans.bit_depth import image_id
from lvad_ops.scans.inventory import hash_and_probe
from lvad_ops.scans.records import SAMPLE, Scan
from lvad_ops.sources.reading import Fetched, SourceReader
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace, read_table

# Eight bytes stand for each cached image, so that a task can hold those of a large data set.
KEYS = pa.schema({"key": "uint64"})


def keys_of(db: Workspace, images: Relation) -> Relation:
    """Return the `KEYS` of a table with `image_id`."""
    return db.table(
        "SELECT key: ('0x' || left(md5(image_id), 16))::UBIGINT FROM images", images=images
    )


def reader_for(store: Store, scan: Scan, source: Folder) -> SourceReader:
    """Return a reader that does not fetch again what the scan has kept."""
    kept = {}
    with suppress(Pruned):
        if scan.unread and not source.is_local:
            rows = read_table(store.folder, scan.sample, SAMPLE).to_pylist()
            kept = {os.fsdecode(row["address"]): row["data"] for row in rows}
    return SourceReader(source, kept)


class FirstReading:
    """Decodes those unread files whose images are not cached, and collects `IDENTITIES` of all.

    The depth that a high-bit-depth image is shown at is settled only when all files are known. Here
    it is the one in `depths`, or else follows the images so far. The caller must afterwards see to
    those for which that was wrong.
    """

    def __init__(self, cached: Iterable[pa.RecordBatch], depths: Depths, is_fixed: bool) -> None:
        """`cached` holds `KEYS`. Unless `is_fixed`, an image may get more than `depths`."""
        self._cached: NDArray[np.uint64] = np.sort(pa.Table.from_batches(cached, KEYS)["key"])
        self._depths, self._is_fixed = depths, is_fixed
        self._seen: set[int] = set()
        self._needs = Counter[Need]()
        self._identities: list[Row] = []
        self._lock = threading.Lock()

    def take_identities(self) -> list[Row]:
        """Return those of the files that were read since the last call."""
        taken, self._identities = self._identities, []
        return taken

    def identify(self, item: Row, data: Fetched, find_depth: bool = True) -> Row:
        """Record the identity of the file in a row of `WORK`, and return it."""
        (address,) = item["paths"]
        row = {"address": address, "path": os.fsdecode(address), "status": "ok"}
        self._identities.append(hash_and_probe(row, data, find_depth))
        return row

    def decode(
        self, item: Row, data: Fetched, side: int
    ) -> tuple[str, DecodedImage | UnreadableImage] | None:
        """Return an image's id and picture, or None if the cache needs no row for it."""
        row = self.identify(item, data, find_depth=False)
        if isinstance(data, UnreadableImage) or row["status"] != "ok":
            return None
        if row["sample_type"] is None:
            new_id = self._claim(row, None)
            return (new_id, decode_or_error(data, side, None)) if new_id else None

        def choose_depth(need: Need) -> int:
            row.update(depth_needed=need.depth, bit_depth=self._depth_for(need))
            return int(row["bit_depth"])

        # Its id depends on its samples, so it is decoded whether or not it is cached.
        picture = decode_or_error(data, side, choose_depth)
        if "bit_depth" not in row:
            row.update(status="unreadable", reason=str(picture), sample_type=None, revision=None)
            return None
        new_id = self._claim(row, row["bit_depth"])
        return (new_id, picture) if new_id else None

    def _claim(self, row: Row, bit_depth: int | None) -> str | None:
        """Return the image's id, unless it is cached or an identical file has had it."""
        found = image_id(row["content_id"], bit_depth, row["revision"])
        key = int(hashlib.md5(found.encode(), usedforsecurity=False).hexdigest()[:16], 16)
        place = self._cached.searchsorted(np.uint64(key))
        with self._lock:
            is_known = key in self._seen or key in self._cached[place : place + 1].tolist()
            self._seen.add(key)
        return None if is_known else found

    def _depth_for(self, need: Need) -> int:
        if depth := self._depths.get(need.sample_type):
            return depth if self._is_fixed else max(depth, need.depth)
        with self._lock:
            self._needs[need] += 1
            return choose_depths(self._needs).shown[need]


def decode_or_error(data: bytes, side: int, bit_depth: BitDepth) -> DecodedImage | UnreadableImage:
    try:
        return decode(data, side=side, bit_depth=bit_depth)
    except UnreadableImage as error:
        return error
