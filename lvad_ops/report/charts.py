"""The geometry of line charts, from 0 to 100 on both axes, with y pointing down."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lvad_ops.report.histogram import round_up


@dataclass(frozen=True)
class Point:
    """A point of a line chart, with the text of its tooltip."""

    x: float
    y: float
    caption: str


@dataclass(frozen=True)
class Chart:
    """A line chart, laid out for a template. `first` and `last` label the ends of its x axis."""

    lines: dict[str, list[Point]]
    ticks: list[tuple[float, str]]  # y, text
    first: str
    last: str
    limit_y: float | None


def line_chart(
    steps: Sequence[str],
    series: Mapping[str, Sequence[float | None]],
    show: Callable[[float], str],
    *,
    least_top: float,
    limit: float | None = None,
) -> Chart:
    """Lay out a line for each of `series`, which has a value or None for each of `steps`.

    `show` formats a value. The y axis runs from 0, so that differences are not exaggerated, to at
    least `least_top`. `limit` adds a horizontal line.
    """
    highest = max([least_top, limit or 0, *(v for values in series.values() for v in values if v)])
    top = 2 * round_up(highest / 2)

    def point(name: str, step: int, value: float) -> Point:
        x = 100 * step / (len(steps) - 1) if len(steps) > 1 else 50
        return Point(
            round(x, 2), round(100 - 100 * value / top, 2), f"{name}, {steps[step]}: {show(value)}"
        )

    return Chart(
        lines={
            name: [point(name, step, v) for step, v in enumerate(values) if v is not None]
            for name, values in series.items()
        },
        ticks=[(100 - 100 * share, show(top * share)) for share in (0, 0.5, 1)],
        first=steps[0] if steps else "",
        last=steps[-1] if len(steps) > 1 else "",
        limit_y=None if limit is None else 100 - 100 * limit / top,
    )


def whole(number: float) -> str:
    """Format a number as an integer with thousands separators."""
    return f"{number:,.0f}"
