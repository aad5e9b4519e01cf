"""Tells a rare variant of a product from a stray image, among the outliers of an audit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

# A variant recurs: each of its images has this many look-alikes. A stray image has none.
LOOKALIKES = 2
# They must be as close as those of this share of the ordinary images are.
ORDINARY_SHARE = 0.99


def recurs(vectors: NDArray[np.float32], is_outlier: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the outliers that have look-alikes as close as ordinary images have.

    `vectors` must not include copies, which would vouch for each other.
    """
    if len(vectors) <= LOOKALIKES or is_outlier.all():
        return np.zeros(len(vectors), bool)
    search = NearestNeighbors(n_neighbors=LOOKALIKES, metric="cosine").fit(vectors)
    distances = search.kneighbors()[0][:, -1]
    return np.asarray(
        is_outlier & (distances <= np.quantile(distances[~is_outlier], ORDINARY_SHARE))
    )
