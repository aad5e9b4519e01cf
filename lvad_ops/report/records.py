"""The record of a report."""

from __future__ import annotations

from pydantic import BaseModel

from lvad_ops.gates.records import Counts
from lvad_ops.storage.records import Step


class Bar(BaseModel):
    """One bar of a histogram, which counts the images with scores from `low` to `high`."""

    x: float
    height: float
    low: float
    high: float
    images: int
    over_threshold: bool


class Histogram(BaseModel):
    """The histogram of a run's scores, with positions from 0 to 1 on both axes."""

    bars: list[Bar]
    bar_width: float
    ticks: list[tuple[float, float]]  # x, score
    threshold: float
    threshold_x: float


class Report(Step):
    """The record of the step that writes a run's HTML report and its gallery."""

    kind = "report"

    # The location of the step that wrote the results: an audit's checks, or an inspection.
    results: str
    counts: Counts
    histogram: Histogram

    @property
    def page(self) -> str:
        return self.file("report.html")
