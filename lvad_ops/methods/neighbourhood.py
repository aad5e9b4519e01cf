"""Similarity to the nearest part of a data set's core: the points that LVAD trusts most."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.shells import Floats

# Wide enough that a group of strangers cannot fill it, narrow enough for several kinds of normal.
NEIGHBOURHOOD_SHARE = 0.25
MIN_NEIGHBOURS = 8
# A larger core is kept as cluster means, which bounds a model's size and the cost of scoring.
MAX_SINGLE_POINTS = 200

_SAME_POINT = 1 - 1e-6


@dataclass(frozen=True)
class Neighbourhood:
    """Groups of core points. A product with a group's mean is the mean cosine to its members."""

    means: NDArray[np.float32]  # (n_groups, n_features)
    sizes: NDArray[np.int64]  # (n_groups,)

    @classmethod
    def fit(cls, core: Floats, cluster_of: NDArray[np.integer]) -> Neighbourhood:
        group_of = cluster_of if len(core) > MAX_SINGLE_POINTS else np.arange(len(core))
        is_member = group_of == np.unique(group_of)[:, None]
        sizes = is_member.sum(axis=1)
        return cls((is_member.astype(np.float64) @ core / sizes[:, None]).astype(np.float32), sizes)

    def similarity(self, points: Floats) -> NDArray[np.float64]:
        """Each unit vector's mean cosine to its nearest core points, itself left out."""
        cosines = points.astype(np.float64) @ self.means.T.astype(np.float64)
        nearest = np.argsort(-cosines, axis=1)
        cosines, sizes = np.take_along_axis(cosines, nearest, axis=1), self.sizes[nearest]
        if len(self.sizes) > 1:
            sizes[:, 0] -= cosines[:, 0] > _SAME_POINT
        wanted = max(NEIGHBOURHOOD_SHARE * self.sizes.sum(), MIN_NEIGHBOURS)
        taken = np.diff(np.minimum(sizes.cumsum(axis=1), wanted), axis=1, prepend=0)
        return np.asarray((cosines * taken).sum(axis=1) / taken.sum(axis=1))
