"""Tells a re-saved or resized copy of a photo from a photo of another, equal-looking part."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.ssim import Grey

# Root-mean-square difference of small grey versions, in levels of 255.
MAX_DIFFERENCE = 1.5
# And at most this share of the usual difference between two different photos.
MAX_SHARE_OF_USUAL = 0.35
# That is measured to this neighbour, as the nearest few may be copies themselves.
USUAL_NEIGHBOUR = 5


def are_copies(images: Grey, originals: Grey) -> NDArray[np.bool_]:
    """Whether each of `images` (n, side, side) is a copy of any of `originals`."""
    usual = np.sort(_differences(images, images))[:, min(USUAL_NEIGHBOUR, len(images) - 1)]
    limit = min(MAX_DIFFERENCE, MAX_SHARE_OF_USUAL * float(np.median(usual)))
    return np.asarray(_differences(images, originals).min(axis=1, initial=np.inf) < limit)


def _differences(first: Grey, second: Grey) -> NDArray[np.float64]:
    pixels = first[0].size
    a, b = (images.reshape(-1, pixels).astype(np.float64) for images in (first, second))
    squared = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return np.asarray(np.sqrt(squared.clip(0) / pixels))
