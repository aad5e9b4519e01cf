"""Similarity to the nearest part of a data set's core: the points that LVAD trusts most."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from lvad_ops.methods.defaults import CORE_SHARE
from lvad_ops.methods.shells import Floats

# The neighbourhood is too wide for a group of outliers to fill, yet allows several kinds of normal.
NEIGHBOURHOOD_SHARE = 0.25
MIN_NEIGHBOURS = 8
# A larger core is kept as cluster means, which bounds a model's size and the cost of scoring.
MAX_SINGLE_POINTS = 200

_SAME_POINT = 1 - 1e-6


def votes(points: Floats, cluster_of: NDArray[np.integer]) -> NDArray[np.float64]:
    """The clusters' weighted vote on how near each unit vector is, from 0 to 1.

    As in LVAD, each cluster turns distance into a rank of its own, and its weight is its number of
    members. So a group of outliers gains nothing from being tighter than the normal points.
    """
    means, sizes = _group_means(points, cluster_of)
    ranks = (rankdata(-means @ points.T, axis=1) - 1) / len(points)
    return np.asarray(sizes @ (1 - ranks / CORE_SHARE).clip(0) / len(points))


@dataclass(frozen=True)
class Neighbourhood:
    """Groups of core points. A product with a group's mean is the mean cosine to its members."""

    means: NDArray[np.float32]  # (n_groups, n_features)
    sizes: NDArray[np.int64]  # (n_groups,)

    @classmethod
    def fit(cls, points: Floats, cluster_of: NDArray[np.integer]) -> Neighbourhood:
        best_first = np.argsort(-votes(points, cluster_of), kind="stable")
        core = best_first[: math.ceil(CORE_SHARE * len(points))]
        group_of = cluster_of[core] if len(core) > MAX_SINGLE_POINTS else np.arange(len(core))
        return cls(*_group_means(points[core], group_of))

    def similarity(self, points: Floats) -> NDArray[np.float64]:
        """Each unit vector's mean cosine to its nearest core points. An equal point is left out."""
        cosines = points.astype(np.float64) @ self.means.T.astype(np.float64)
        nearest = np.argsort(-cosines, axis=1)
        cosines, sizes = np.take_along_axis(cosines, nearest, axis=1), self.sizes[nearest]
        if len(self.sizes) > 1:
            sizes[:, 0] -= cosines[:, 0] > _SAME_POINT
        wanted = max(NEIGHBOURHOOD_SHARE * self.sizes.sum(), MIN_NEIGHBOURS)
        taken = np.diff(np.minimum(sizes.cumsum(axis=1), wanted), axis=1, prepend=0)
        return np.asarray((cosines * taken).sum(axis=1) / taken.sum(axis=1))


def _group_means(
    points: Floats, group_of: NDArray[np.integer]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    groups, sizes = np.unique(group_of, return_counts=True)
    means = [points[group_of == group].mean(axis=0, dtype=np.float64) for group in groups]
    return np.array(means, np.float32), sizes
