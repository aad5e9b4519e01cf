"""Tells two pictures in which a few places have changed from two copies of one picture."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter

from lvad_ops.methods.alignment import Plane, plane_of

Mask = NDArray[np.bool_]

# In levels of 255. Saving a photo again at JPEG quality 30 changes no place by more than 3.5.
LEAST_CHANGE = 4.0
# A crude resize changes every edge, so a change must also stand out from most other places.
STANDS_OUT, MOST_PLACES = 3.0, 0.95
# Measured against the edges at its place, a change is so many times what resampling does. In a
# photo, a change of colour or a clipped highlight comes near to the first figure.
IN_A_PHOTO, IN_A_PLAIN_PICTURE = 15.0, 8.0
# In a picture with a shorter side, one place cannot be told from the next.
LEAST_SIDE = 48

_WINDOW = 5
_PLAIN_WITHIN, _MID_TONES = 8, 50
# The strength of an edge that noise alone gives, and the share of an edge that resampling changes.
_NOISE, _RESAMPLING = 3.0, 0.08


def differ_in_place(first: Image.Image, second: Image.Image, short_side: int, recurs: bool) -> bool:
    """Compare two thumbnails that already lie over each other.

    `short_side` is that of the smaller of their originals. If their scene `recurs` in other
    photos, as before a fixed camera, the faintest change counts.
    """
    size = min(first.size, second.size)
    # A copy may have lost its finest detail.
    scale = min(1, short_side / 2 / min(size))
    size = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    a, b = (plane_of(image.convert("L"), size) for image in (first, second))
    if recurs:
        change = gaussian_filter(a - b, 1)
        local = local_size(change - np.median(change))
        if local.max() > max(LEAST_CHANGE, STANDS_OUT * np.quantile(local, MOST_PLACES)):
            return True
    return is_plain(a) and bool(changed_places(a, b, np.ones(a.shape, bool), plain=True).any())


def is_plain(grey: NDArray[np.number]) -> bool:
    """Whether most of a picture has one light or dark level, as a page or a backdrop has."""
    level = np.median(grey)
    return bool(abs(level - 128) > _MID_TONES and (abs(grey - level) < _PLAIN_WITHIN).mean() > 0.5)


def changed_places(a: Plane, b: Plane, inside: Mask, plain: bool) -> Mask:
    """Where two aligned pictures differ far more than resampling explains."""
    if min(a.shape) < LEAST_SIDE:
        return np.zeros_like(inside)
    change = gaussian_filter((a - b) * inside, 1)
    change = local_size(change - blurred(change, 6, inside)) * inside
    shared = np.minimum(edges(a), edges(b))
    relative = change / (shared + _NOISE)
    at_edges = inside & (shared >= np.quantile(shared[inside], 0.7))
    usual = max(float(np.median(relative[at_edges])), _RESAMPLING)
    # On a form, most edges may be those of words that differ.
    limit = IN_A_PLAIN_PICTURE * _RESAMPLING if plain else IN_A_PHOTO * usual
    return np.asarray((change > LEAST_CHANGE) & (relative > limit))


def edges(grey: Plane) -> Plane:
    """How strong the edges around each pixel are."""
    return local_size(np.hypot(*np.gradient(gaussian_filter(grey, 1))))


def local_size(values: Plane) -> Plane:
    """The root mean square around each pixel."""
    return np.asarray(np.sqrt(uniform_filter(np.square(values), _WINDOW).clip(0)))


def blurred(plane: Plane, sigma: float, inside: Mask) -> Plane:
    """A Gaussian blur to which only the pixels `inside` contribute."""
    weights = inside.astype(np.float32)
    total = gaussian_filter(weights, sigma, truncate=2.5)
    return np.asarray(gaussian_filter(plane * weights, sigma, truncate=2.5) / (total + 1e-6))
