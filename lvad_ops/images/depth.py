"""Images with more than 8 bits a sample, which Pillow clips or truncates when it converts them."""

from __future__ import annotations

import io
import math
import re
import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

# White is 2**depth - 1, so a depth of 1 is for floating-point images that run from 0 to 1.
DEPTHS = (1, 8, 10, 12, 14, 16, 24, 32)
# Sensors have a few pixels that are stuck at the top of the file's range.
STUCK_SHARE = 1e-4
# A few files from another camera must not darken all the rest.
SHARE_THAT_MUST_FIT = 0.9

_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether an opened, not yet loaded, image has more than 8 bits a sample."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return True
    return bool(image.tile) and all(_DEEP_COLOUR.fullmatch(_raw_mode(t)) for t in image.tile)


def depth_needed(image: ImageFile.ImageFile, data: bytes) -> int:
    """The smallest usual bit depth that holds a deep image, but for stuck pixels."""
    return _depth_of(*_samples(image, data))


def settle_depth(needed: Counter[int], previous: int | None) -> int | None:
    """One depth for a data set, from how many images need each. It never shrinks over time."""
    depths = sorted(needed)
    if not depths:
        return previous
    fitting = np.cumsum([needed[depth] for depth in depths])
    settled = depths[int(np.searchsorted(fitting, SHARE_THAT_MUST_FIT * fitting[-1]))]
    return max(settled, previous or 0)


def to_8_bits(image: ImageFile.ImageFile, data: bytes, bit_depth: int | None) -> Image.Image:
    """Scale a deep image so that white is `2**bit_depth - 1`; by its own range if that is None."""
    samples, alpha = _samples(image, data)
    white = 2 ** (bit_depth or _depth_of(samples, alpha)) - 1
    samples *= np.float32(255 / white)
    shown = Image.fromarray(np.rint(samples.clip(0, 255, out=samples), out=samples).astype("u1"))
    if alpha is not None:
        shown.putalpha(Image.fromarray(alpha))
    return shown


def _depth_of(samples: NDArray[np.float32], alpha: NDArray[np.uint8] | None) -> int:
    visible = (samples if alpha is None else samples[alpha > 0]).ravel()
    rank = -1 - math.ceil(STUCK_SHARE * visible.size)
    peak = np.partition(visible, rank)[rank] if visible.size > 1 else visible.max(initial=0)
    return next((depth for depth in DEPTHS if peak < 2**depth), DEPTHS[-1])


def _samples(
    image: ImageFile.ImageFile, data: bytes
) -> tuple[NDArray[np.float32], NDArray[np.uint8] | None]:
    """Full-range samples, of shape (height, width) or (height, width, 3), and opacity if any."""
    pixels = np.asarray(image)
    alpha = pixels[..., 3] if image.mode == "RGBA" else None
    if pixels.ndim == 2:
        samples = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    else:
        samples = pixels[..., :3] * np.float32(256) + _low_bytes(data)[..., :3]
    if (hidden := image.info.get("transparency")) is not None:
        alpha = np.where(np.atleast_3d(samples != hidden).any(axis=2), 255, 0).astype(np.uint8)
    return samples, alpha


def _low_bytes(data: bytes) -> NDArray[np.uint8]:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    image = Image.open(io.BytesIO(data))
    tiles = []
    for tile in image.tile:
        mode = _raw_mode(tile)
        swapped = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
        args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        tiles.append(tile._replace(args=args))
    image.tile = tiles
    return np.asarray(image)


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)
