"""Structural similarity of grey images from 0 to 255, with scikit-image's default constants."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

WINDOW = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_SAMPLE_COVARIANCE = WINDOW**2 / (WINDOW**2 - 1)

Grey = NDArray[np.float32]


def ssim(first: Grey, second: Grey) -> NDArray[np.float64]:
    """The mean SSIM of two images over the last two axes. The other axes broadcast."""
    return np.asarray(_ssim_map(first, second).mean(axis=(-2, -1), dtype=np.float64))


def ssim_after_paste(image: Grey, patch: Grey, top: int, left: int) -> float:
    """SSIM of `image` before and after a paste, from only the windows that touch the patch."""
    height, width = patch.shape
    above, before = min(top, WINDOW - 1), min(left, WINDOW - 1)
    around = image[
        top - above : top + height + WINDOW - 1, left - before : left + width + WINDOW - 1
    ]
    pasted = around.copy()
    pasted[above : above + height, before : before + width] = patch
    windows = (image.shape[0] - WINDOW + 1) * (image.shape[1] - WINDOW + 1)
    return float(1 - (1 - _ssim_map(around, pasted)).sum(dtype=np.float64) / windows)


def _ssim_map(x: Grey, y: Grey) -> Grey:
    """The SSIM of each window that lies wholly inside the images."""
    mean_x, mean_y = _window_means(x), _window_means(y)
    squares = mean_x**2 + mean_y**2
    variances = _SAMPLE_COVARIANCE * (_window_means(x * x + y * y) - squares)
    covariance = _SAMPLE_COVARIANCE * (_window_means(x * y) - mean_x * mean_y)
    agreement = (2 * mean_x * mean_y + _C1) * (2 * covariance + _C2)
    return np.asarray(agreement / ((squares + _C1) * (variances + _C2)))


def _window_means(values: Grey) -> Grey:
    edge = WINDOW // 2
    return np.asarray(uniform_filter(values, WINDOW, axes=(-2, -1))[..., edge:-edge, edge:-edge])
