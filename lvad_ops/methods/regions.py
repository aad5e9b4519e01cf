"""Turns a flagged image's heatmap into the regions of its defects: a mask, and a box for each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy import ndimage

# Good parts seldom exceed this heat.
HOT = 1.0
# An image may be flagged although no place is hot. Then places within this share of its peak count.
NEAR_PEAK = 0.8
# A strong defect warms its surroundings, so each region is cut at this share of its own peak.
EDGE = 0.5
# Outlines are drawn on a grid of at most this side, which is far finer than any heatmap.
_GRID_SIDE = 384


@dataclass(frozen=True)
class Box:
    """The bounds of one defect, in pixels of the upright image from its top left corner.

    Attributes
    ----------
    x, y, width, height : int
    area : int
        The number of the mask's pixels that belong to this defect.
    """

    x: int
    y: int
    width: int
    height: int
    area: int


def find_regions(heatmap: ArrayLike, size: tuple[int, int]) -> tuple[NDArray[np.bool_], list[Box]]:
    """Return a mask for an image of `size` (width, height), and its boxes, the hottest first.

    Neither is ever empty. If no place stands out at all, the region is the whole image.
    """
    width, height = (min(length, _GRID_SIDE) for length in size)
    coarse = Image.fromarray(np.asarray(heatmap, np.float32))
    heat = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    labels, count = ndimage.label(_defective(heat))
    # The grid's row or column that each of the image's falls in.
    rows, columns = np.arange(size[1]) * height // size[1], np.arange(size[0]) * width // size[0]
    cell_areas = np.outer(np.bincount(rows), np.bincount(columns))
    areas = np.bincount(labels.ravel(), cell_areas.ravel())[1:]
    boxes = []
    for (down, across), area in zip(ndimage.find_objects(labels), areas, strict=True):
        top, bottom = rows.searchsorted([down.start, down.stop]).tolist()
        left, right = columns.searchsorted([across.start, across.stop]).tolist()
        boxes.append(Box(left, top, right - left, bottom - top, int(area)))
    hottest_first = np.argsort(-_peaks(heat, labels, count)[1:], kind="stable")
    return (labels > 0)[rows][:, columns], [boxes[number] for number in hottest_first]


def _defective(heat: NDArray[np.float32]) -> NDArray[np.bool_]:
    if not heat.max() > 0:
        return np.ones(heat.shape, bool)
    labels, count = ndimage.label(heat >= min(HOT, NEAR_PEAK * heat.max()))
    return np.asarray((labels > 0) & (heat >= EDGE * _peaks(heat, labels, count)[labels]))


def _peaks(heat: NDArray[np.float32], labels: NDArray[np.int32], count: int) -> NDArray[np.float32]:
    peaks = np.full(count + 1, -np.inf, np.float32)
    np.maximum.at(peaks, labels.ravel(), heat.ravel())
    return peaks
