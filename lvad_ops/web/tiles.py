"""A gallery's tiles with their pictures, and with what reviewers have decided since the run."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Fit
from lvad_ops.audits.review.decisions import Decision, Decisions, standing_in
from lvad_ops.audits.review.file_decisions import DecisionIndex
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.drawing import heat_overlay
from lvad_ops.defects.inspection.records import Inspection, ScoreCache
from lvad_ops.defects.marks import Marks
from lvad_ops.errors import LvadOpsError, Unavailable
from lvad_ops.images.decode import decode, probe
from lvad_ops.operators.connections import open_folder
from lvad_ops.report.catalogue import Catalogue, Mask, content_key
from lvad_ops.report.gallery import Gallery, Tile
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.parts import PartCache
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row
from lvad_ops.web.access import not_found

PREVIEW_SIDE = 1600
# The API server has other work, so it leaves larger originals to their thumbnails.
MAX_PREVIEW_PIXELS = 60_000_000
# The same goes for a member that lies further than this into a compressed archive or a row group.
MAX_PREVIEW_DISTANCE = 2**28


@dataclass(frozen=True)
class Tiles:
    store: Store
    run: Run
    report: Report
    results: Checks | Inspection

    @cached_property
    def gallery(self) -> Gallery:
        return Gallery(self.store, self.report)

    @cached_property
    def scan(self) -> Scan:
        return self.store.step(self.results.scan, Scan)

    @cached_property
    def catalogue(self) -> Catalogue | None:
        return Catalogue.of(self.gallery)

    @property
    def is_audit(self) -> bool:
        return isinstance(self.results, Checks)

    def bare(self, numbers: Iterable[int]) -> list[Tile]:
        try:
            return self.gallery.tiles(numbers)
        except IndexError:
            raise not_found() from None

    def shown(self, numbers: Iterable[int]) -> list[Tile]:
        """A picture is None if the cache has been emptied since."""
        tiles = [{**t, "thumbnail": None, "heat": None, "since": None} for t in self.bare(numbers)]
        readable = [tile for tile in tiles if tile["status"] == "ok"]
        with suppress(Unavailable):
            self._add_pictures(readable)
        return tiles

    def reviewed(self, numbers: Iterable[int]) -> list[Tile]:
        tiles = self.shown(numbers)
        self._add_decisions(tiles)
        if isinstance(self.results, Inspection):
            for tile in tiles:
                tile["mark"] = self._marks.get(tile["content_id"])
        return tiles

    def decided(self, action: str | None) -> Mask:
        """Which ranks have this decision or mark by now, or with None, have none."""
        catalogue = self.catalogue
        assert catalogue is not None
        index, is_outdated = self._index
        if is_outdated:
            found = np.full(len(catalogue), action is None)
        else:
            found = catalogue.having("decision", action).copy()
        contents = {content_key(each): each for each in (self._marks or index.contents)}
        ranks = catalogue.with_contents(contents.values())
        rows = catalogue.rows(ranks, "content", "path", "source_label")
        for rank, row in zip(ranks, rows, strict=True):
            content_id = contents[row["content"]]
            if not self.is_audit:
                found[rank] = self._marks[content_id] == action
            elif made := self._standing({**row, "content_id": content_id}):
                found[rank] = found[rank] if made.action == "accept" else made.action == action
        return found

    def preview(self, tile: Tile) -> bytes | None:
        """A larger JPEG, if this server reaches the file and it has not changed."""
        is_picture = tile["status"] == "ok" or (tile["decision"] and tile["content_id"])
        if not is_picture or (tile["width"] or 0) * (tile["height"] or 0) > MAX_PREVIEW_PIXELS:
            return None
        return preview(self.scan, tile["raw_path"] or tile["path"], tile, PREVIEW_SIDE)

    def _add_pictures(self, tiles: list[Tile]) -> None:
        cache: PartCache
        if isinstance(self.results, Inspection):
            cache = ScoreCache(self.store, self.results.cache_key)
            for tile, heatmap in zip(tiles, cache.column("heatmap", tiles), strict=True):
                tile["heat"] = heat_overlay(heatmap)
        else:
            cache = FeatureCache(self.store, self.store.step(self.results.fit, Fit).cache_key)
        for tile, thumbnail in zip(tiles, cache.column("thumbnail", tiles), strict=True):
            tile["thumbnail"] = thumbnail

    def new_labels(self) -> list[str]:
        """The classes that reviewers have named since the results were written."""
        return [d.label for d in standing_in(self._decisions_since) if d.label]

    @cached_property
    def _decisions_since(self) -> list[Decision]:
        if not isinstance(self.results, Checks):
            return []
        seen = self.scan.decisions if self.results.decisions is None else self.results.decisions
        return Decisions(self.store, self.run.name).history(after=seen)

    @cached_property
    def _marks(self) -> dict[str, str]:
        standing = {} if self.is_audit else Marks(self.store, self.run.name).standing()
        return {content_id: mark.kind for content_id, (mark, _) in standing.items()}

    @cached_property
    def _index(self) -> tuple[DecisionIndex, bool]:
        """The decisions that the results lack, and whether those are all that were ever made."""
        history = self._decisions_since
        # The results hold the earlier decisions, unless one of those has been undone since.
        if any(d.undoes and d.undoes < history[0].number for d in history):
            return DecisionIndex(Decisions(self.store, self.run.name).history()), True
        return DecisionIndex(history), False

    def _standing(self, file: Tile) -> Decision | None:
        index, _ = self._index
        files = {**index.files_seen(file["content_id"]), file["path"]: file["source_label"]}
        return index.resolve(file["content_id"], files)[file["path"]].last

    def _add_decisions(self, tiles: list[Tile]) -> None:
        """Set `since` to the decision that stands on each, of those made after the results."""
        _, is_outdated = self._index
        for tile in tiles:
            tile["since"] = self._standing(tile)
            if is_outdated:
                tile["decision"] = None


def preview(scan: Scan, path: str | bytes, file: Row, side: int) -> bytes | None:
    """A JPEG of a file of the scan's source. `file` has its `content_id` and `bit_depth`."""
    with suppress(LvadOpsError, OSError, ValueError):
        reader = SourceReader(open_folder(scan.source, scan.connection))
        if reader.bytes_before(path) > MAX_PREVIEW_DISTANCE:
            return None
        header = probe(data := reader.read(path, file["content_id"]), find_depth=False)
        if header.width * header.height <= MAX_PREVIEW_PIXELS:
            return decode(data, side=side * 2 // 3, bit_depth=file["bit_depth"]).thumbnail(side)
    return None
