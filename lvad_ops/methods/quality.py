"""Finds dark, bright, blurry and blank images, by comparison with others of their kind."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from lvad_ops.methods.robust import median_and_spread

# Images are measured at about a backbone's input size, so that a large photo is not called blurry.
SIDE = 224
# Varied photos must fall further below their median than those of a production line.
DEVIATIONS = 8

_COARSE_STEP = 4
# Rounding to whole levels bends any smooth slope by this much.
_ROUNDING = 2
# A backdrop is plain if this share of its edges lies within so many levels of their median.
_PLAIN_SHARE, _PLAIN_WITHIN = 0.97, 8


@dataclass(frozen=True)
class Fault:
    """A quality issue: an image's `measure` is under a share of the median, within these bounds."""

    measure: str
    least_share: float
    most_share: float
    # Above this, no picture has the fault, however its peers look.
    ceiling: float = math.inf

    def limit(self, values: NDArray[np.floating]) -> float:
        """The value under which an image has the fault. It is zero if most `values` are zero."""
        spread = median_and_spread(np.log(values + 1e-3))[1]
        share = np.clip(np.exp(-DEVIATIONS * spread), self.least_share, self.most_share)
        return min(float(share * np.median(values)), self.ceiling)


# An image gets only the first fault that applies, as a blank one is also dark or blurry.
FAULTS = {
    "blank": Fault("contrast", 0.04, 0.04),
    "dark": Fault("light", 0.4, 0.7),
    "bright": Fault("shade", 0.42, 0.7),
    # Drawings have harder edges than any photo can have once it is scaled down.
    "blurry": Fault("sharpness", 0.4, 0.6, ceiling=0.18),
}


def measure(image: Image.Image) -> dict[str, float]:
    """An image's quality measures. None is negative, and each falls as its fault grows."""
    grey = image.convert("L")
    grey.thumbnail((SIDE, SIDE), Image.Resampling.BILINEAR)
    pixels = np.asarray(grey, np.float32)
    return {
        # This is the range of block means, so that the noise of a covered lens does not count.
        "contrast": float(np.ptp(np.asarray(grey.reduce(-(-max(grey.size) // 16))))),
        **_exposure(grey.histogram()),
        # The worse direction counts, as motion blurs only one.
        "sharpness": min(_sharpness(pixels), _sharpness(pixels.T)),
    }


def _sharpness(pixels: NDArray[np.float32]) -> float:
    """How abrupt the strongest edges are, whatever their contrast and however few they are."""
    if len(pixels) <= 2 * _COARSE_STEP:
        return 1.0

    def bend(step: int, floor: int) -> float:
        second = np.abs(pixels[2 * step :] - 2 * pixels[step:-step] + pixels[: -2 * step])
        return float(np.square(np.square((second - floor).clip(0))).mean() ** 0.25)

    coarse = bend(_COARSE_STEP, 0)
    # Along stripes there is no edge to be blurred.
    return bend(1, _ROUNDING) / coarse if coarse > _ROUNDING / 2 else 1.0


def subject_exposure(image: Image.Image) -> tuple[dict[str, float], bool]:
    """`light` and `shade` without the image's plain backdrop, and whether it has one.

    A backdrop fills two opposite edges, which the blown sky of an overexposed photo does not.
    """
    grey = np.asarray(image.convert("L"), np.int16)
    for edges in (grey[[0, -1]], grey[:, [0, -1]]):
        level = np.median(edges)
        subject = np.abs(grey - level) > _PLAIN_WITHIN
        # The rim of a subject is partly backdrop, and would outweigh a small one.
        subject[1:-1, 1:-1] &= subject[2:, 2:] & subject[:-2, :-2]
        if (np.abs(edges - level) <= _PLAIN_WITHIN).mean() >= _PLAIN_SHARE and subject.any():
            return _exposure(np.bincount(grey[subject], minlength=256)), True
    return _exposure(np.bincount(grey.ravel(), minlength=256)), False


def _exposure(histogram: ArrayLike) -> dict[str, float]:
    """The extremes count beside the mean, as they tell a night scene from a wrong exposure."""
    levels = np.cumsum(histogram)
    shadows, highlights = np.searchsorted(levels, levels[-1] * np.array([0.01, 0.99]))
    mean = float(np.arange(256) @ np.asarray(histogram) / levels[-1])
    return {
        "light": float(mean * highlights) ** 0.5,
        "shade": float((255 - mean) * (255 - shadows)) ** 0.5,
    }
