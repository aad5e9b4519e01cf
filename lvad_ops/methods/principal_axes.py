"""The directions in which a sample of vectors varies most."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

Floats = NDArray[np.float32]


def principal_axes(sample: Floats, count: int) -> tuple[Floats, Floats]:
    """The sample's mean, and up to `count` axes as columns."""
    origin, count = sample.mean(axis=0), min(count, *sample.shape)
    return origin, randomized_svd(sample - origin, count, n_iter=1, random_state=0)[2].T
