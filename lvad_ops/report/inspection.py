"""What an inspection's report shows."""

from __future__ import annotations

from typing import Any

from lvad_ops.report.drawing import heat_overlay
from lvad_ops.report.results import worst_first
from lvad_ops.store.inspection import ScoreCache
from lvad_ops.store.tables import Workspace


def cards(db: Workspace, cache: ScoreCache) -> list[dict[str, Any]]:
    worst = worst_first(db)
    places = [(image["part"], image["row"]) for image in worst]
    thumbnails, heatmaps = (cache.column(name, places) for name in ("thumbnail", "heatmap"))
    return [
        {"image": {**image, "thumbnail": thumbnails[place]}, "heat": heat_overlay(heatmaps[place])}
        for image, place in zip(worst, places, strict=True)
    ]
