"""Finds the most similar images, which a reviewer sees beside a flagged one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.deviation import directions


class Lookalikes:
    """An exact nearest-neighbour search among `features`, which `positions` identify."""

    def __init__(self, features: NDArray[np.float32], positions: NDArray[np.int64]) -> None:
        self._points, self._positions = directions(features), positions

    def nearest(
        self, features: NDArray[np.float32], positions: NDArray[np.int64], count: int
    ) -> list[list[int]]:
        """For each image, the positions of up to `count` other images, nearest first."""
        distances = -directions(features) @ self._points.T
        if len(self._positions) > count + 1:
            near = np.argpartition(distances, count, axis=1)[:, : count + 1]
        else:
            near = np.indices(distances.shape)[1]
        order = np.take_along_axis(distances, near, axis=1).argsort(axis=1, kind="stable")
        found = self._positions[np.take_along_axis(near, order, axis=1)].tolist()
        return [
            [other for other in row if other != own][:count]
            for own, row in zip(positions.tolist(), found, strict=True)
        ]
