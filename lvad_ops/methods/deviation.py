"""One scale for all classes: how many robust deviations a point lies from its class's median."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.robust import median_and_spread

F = TypeVar("F", bound=np.floating)

# Photos from a production line hardly differ, and their slightest variation is no anomaly.
MIN_SPREAD = 0.04
# The spread of a small sample is often underestimated, so it is widened by (1 + this / n).
SMALL_SAMPLE_ALLOWANCE = 3
# The spread of a varied class can be so wide that even an unrelated point is within it. So it is
# narrowed until such a point lies this far out, but never to less than the second figure.
UNRELATED_DEVIATIONS, NARROWEST_VARIED_SPREAD = 4.0, 0.16
# Where more points than this share are unrelated, the data is a mixture, and they belong to it.
MOST_UNRELATED = 0.12
_LINEAR_BELOW = 0.05


@dataclass(frozen=True)
class DeviationScale:
    """Converts similarities to robust deviations from the median of a fitted sample."""

    median: float
    spread: float

    @classmethod
    def fit(cls, similarity: NDArray[np.float64], unrelated: float | None = None) -> DeviationScale:
        """`unrelated` is a similarity that points of other kinds seldom exceed."""
        median, spread = median_and_spread(_remoteness(similarity))
        spread = math.hypot(spread, MIN_SPREAD)
        if unrelated is not None and (similarity < unrelated).mean() <= MOST_UNRELATED:
            widest = (-math.log(unrelated) - median) / UNRELATED_DEVIATIONS
            spread = min(spread, max(widest, NARROWEST_VARIED_SPREAD))
        return cls(median, spread * (1 + SMALL_SAMPLE_ALLOWANCE / len(similarity)))

    def deviations(self, similarity: NDArray[np.float64]) -> NDArray[np.float64]:
        return (_remoteness(similarity) - self.median) / self.spread


def signed_roots(features: NDArray[np.floating], dtype: type[F]) -> NDArray[F]:
    """Signed square roots, which keep a few strong activations from deciding a distance."""
    roots: NDArray[F] = np.abs(features, dtype=dtype)
    np.copysign(np.sqrt(roots, out=roots), features, out=roots)
    return roots


def directions(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Turn features into unit vectors, whose dot products are the similarities of the images."""
    points = signed_roots(features, np.float32)
    points -= points.mean(axis=1, keepdims=True)
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12))


def _remoteness(similarity: NDArray[np.float64]) -> NDArray[np.float64]:
    """Minus the logarithm of a cosine, continued as a straight line near zero and below.

    Outliers' cosines bunch up just below those of unusual normal points. The logarithm parts them.
    """
    clipped = np.maximum(similarity, _LINEAR_BELOW)
    return np.asarray(-np.log(clipped) + (clipped - similarity) / _LINEAR_BELOW)
