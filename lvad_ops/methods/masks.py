"""Tells a segmentation mask from a photo by its pixels."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# A mask is a few flat colours. Its edges may be soft, where it was resized or saved as a JPEG.
MOST_COLOURS = 32
LEAST_FLAT_SHARE = 0.8
# A small product on white is flat enough too, but has far more shades than soft edges do.
MOST_SHADES = 512


def is_mask_like(pixels: NDArray[np.uint8]) -> bool:
    """Whether an RGB picture is flat areas of a few colours. Drawings are so too."""
    colours = pixels.astype(np.int32) @ np.array([2**16, 2**8, 1], np.int32)
    in_a_flat_area = colours[:, 1:][colours[:, 1:] == colours[:, :-1]]
    commonest = np.sort(np.unique(in_a_flat_area, return_counts=True)[1])[-MOST_COLOURS:]
    is_flat = commonest.sum() >= LEAST_FLAT_SHARE * colours[:, 1:].size
    return bool(is_flat and len(np.unique(colours)) <= MOST_SHADES)
