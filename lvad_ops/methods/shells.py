"""LVAD's affinity (Lin, Liu and Liu, ECCV 2022, Eq. 12 and 15-17) on normalised vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

EPSILON = 1e-9
MAX_ODDS = 100.0
SHELL_DEVIATIONS = 3.0
# A cluster this small gets no weight, so that a few anomalies cannot make themselves look normal.
SMALL_CLUSTER = 10

Floats = NDArray[np.floating]


def distances(points: Floats, centres: Floats) -> NDArray[np.float32]:
    """Euclidean distances, of shape (n_centres, n_points).

    Computed in double precision and then rounded, so that a point gets the same distance in any
    batch: the step functions below would turn a last-bit difference into a whole step.
    """
    points, centres = points.astype(np.float64), centres.astype(np.float64)
    squared = (centres**2).sum(axis=1)[:, None] + (points**2).sum(axis=1) - 2 * centres @ points.T
    return np.sqrt(np.where(squared < 1e-12, 0, squared)).astype(np.float32)


@dataclass(frozen=True)
class Shells:
    """The weighted clusters, each with the distances of all fitted points to its centre."""

    centres: NDArray[np.float32]  # (n_clusters, n_features)
    sizes: NDArray[np.int64]  # (n_clusters,)
    odds: NDArray[np.float64]  # (n_clusters,), against a point coming from that generator
    # (n_clusters, n_points): members' distances, sorted, then the other points', sorted.
    radii: NDArray[np.float32]

    @classmethod
    def fit(cls, points: Floats, cluster_of: NDArray[np.integer]) -> Shells:
        """Fit the clusters that are not small. There may be none."""
        clusters = np.flatnonzero(np.bincount(cluster_of) > SMALL_CLUSTER)
        is_member = cluster_of == clusters[:, None]
        sizes = is_member.sum(axis=1)
        centres = (is_member.astype(np.float64) @ points / sizes[:, None]).astype(np.float32)
        radii = distances(points, centres)
        within = np.empty(len(clusters))
        for j, (row, members) in enumerate(zip(radii, is_member, strict=True)):
            inside, outside = np.sort(row[members]), np.sort(row[~members])
            within[j] = np.mean(row - inside.mean() < SHELL_DEVIATIONS * inside.std())
            row[:] = np.concatenate([inside, outside])
        odds = np.minimum((1 - within) / np.maximum(within, EPSILON), MAX_ODDS)
        return cls(centres, sizes, odds, radii)

    def affinity(self, points: Floats) -> NDArray[np.float64]:
        """Each point's affinity to the fitted data, from 0 to 1. Higher is more normal."""
        n_fitted = self.radii.shape[1]
        total = np.zeros(len(points))
        clusters = zip(
            distances(points, self.centres), self.radii, self.sizes, self.odds, strict=True
        )
        for distance, radii, size, odds in clusters:
            inside = _cdf(radii[:size], distance) + EPSILON
            outside = _cdf(radii[size:], distance)
            total += size / n_fitted * inside / (inside + outside * odds)
        # A blank row has no direction. It lands on the origin, which is near every centre.
        return np.where(np.isclose(points, 0).all(axis=1), 0.0, total)


def _cdf(ordered: Floats, values: Floats) -> NDArray[np.float64]:
    return np.searchsorted(ordered, values, side="right") / max(len(ordered), 1)
