"""Resizes images to a frame, which is the one input size that a detector uses."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Size = tuple[int, int]  # width, height
Pixels = NDArray[np.uint8]

_MAX_ASPECT = 4


def frame_size(sizes: Iterable[Size], side: int, stride: int) -> Size:
    """Return a size with the images' median aspect ratio and about `side` squared pixels."""
    aspect = statistics.median(width / height for width, height in sizes)
    stretch = math.sqrt(min(max(aspect, 1 / _MAX_ASPECT), _MAX_ASPECT))
    width, height = (round(length / stride) * stride for length in (side * stretch, side / stretch))
    return width, height


def to_frame(image: Image.Image, size: Size) -> Pixels:
    """Resize an image without cropping, so that its heatmap covers the whole original."""
    # Across and then down, as an exported model does. Pillow's own order depends on its version.
    narrowed = image.resize((size[0], image.height), Image.Resampling.BILINEAR)
    return np.asarray(narrowed.resize(size, Image.Resampling.BILINEAR))


def stretched(heatmap: ArrayLike, size: Size) -> NDArray[np.float32]:
    """Resize a coarse heatmap to `size`, which is that of the original image."""
    coarse = Image.fromarray(np.asarray(heatmap, np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BILINEAR))
