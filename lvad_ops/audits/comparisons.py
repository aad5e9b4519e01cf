"""Compares pairs of cached thumbnails, each pair only once from one audit to the next."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pyarrow as pa
from more_itertools import chunked
from PIL import Image

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import COMPARISONS
from lvad_ops.concurrency import chunked_map
from lvad_ops.cores import usable_cores
from lvad_ops.methods import edits
from lvad_ops.methods.edited_copies import Pair
from lvad_ops.methods.edits import Comparison
from lvad_ops.methods.local_change import differ_in_place
from lvad_ops.progress import Progress
from lvad_ops.storage.tables import Relation, Row, Workspace

_THUMBNAILS_AT_ONCE = 4096

# Two thumbnails, and the short side of the smaller of their originals.
Test = Callable[[Image.Image, Image.Image, int], Comparison]


class Comparer:
    """Pairs are given by `position` in `images`, which also has each image's `side`.

    `known` holds the comparisons of the audit before, and `made` those that this one has needed.
    """

    def __init__(
        self, db: Workspace, images: Relation, features: FeatureCache, known: Relation
    ) -> None:
        self._db, self._images, self._features, self._known = db, images, features, known
        self.made = db.from_rows(COMPARISONS, [])

    def aligned(self, pairs: list[Pair]) -> Iterator[Comparison]:
        """Align each pair, and say how well it matches."""
        return self._compare(pairs, "aligned", lambda a, b, _: edits.compare(a, b))

    def have_changed(self, pairs: list[Pair], recurs: bool) -> Iterator[bool]:
        """Say whether each pair, which looks the same from afar, differs in some place."""

        def test(a: Image.Image, b: Image.Image, side: int) -> Comparison:
            return Comparison(has_changed=differ_in_place(a, b, side, recurs))

        found = self._compare(pairs, "in a recurring scene" if recurs else "in place", test)
        return (each.has_changed for each in found)

    def _compare(self, pairs: list[Pair], name: str, test: Test) -> Iterator[Comparison]:
        if not pairs:
            return
        first, second = np.array(pairs).T
        wanted = self._db.table(
            """
            SELECT nth, a, b, side: least(x.side, y.side), test: $name,
                   pair: md5_number_lower(x.image_id || ' ' || y.image_id)
            FROM pairs JOIN images x ON x.position = a JOIN images y ON y.position = b
            """,
            pairs=pa.table({"nth": np.arange(len(pairs)), "a": first, "b": second}),
            images=self._images,
            name=name,
        )
        new = self._db.table(
            "FROM wanted ANTI JOIN known USING (pair, test) ANTI JOIN made USING (pair, test)",
            wanted=wanted,
            known=self._known,
            made=self.made,
        )
        self.made = self._db.table(
            "FROM made UNION FROM known SEMI JOIN wanted USING (pair, test) UNION FROM found",
            made=self.made,
            known=self._known,
            wanted=wanted,
            found=self._db.from_rows(COMPARISONS, self._run(new, test)),
        )
        for row in self._db.rows(
            "FROM wanted JOIN made USING (pair, test) ORDER BY nth", wanted=wanted, made=self.made
        ):
            yield Comparison(
                row["mismatch"], row["has_changed"], (*row["edits"],), row["direction"]
            )

    def _run(self, pairs: Relation, test: Test) -> Iterator[Row]:
        if not (count := self._db.count(pairs)):
            return
        with self._thumbnails(pairs) as thumbnail:

            def compare(row: Row) -> Row:
                found = test(thumbnail(row["a"]), thumbnail(row["b"]), row["side"])
                return {**row, **asdict(found)}

            rows = self._db.rows("FROM pairs", pairs=pairs)
            compared = chunked_map(compare, rows, threads=min(2, usable_cores()))
            yield from Progress("Comparing pairs of images", count).counting(compared)

    @contextmanager
    def _thumbnails(self, pairs: Relation) -> Iterator[Callable[[int], Image.Image]]:
        """Copy the pairs' thumbnails to a scratch file, so that the cache is read in one pass."""
        images = self._db.rows(
            "FROM images WHERE position IN (SELECT a FROM pairs UNION SELECT b FROM pairs) "
            'ORDER BY part, "row"',
            images=self._images,
            pairs=pairs,
        )
        places = np.zeros((self._db.count(self._images), 2), np.int64)
        with tempfile.TemporaryFile() as file:
            for rows in chunked(images, _THUMBNAILS_AT_ONCE):
                for row, jpeg in zip(rows, self._features.column("thumbnail", rows), strict=True):
                    places[row["position"]] = len(jpeg), file.tell()
                    file.write(jpeg)
            file.flush()
            yield lambda position: Image.open(
                io.BytesIO(os.pread(file.fileno(), *places[position]))
            )
