"""Finds the nearest neighbours among many short vectors.

It uses no FAISS, whose wheel for macOS aborts a process that has loaded torch.
"""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

Vectors = NDArray[np.float32]
Numbers = NDArray[np.int64]

# Above this, the search is an inverted file: it looks only in the cells nearest to a query.
EXACT_SEARCH_UP_TO = 20_000
_PROBES = 4
_SAMPLE_PER_CELL = 40
_ROWS_IN_CACHE = 256
_MOST_DISTANCES_AT_ONCE = 2**23


class NearestIndex:
    """The vectors may have a narrow type, such as int16. No copy of all of them is made."""

    def __init__(self, vectors: NDArray[np.number]) -> None:
        self._vectors = vectors
        self._members: list[Numbers] | None = None
        if len(vectors) > EXACT_SEARCH_UP_TO:
            self._centres = _cell_centres(vectors)
            self._members = _group(self._nearest_cells(vectors, 1)[:, 0], len(self._centres))

    def search(self, queries: NDArray[np.number], count: int) -> tuple[Vectors, Numbers]:
        """Return the distances and the numbers of each query's nearest vectors, nearest first.

        Where fewer than `count` are found, the number is -1.
        """
        queries = queries.astype(np.float32)
        if self._members is None:
            exact = NearestNeighbors(algorithm="brute").fit(self._vectors.astype(np.float32))
            distances, found = exact.kneighbors(queries, min(count, len(self._vectors)))
            return distances.astype(np.float32), found
        probed = self._nearest_cells(queries, _PROBES).ravel()
        # A row for each cell that a query looks in.
        squared = np.full((len(probed), count), np.inf, np.float32)
        found = np.full((len(probed), count), -1)
        for members, rows in zip(self._members, _group(probed, len(self._members)), strict=True):
            cell = self._vectors[members].astype(np.float32)
            step = max(1, _MOST_DISTANCES_AT_ONCE // max(1, len(members)))
            for start in range(0, len(rows) if len(members) else 0, step):
                some = rows[start : start + step]
                near, places = _smallest(_squared(queries[some // _PROBES], cell), count)
                squared[some, : near.shape[1]], found[some, : near.shape[1]] = near, members[places]
        near, places = _smallest(squared.reshape(len(queries), -1), count)
        order = near.argsort(axis=1)
        found = np.take_along_axis(found.reshape(len(queries), -1), places, axis=1)
        return np.sqrt(np.sort(near).clip(0)), np.take_along_axis(found, order, axis=1)

    def _nearest_cells(self, vectors: NDArray[np.number], count: int) -> Numbers:
        cells = np.empty((len(vectors), count), np.int64)
        halves = np.einsum("ij,ij->i", self._centres, self._centres) / 2
        for start in range(0, len(vectors), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            nearness = vectors[rows].astype(np.float32) @ self._centres.T
            nearness -= halves
            # For so few, this is several times as fast as a partition.
            for rank in range(count):
                cells[rows, rank] = best = nearness.argmax(axis=1)
                nearness[np.arange(len(best)), best] = -np.inf
        return cells


def _cell_centres(vectors: NDArray[np.number]) -> Vectors:
    cells = 4 * math.isqrt(len(vectors))
    sample = vectors[:: max(1, len(vectors) // (_SAMPLE_PER_CELL * cells))].astype(np.float32)
    with warnings.catch_warnings():
        # Many equal vectors leave some cells empty, which does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        clustering = KMeans(cells, init="random", n_init=1, max_iter=10, random_state=0).fit(sample)
    return np.asarray(clustering.cluster_centers_)


def _group(cells: Numbers, count: int) -> list[Numbers]:
    """Return, for each cell, the places in `cells` that name it."""
    return np.split(cells.argsort(kind="stable"), np.bincount(cells, minlength=count).cumsum()[:-1])


def _squared(first: NDArray[Any], second: Vectors) -> Vectors:
    distances: Vectors = first @ (-2 * second.T)
    distances += np.einsum("ij,ij->i", second, second)
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    return distances


def _smallest(values: Vectors, count: int) -> tuple[Vectors, Numbers]:
    """Return each row's smallest values, in no order, and their places."""
    places = values.argpartition(min(count, values.shape[1]) - 1, axis=1)[:, :count]
    return np.take_along_axis(values, places, axis=1), places
