"""Tells two photos of one scene in which a small thing has changed from two copies of one photo."""

from __future__ import annotations

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter

# In levels of 255. Saving a photo again at JPEG quality 30 changes no place by more than 3.5.
LEAST_CHANGE = 4.0
# A crude resize changes every edge, so a change must also stand out from most other places.
STANDS_OUT, MOST_PLACES = 3.0, 0.95

_WINDOW = 5


def differ_in_one_place(first: Image.Image, second: Image.Image, short_side: int) -> bool:
    """Compare two thumbnails. `short_side` is that of the smaller of their originals."""
    size = min(first.size, second.size)
    # A copy may have lost its finest detail.
    scale = min(1, short_side / 2 / min(size))
    size = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    a, b = (
        np.asarray(image.convert("L").resize(size, Image.Resampling.BILINEAR), np.float32)
        for image in (first, second)
    )
    change = gaussian_filter(a - b, 1)
    local = np.sqrt(uniform_filter(np.square(change - np.median(change)), _WINDOW).clip(0))
    return bool(local.max() > max(LEAST_CHANGE, STANDS_OUT * np.quantile(local, MOST_PLACES)))
