"""Tells a rare variant of a product from a stray image, among the outliers of an audit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

# A variant recurs: each of its images has this many look-alikes. A stray image has none.
LOOKALIKES = 2
# They must be as close as those of this share of the ordinary images are.
ORDINARY_SHARE = 0.99
# Few images of a kind lie further apart than many. So this share of its cosine distance to the
# nearest ordinary image is close enough too.
OWN_KIND = 0.25


def recurs(vectors: NDArray[np.float32], is_outlier: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the outliers that have look-alikes.

    `vectors` must not include copies, which would vouch for each other.
    """
    if len(vectors) <= LOOKALIKES or is_outlier.all():
        return np.zeros(len(vectors), bool)
    search = NearestNeighbors(n_neighbors=LOOKALIKES, metric="cosine").fit(vectors)
    distances = search.kneighbors()[0][:, -1]
    to_ordinary = search.fit(vectors[~is_outlier]).kneighbors(vectors, 1)[0][:, 0]
    close = np.maximum(np.quantile(distances[~is_outlier], ORDINARY_SHARE), OWN_KIND * to_ordinary)
    return np.asarray(is_outlier & (distances <= close))
