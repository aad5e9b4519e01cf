"""One scale for all classes: how many robust deviations a point lies from its class's median."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Photos from a production line hardly differ, and their slightest variation is no anomaly.
MIN_SPREAD = 0.04
# The spread of a small sample is often underestimated, so it is widened by (1 + this / n).
SMALL_SAMPLE_ALLOWANCE = 3
_MAD_TO_SIGMA = 1.4826
_LINEAR_BELOW = 0.05


@dataclass(frozen=True)
class DeviationScale:
    median: float
    spread: float

    @classmethod
    def fit(cls, similarity: NDArray[np.float64]) -> DeviationScale:
        remoteness = _remoteness(similarity)
        median = np.median(remoteness)
        spread = np.hypot(_MAD_TO_SIGMA * np.median(np.abs(remoteness - median)), MIN_SPREAD)
        return cls(float(median), float(spread * (1 + SMALL_SAMPLE_ALLOWANCE / len(similarity))))

    def deviations(self, similarity: NDArray[np.float64]) -> NDArray[np.float64]:
        return (_remoteness(similarity) - self.median) / self.spread


def _remoteness(similarity: NDArray[np.float64]) -> NDArray[np.float64]:
    """Minus the logarithm of a cosine, continued as a straight line near zero and below.

    Cosines bunch up for strangers, just past the oddest normal points. The logarithm spreads them.
    """
    clipped = np.maximum(similarity, _LINEAR_BELOW)
    return np.asarray(-np.log(clipped) + (clipped - similarity) / _LINEAR_BELOW)
