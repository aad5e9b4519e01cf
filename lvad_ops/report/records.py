"""The record of a report."""

from __future__ import annotations

from pydantic import BaseModel

from lvad_ops.gates.records import Counts
from lvad_ops.storage.records import Step


class Bar(BaseModel):
    x: float
    height: float
    low: float
    high: float
    images: int
    over_threshold: bool


class Histogram(BaseModel):
    """Of a run's scores, from 0 to 1 on both axes."""

    bars: list[Bar]
    bar_width: float
    ticks: list[tuple[float, float]]  # x, score
    threshold: float
    threshold_x: float


class Report(Step):
    kind = "report"

    # The step that wrote them: an audit's checks, or an inspection.
    results: str
    counts: Counts
    histogram: Histogram

    @property
    def page(self) -> str:
        return self.file("report.html")
