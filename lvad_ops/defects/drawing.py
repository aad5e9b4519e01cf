"""Draws contact sheets of pseudo-defects, and heatmap overlays."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

if TYPE_CHECKING:
    from lvad_ops.methods.cutpaste import Images, Sample

_SHEET_COLUMNS, _SHEET_SAMPLES, _TILE_WIDTH = 6, 24, 256
_BOX_MARGIN = 5
# Maps heatmap values, which seldom exceed 1 on good parts, to red, green, blue and opacity.
_HEAT = {0.6: (255, 220, 0, 0), 1.0: (255, 190, 0, 110), 1.6: (235, 20, 20, 170)}


def contact_sheet(images: Images, samples: Sequence[Sample]) -> bytes:
    """Return a JPEG of the first pseudo-defects, each with a red box around its pasted patch."""
    shown = samples[:_SHEET_SAMPLES]
    width, height = _TILE_WIDTH, round(_TILE_WIDTH * images.shape[1] / images.shape[2])
    rows = math.ceil(len(shown) / _SHEET_COLUMNS)
    sheet = Image.new("RGB", (_SHEET_COLUMNS * (width + 2), rows * (height + 2)), "white")
    for number, sample in enumerate(shown):
        tile = Image.fromarray(sample.render(images))
        near = (sample.left - _BOX_MARGIN, sample.top - _BOX_MARGIN)
        far = (sample.left + sample.width + _BOX_MARGIN, sample.top + sample.height + _BOX_MARGIN)
        ImageDraw.Draw(tile).rectangle([near, far], outline="red")
        row, column = divmod(number, _SHEET_COLUMNS)
        sheet.paste(tile.resize((width, height)), (column * (width + 2), row * (height + 2)))
    return _encoded(sheet, "JPEG")


def heat_overlay(heatmap: ArrayLike) -> bytes:
    """Return a heatmap as a translucent PNG to stretch over its image.

    All heatmaps share one colour scale, so that good parts stay clear.
    """
    heat = np.asarray(heatmap)
    channels = [
        np.interp(heat, list(_HEAT), levels) for levels in zip(*_HEAT.values(), strict=True)
    ]
    return _encoded(Image.fromarray(np.dstack(channels).astype(np.uint8)), "PNG")


def heat_scale() -> bytes:
    """Return the colours of `heat_overlay` as a strip, from clear to the hottest."""
    return heat_overlay([np.linspace(min(_HEAT), max(_HEAT), 64)])


def _encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=90)
    return buffer.getvalue()
