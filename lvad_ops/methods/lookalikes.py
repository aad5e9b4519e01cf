"""Finds the most similar images, which a reviewer sees beside a flagged one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.defaults import KEY_LENGTH, KEY_WIDTH
from lvad_ops.methods.deviation import directions
from lvad_ops.methods.principal_axes import principal_axes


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


class ShortKeys:
    """Reduces embeddings to their first principal components in `sample`, as a few bytes each."""

    def __init__(self, sample: NDArray[np.float32]) -> None:
        self._origin, self._axes = principal_axes(directions(sample), KEY_WIDTH)

    def of(self, features: NDArray[np.float32]) -> list[bytes]:
        points = np.zeros((len(features), KEY_WIDTH), np.float32)
        points[:, : self._axes.shape[1]] = (directions(features) - self._origin) @ self._axes
        # The only image of a data set lies at the origin, and must have a key too.
        points[:, 0] += 1e-6
        points *= KEY_LENGTH / np.linalg.norm(points, axis=1, keepdims=True)
        return [key.tobytes() for key in points.round().astype(np.int8)]
