"""A centre and a spread that a minority of extreme values cannot move."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_MAD_TO_SIGMA = 1.4826


def median_and_spread(values: NDArray[np.floating]) -> tuple[float, float]:
    """The median, and a spread that equals the standard deviation of normally distributed data."""
    median = float(np.median(values))
    return median, _MAD_TO_SIGMA * float(np.median(np.abs(values - median)))
