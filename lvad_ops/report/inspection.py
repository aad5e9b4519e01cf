"""What an inspection's report shows."""

from __future__ import annotations

from typing import Any

from lvad_ops.report.drawing import heat_overlay
from lvad_ops.report.results import worst_first
from lvad_ops.store.inspection import ScoreCache
from lvad_ops.store.tables import Workspace


def cards(db: Workspace, cache: ScoreCache) -> list[dict[str, Any]]:
    worst = worst_first(db)
    thumbnails, heatmaps = (cache.column(name, worst) for name in ("thumbnail", "heatmap"))
    return [
        {"image": {**image, "thumbnail": thumbnail}, "heat": heat_overlay(heatmap)}
        for image, thumbnail, heatmap in zip(worst, thumbnails, heatmaps, strict=True)
    ]
