"""A gallery's tiles with their pictures, and with what reviewers have decided since the run."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Fit
from lvad_ops.audits.review.decisions import Decision, Decisions, standing_in
from lvad_ops.audits.review.file_decisions import DecisionIndex
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.drawing import heat_overlay
from lvad_ops.defects.inspection.records import Inspection, ScoreCache
from lvad_ops.defects.marks import Marks
from lvad_ops.errors import LvadOpsError, Unavailable
from lvad_ops.images.decode import decode
from lvad_ops.operators.connections import open_folder
from lvad_ops.report.gallery import Gallery, Tile
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.parts import PartCache
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.web.access import not_found

PREVIEW_SIDE = 720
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

    def bare(self, numbers: list[int] | range) -> list[Tile]:
        try:
            return self.gallery.tiles(numbers)
        except IndexError:
            raise not_found() from None

    def shown(self, numbers: list[int] | range) -> list[Tile]:
        """A picture is None if the cache has been emptied since."""
        tiles = [{**t, "thumbnail": None, "heat": None, "since": None} for t in self.bare(numbers)]
        readable = [tile for tile in tiles if tile["status"] == "ok"]
        with suppress(Unavailable):
            self._add_pictures(readable)
        return tiles

    def reviewed(self, numbers: range) -> list[Tile]:
        tiles = self.shown(numbers)
        self._add_decisions(tiles)
        if isinstance(self.results, Inspection):
            standing = Marks(self.store, self.run.name).standing()
            for tile in tiles:
                marked = standing.get(tile["content_id"])
                tile["mark"] = marked and marked[0].kind
        return tiles

    def preview(self, tile: Tile) -> bytes | None:
        """A larger JPEG, if this server reaches the file and it has not changed."""
        if not tile["width"] or tile["width"] * tile["height"] > MAX_PREVIEW_PIXELS:
            return None
        with suppress(LvadOpsError, OSError, ValueError):
            reader = SourceReader(open_folder(self.scan.source, self.scan.connection))
            path = tile["raw_path"] or tile["path"]
            if reader.bytes_before(path) > MAX_PREVIEW_DISTANCE:
                return None
            data = reader.read(path, tile["content_id"])
            picture = decode(data, side=PREVIEW_SIDE, bit_depth=tile["bit_depth"])
            return picture.thumbnail(PREVIEW_SIDE)
        return None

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

    def _add_decisions(self, tiles: list[Tile]) -> None:
        """Set `since` to the decision that stands on each, of those made after the results."""
        history = self._decisions_since
        # The results hold the earlier decisions, unless one of those has been undone since.
        is_outdated = any(d.undoes and d.undoes < history[0].number for d in history)
        index = DecisionIndex(
            Decisions(self.store, self.run.name).history() if is_outdated else history
        )
        for tile in tiles:
            files = {**index.files_seen(tile["content_id"]), tile["path"]: tile["source_label"]}
            tile["since"] = index.resolve(tile["content_id"], files)[tile["path"]].last
            if is_outdated:
                tile["decision"] = None
