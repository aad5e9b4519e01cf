"""Which of a gallery's tiles a request asks for, and in which order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from lvad_ops.report.catalogue import Catalogue, Mask, Numbers, Sort
from lvad_ops.report.gallery import ANY_CLASS
from lvad_ops.web.access import not_found
from lvad_ops.web.embedding_map import map_of
from lvad_ops.web.tiles import Tiles

MOST_SIMILAR = 240
_SHARE = r"[01](\.[0-9]{1,6})?"


class Filters(BaseModel):
    """The query of a gallery's page."""

    view: str = ""
    label: str = ANY_CLASS
    new: bool = False
    # Words in the path.
    q: str = Field("", max_length=200)
    # What reviewers have said of a file: a decision in an audit, and a mark in an inspection.
    decision: Literal["", "none", "keep", "remove", "relabel", "good", "defective"] = ""
    suggested: str = ""
    # The left, top, right and bottom of a part of the map.
    region: str = Field("", pattern=rf"^({_SHARE}(,{_SHARE}){{3}})?$")
    # The rank of the image that the others are ordered by their likeness to.
    similar: Annotated[int, Field(ge=0)] | None = None
    sort: Sort | Literal[""] = ""
    page: int = Field(1, ge=1)
    # The tile that the page follows. Decisions shorten a list that is filtered by them, so that
    # going by `page` would skip files.
    after: int | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the gallery has these tiles laid out beforehand, in their order."""
        narrowed = self.q.strip() or self.decision or self.suggested or self.region
        return not (narrowed or self.sort) and self.similar is None

    def query(self, **changed: Any) -> dict[str, Any]:
        """The parameters of a link to the first page of these filters, but for those `changed`."""
        return self.model_dump(exclude={"page", "after"}) | changed


@dataclass(frozen=True)
class Browser:
    tiles: Tiles
    filters: Filters

    def counts(self) -> dict[str, int]:
        """The number of matching tiles in each view that has any."""
        counts = self.tiles.gallery.counts(self.filters.label, self.filters.new)
        if self._matching is None:
            return counts
        narrowed = {view: len(self._narrowed(view, self._matching)) for view in counts}
        return {view: count for view, count in narrowed.items() if count}

    def numbers(self, view: str) -> Sequence[int] | Numbers:
        """The numbers of a view's matching tiles."""
        filters, catalogue = self.filters, self.tiles.catalogue
        if filters.is_plain or catalogue is None:
            return self._span(view)
        numbers = self._narrowed(view, self._matching)
        ranks = catalogue.ranks[numbers]
        if filters.similar is not None:
            if not self.tiles.is_audit or filters.similar >= len(catalogue):
                raise not_found()
            order = catalogue.most_similar(filters.similar, ranks, MOST_SIMILAR)
        elif filters.sort:
            order = catalogue.order(filters.sort)
        else:
            return numbers
        number_of = np.full(len(catalogue), -1, np.int32)
        number_of[ranks] = numbers
        ordered = number_of[order]
        return np.asarray(ordered[ordered >= 0])

    def count_up_to(self, view: str, numbers: Sequence[int] | Numbers) -> int | None:
        """How many of a view's `numbers` come no later than the tile `after`, if there is one."""
        if self.filters.after is None:
            return None
        every = Browser(self.tiles, self.filters.model_copy(update={"decision": ""})).numbers(view)
        places = np.flatnonzero(np.asarray(every) == self.filters.after)
        return int(np.isin(numbers, every[: places[0] + 1]).sum()) if len(places) else None

    def _span(self, view: str) -> range:
        return self.tiles.gallery.span(view, self.filters.label, self.filters.new)

    def _narrowed(self, view: str, matching: Mask | None) -> Numbers:
        assert self.tiles.catalogue is not None
        # Whoever looks for a file by its name or its decision also means those that are not shown.
        is_sought = view == "all" and (self.filters.q or self.filters.decision not in ("", "none"))
        found = []
        for span in map(self._span, [view, "unreadable", "skipped"] if is_sought else [view]):
            ranks = self.tiles.catalogue.ranks[span.start : span.stop]
            chosen = np.arange(len(span)) if matching is None else np.flatnonzero(matching[ranks])
            found.append(span.start + chosen)
        return np.concatenate(found)

    @cached_property
    def _matching(self) -> Mask | None:
        """Which ranks pass the filters that no view stands for. None if none of those is set."""
        filters = self.filters
        if filters.is_plain or (catalogue := self.tiles.catalogue) is None:
            return None
        masks = []
        if filters.q.strip():
            masks.append(catalogue.named(filters.q))
        if filters.suggested:
            masks.append(catalogue.having("suggested_label", filters.suggested))
        if filters.decision:
            masks.append(
                self.tiles.decided(None if filters.decision == "none" else filters.decision)
            )
        if filters.region and self.tiles.is_audit:
            masks.append(_in_region(catalogue, filters.region))
        return np.logical_and.reduce(masks) if masks else None


def _in_region(catalogue: Catalogue, region: str) -> Mask:
    ranks, places = map_of(catalogue)
    low, high = np.reshape([float(edge) for edge in region.split(",")], (2, 2))
    inside = np.zeros(len(catalogue), bool)
    inside[ranks[((places >= low) & (places <= high)).all(axis=1)]] = True
    return inside
