"""Places a sample of an audit's images on a map, where similar ones lie together."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.defaults import KEY_LENGTH
from lvad_ops.methods.neighbour_map import neighbour_map
from lvad_ops.report.catalogue import Catalogue, Numbers

MOST_POINTS, MOST_FLAGGED = 2000, 500


Map = tuple[Numbers, NDArray[np.float64]]
# A map is kept for as long as its catalogue is.
_MAPS: WeakKeyDictionary[Catalogue, Map] = WeakKeyDictionary()


def map_of(catalogue: Catalogue) -> Map:
    """The sample's ranks, and their places from 0 to 1. A gallery's map is always the same."""
    if catalogue not in _MAPS:
        _MAPS[catalogue] = _laid_out(catalogue)
    return _MAPS[catalogue]


def _laid_out(catalogue: Catalogue) -> Map:
    """Flagged images are few and matter most, so they have a share of their own."""
    rng, is_image = np.random.default_rng(0), catalogue.has_key & ~catalogue.is_box
    is_clean = catalogue.having("issue", None)
    flagged, others = (rng.permutation(np.flatnonzero(is_image & m)) for m in (~is_clean, is_clean))
    flagged = flagged[: max(MOST_FLAGGED, MOST_POINTS - len(others))]
    ranks = np.concatenate([others[: MOST_POINTS - len(flagged)], flagged])
    return ranks, neighbour_map(catalogue.keys[ranks].astype(np.float32) / KEY_LENGTH).round(4)
