"""An image's samples at their full range, which Pillow would clip or truncate to 8 bits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.images.depth import DEPTHS

# Sensors have a few pixels that are stuck at the top of the file's range.
STUCK_SHARE = 1e-4
# Large images are converted a strip of rows at a time, so that no copy of the whole is made.
STRIP_PIXELS = 2**19


def strips(width: int, height: int, multiple: int = 1) -> Iterator[slice]:
    """Yield ranges of rows that cover an image. Each begins at a multiple of `multiple`."""
    step = multiple * max(1, STRIP_PIXELS // (width * multiple))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


@dataclass(frozen=True)
class PixelSamples:
    """The colour and alpha values of a decoded image, in the file's own data type."""

    # Of shape (height, width, 1, 3 or 4), for grey, RGB or CMYK.
    colour: NDArray[Any]
    # Of shape (height, width).
    alpha: NDArray[Any] | None = None
    # Packed files have fewer bits in a sample than the array's type has.
    alpha_bits: int = 16
    meaning: Literal["light", "premultiplied", "min-is-white"] = "light"

    def depth_needed(self) -> int:
        """Return the least usual bit depth that holds all visible samples but stuck pixels."""
        height, width, channels = self.colour.shape
        if channels == 4:
            # Inks span their type's range, however little of them a page uses.
            return 1 if self.colour.dtype.kind == "f" else 8 * self.colour.itemsize
        visible, exceeding = 0, Counter[int]()
        for rows in strips(width, height):
            values = self._finite(rows)
            if self.alpha is not None:
                values = values[self._opacity(self.alpha[rows]) > 0]
            visible += values.size
            for depth in DEPTHS:
                if not (count := int(np.count_nonzero(values >= 2**depth))):
                    break
                exceeding[depth] += count
        stuck = min(math.ceil(STUCK_SHARE * visible), max(0, visible - 1))
        return next((depth for depth in DEPTHS if exceeding[depth] <= stuck), DEPTHS[-1])

    def to_8_bits(self, rows: slice, bit_depth: int) -> Image.Image:
        """Convert `rows` to an 8-bit image, scaled so that `2**bit_depth - 1` becomes 255."""
        values = _to_bytes(self._finite(rows), 2**bit_depth - 1)
        if self.meaning == "min-is-white":
            values = 255 - values
        height, width, channels = values.shape
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[channels]
        image = Image.frombytes(mode, (width, height), values.tobytes())
        if self.alpha is None:
            return image
        bands = (*image.convert("RGB").split(), Image.fromarray(self._opacity(self.alpha[rows])))
        premultiplied = self.meaning == "premultiplied"
        return Image.merge("RGBa" if premultiplied else "RGBA", bands).convert("RGBA")

    def _finite(self, rows: slice) -> NDArray[Any]:
        values = self.colour[rows]
        return np.nan_to_num(values, posinf=0, neginf=0) if values.dtype.kind == "f" else values

    def _opacity(self, alpha: NDArray[Any]) -> NDArray[np.uint8]:
        if alpha.dtype.kind == "f":
            return _to_bytes(np.nan_to_num(alpha), 1)
        return np.asarray(alpha.clip(0) >> max(0, self.alpha_bits - 8)).astype(np.uint8)


def _to_bytes(values: NDArray[Any], white: int) -> NDArray[np.uint8]:
    # A no-data value of a float64 file may be infinite as a float32. It is clipped all the same.
    with np.errstate(over="ignore"):
        scaled = values.astype(np.float32)
        scaled *= np.float32(255 / white)
    shown: NDArray[np.uint8] = np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
    return shown
