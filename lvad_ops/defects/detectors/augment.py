"""Augments good images with small shifts and rotations, so that more poses count as normal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.methods.cutpaste import Images

# A training set of this many images has enough poses of its own.
ENOUGH_IMAGES = 800
# A smaller set grows to at most this many times its size.
MAX_GROWTH = 3
# The largest shift in pixels, which is one patch stride, and the largest rotation in degrees.
SHIFT, TURN = 8, 6


def augmented_count(images: int, enough: int = ENOUGH_IMAGES, growth: int = MAX_GROWTH) -> int:
    """Return the size that a training set of `images` is augmented to."""
    return max(images, min(enough, growth * images))


def augment(
    frames: Sequence[NDArray[np.uint8]] | Images, count: int, seed: int
) -> Iterator[NDArray[np.uint8]]:
    """Yield the frames, then shifted and rotated copies of each in turn, `count` in all."""
    yield from frames
    rng = np.random.default_rng(seed)
    height, width, _ = frames[0].shape
    # Mirrored past the edges: a blank corner would be learnt as good.
    edge = SHIFT + int(np.radians(TURN) * max(height, width) / 2) + 3
    for number in range(len(frames), count):
        padded = np.pad(
            frames[number % len(frames)], ((edge, edge), (edge, edge), (0, 0)), "reflect"
        )
        shift = tuple(rng.integers(-SHIFT, SHIFT + 1, 2).tolist())
        moved = Image.fromarray(padded).rotate(
            rng.uniform(-TURN, TURN), Image.Resampling.BICUBIC, translate=shift
        )
        yield np.asarray(moved)[edge:-edge, edge:-edge]
