"""The geometry of the score histogram, from 0 to 1 on both axes."""

from __future__ import annotations

import math

from lvad_ops.report.records import Bar, Histogram
from lvad_ops.storage.tables import Relation, Workspace

_MOST_BARS = 70
_BARS_PER_TICK = 10


def histogram(db: Workspace, results: Relation, threshold: float) -> Histogram:
    """Lay out the histogram of the scores in `results`.

    Heights are square roots of the counts, so that a single outlier is visible.
    """
    (scores,) = db.rows("SELECT low: min(score), high: max(score) FROM results", results=results)
    low = min(scores["low"], threshold, 0)
    high = max(scores["high"], threshold, low + 1)
    step = round_up((high - low) / _MOST_BARS)
    # Bars are counted from the threshold, so that none straddles it.
    counts = {
        row["bar"]: row["images"]
        for row in db.rows(
            "SELECT ceil((score - $threshold) / $step)::BIGINT - 1 AS bar, count(*) AS images "
            "FROM results WHERE score IS NOT NULL GROUP BY bar",
            results=results,
            threshold=threshold,
            step=step,
        )
    }
    left, span = low - 2 * step, high - low + 4 * step
    bars = [
        Bar(
            x=(threshold + bar * step - left) / span,
            height=math.sqrt(images / max(counts.values())),
            low=threshold + bar * step,
            high=threshold + (bar + 1) * step,
            images=images,
            over_threshold=bar >= 0,
        )
        for bar, images in sorted(counts.items())
    ]
    gap = step * _BARS_PER_TICK
    ticks = [n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    placed = [((tick - left) / span, tick) for tick in ticks]
    return Histogram(
        bars=bars,
        bar_width=step / span,
        ticks=placed,
        threshold=threshold,
        threshold_x=(threshold - left) / span,
    )


def round_up(value: float) -> float:
    """Round a positive number up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)
