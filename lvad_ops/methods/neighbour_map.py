"""Lays unit vectors out in a plane, so that neighbours stay near each other.

As in UMAP, neighbours attract and random pairs repel. A few thousand points take under a second.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS, STEPS = 8, 200
_START_WIDTH, _LONGEST_PUSH = 10, 4


def neighbour_map(points: NDArray[np.float32]) -> NDArray[np.float64]:
    """Places from 0 to 1, of shape (n, 2). The first two columns of `points` give the start."""
    count, rng = len(points), np.random.default_rng(0)
    if count < 2:
        return np.full((count, 2), 0.5)
    near = min(NEIGHBOURS, count - 1)
    similarity = points @ points.T
    np.fill_diagonal(similarity, -np.inf)
    starts = np.repeat(np.arange(count), near)
    ends = np.argpartition(-similarity, near - 1, axis=1)[:, :near].ravel()
    # Complex numbers keep both coordinates in one array.
    places = _START_WIDTH * (points[:, :2] + rng.normal(0, 0.01, (count, 2))) @ [1, 1j]
    for rate in np.linspace(0.5, 0, STEPS):
        apart = places[ends] - places[starts]
        pull = 2 * apart / (1 + np.abs(apart) ** 2)
        apart = places[:, None] - places[rng.integers(count, size=(count, 2 * near))]
        squared = np.abs(apart) ** 2
        push = apart * np.minimum(2 / ((0.01 + squared) * (1 + squared)), _LONGEST_PUSH**2)
        moves = push.sum(axis=1) + pull.reshape(count, near).sum(axis=1)
        np.subtract.at(moves, ends, pull)
        places = places + rate * moves / near
    plane = np.stack([places.real, places.imag], axis=1)
    return np.asarray((plane - plane.min(axis=0)) / (np.ptp(plane, axis=0) + 1e-9))
