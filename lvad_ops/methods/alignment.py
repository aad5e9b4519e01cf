"""Finds the affine map that lays one picture over another, if they show the same thing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

Plane = NDArray[np.float32]
Matrix = NDArray[np.floating]

_HALVES = (0.9, 0.8, 0.7)
# The search starts from the best of these crops along each axis, as a centre and a half-width.
_CROPS = [(0.0, 1.0), *((side * (1 - half), half) for half in _HALVES for side in (-1, 0, 1))]
_SIDE, _COARSE_SIDE = 32, 12
# The sides at which the map is refined, each with the correlation that a copy has by then.
_LEVELS = {16: 0.7, 32: 0.65, 64: 0.6}
_LEAST_COARSE_CORRELATION = 0.45
_WIDEST_DETAIL = 3
_MOST_STEPS, _SETTLED = 12, 0.05
# The share of each picture that the other must cover.
MIN_OVERLAP = 0.45
# The four turns of a picture, and of its mirror image.
_ORIENTATIONS = [
    np.linalg.matrix_power([[0, -1], [1, 0]], turns) @ np.diag([1, mirror])
    for mirror in (1, -1)
    for turns in range(4)
]


@dataclass(frozen=True)
class Warp:
    """A 3 x 3 map from (y, x, 1) in one picture to that in another. Their edges lie at -1 and 1."""

    matrix: Matrix

    def inverse(self) -> Warp:
        return Warp(np.linalg.inv(self.matrix))

    def pull(self, planes: Plane, shape: tuple[int, ...]) -> tuple[Plane, NDArray[np.bool_]]:
        """Return the second picture's planes as they lie over the first, and where they do."""
        places, sides = self.matrix[:2] @ _grid(*shape), planes.shape[-2:]
        pixels = (places + 1) * np.array(sides)[:, None] / 2 - 0.5
        values = [
            map_coordinates(plane, pixels, order=1, mode="nearest")
            for plane in planes.reshape(-1, *sides)
        ]
        inside = np.abs(places).max(axis=0) <= 1
        return np.reshape(values, (*planes.shape[:-2], *shape)), inside.reshape(shape)

    def overlap(self) -> float:
        """The share of the first picture that the second covers."""
        return float((np.abs(self.matrix[:2] @ _grid(_SIDE, _SIDE)).max(axis=0) <= 1).mean())


def align(first: Image.Image, second: Image.Image) -> Warp | None:
    """Align two grey pictures. Most that differ are given up after a look at 12 x 12 pixels."""
    warp = _best_start(first, second)
    for side, least in _LEVELS.items():
        if warp is None or side > max(_SIDE, min(max(first.size), max(second.size))):
            break
        fixed, moving = (_detail(plane_of(each, (side, side))) for each in (first, second))
        warp = _refined(warp, fixed, moving, least)
    return warp


def plane_of(image: Image.Image, size: tuple[int, int]) -> Plane:
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32)


def _detail(plane: Plane) -> Plane:
    """Without its slow changes, which are all that many unrelated pictures share."""
    return np.asarray(plane - gaussian_filter(plane, min(len(plane) / 8, _WIDEST_DETAIL)))


def _best_start(first: Image.Image, second: Image.Image) -> Warp | None:
    """Try crops of each picture against the whole other, in every orientation."""
    crops = [_cropped(_detail(plane_of(each, (_SIDE, _SIDE)))) for each in (first, second)]
    correlations = np.stack(
        [some @ others[0][_reorderings()].T for some, others in (crops, crops[::-1])]
    )
    if correlations.max() < _LEAST_COARSE_CORRELATION:
        return None
    which, crop, orientation = np.unravel_index(correlations.argmax(), correlations.shape)
    (y, height), (x, width) = (_CROPS[each] for each in divmod(crop, len(_CROPS)))
    turn = np.eye(3)
    turn[:2, :2] = _ORIENTATIONS[orientation]
    warp = Warp(turn @ np.linalg.inv(np.array([[height, 0, y], [0, width, x], [0, 0, 1]])))
    return warp.inverse() if which else warp


def _cropped(plane: Plane) -> Plane:
    """A row of unit length for each crop. The first is the whole picture."""
    weights, count = _crop_weights(), len(_CROPS)
    crops = (weights @ plane @ weights.T).reshape(count, _COARSE_SIDE, count, _COARSE_SIDE)
    rows = crops.swapaxes(1, 2).reshape(count**2, -1)
    rows -= rows.mean(axis=1, keepdims=True)
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6))


@cache
def _crop_weights() -> Plane:
    """The matrix that resamples one axis for all crops at once."""
    wanted = np.concatenate([mid + half * _centres(_COARSE_SIDE) for mid, half in _CROPS])
    weights = np.exp(-np.square((wanted[:, None] - _centres(_SIDE)) * _COARSE_SIDE) / 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@cache
def _reorderings() -> NDArray[np.int64]:
    """For each orientation, the order of a coarse picture's pixels."""
    places = np.array(_ORIENTATIONS) @ _grid(_COARSE_SIDE, _COARSE_SIDE)[:2]
    y, x = ((places + 1) * _COARSE_SIDE / 2).astype(np.int64).swapaxes(0, 1)
    return np.asarray(y * _COARSE_SIDE + x)


def _refined(warp: Warp, fixed: Plane, moving: Plane, least: float) -> Warp | None:
    """Gauss-Newton steps of inverse compositional alignment, which allow for a change of gain."""
    side, target = len(fixed), fixed.ravel()
    slopes = np.reshape(np.gradient(fixed), (2, 1, -1)) * side / 2
    terms = np.vstack([(slopes * _grid(side, side)).reshape(6, -1), target, np.ones(side**2)])
    for _ in range(_MOST_STEPS):
        pulled, covered = warp.pull(moving, fixed.shape)
        seen, inside = pulled.ravel(), covered.ravel()
        known = terms * inside
        solution = np.linalg.solve(known @ known.T + 1e-3 * np.eye(8), known @ seen)
        if inside.mean() < MIN_OVERLAP or solution[6] <= 0:
            return None
        step = np.vstack([solution[:6].reshape(2, 3) / solution[6], np.zeros(3)])
        if np.abs(step).sum(axis=1).max() >= 1:
            return None
        warp = Warp(warp.matrix @ np.linalg.inv(np.eye(3) + step))
        if np.abs(step).max() * side / 2 < _SETTLED:
            break
    is_alike = correlation(target[inside], seen[inside]) >= least
    return warp if is_alike and warp.inverse().overlap() >= MIN_OVERLAP else None


def correlation(first: Plane, second: Plane) -> float:
    """Pearson's correlation of two rows of values. It is 0 if either is constant."""
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def _centres(count: int) -> Matrix:
    return (2 * np.arange(count) + 1) / count - 1


@lru_cache(maxsize=8)
def _grid(height: int, width: int) -> Matrix:
    """The (y, x, 1) of every pixel's centre, of shape (3, pixels)."""
    y, x = np.repeat(_centres(height), width), np.tile(_centres(width), height)
    return np.stack([y, x, np.ones_like(y)])
