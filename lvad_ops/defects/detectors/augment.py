"""Good images shifted and turned a little, so that a memory also knows the poses in between."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.methods.cutpaste import Images

# A set of this many images has enough poses of its own.
ENOUGH_IMAGES = 800
MAX_GROWTH = 3
# In pixels, as far as a patch's stride; and in degrees.
SHIFT, TURN = 8, 6


def augmented_count(images: int) -> int:
    return max(images, min(ENOUGH_IMAGES, MAX_GROWTH * images))


def augment(frames: Images, seed: int) -> Iterator[NDArray[np.uint8]]:
    """The frames themselves, then moved ones. View `n` is of frame `n % len(frames)`."""
    yield from frames
    rng = np.random.default_rng(seed)
    _, height, width, _ = frames.shape
    # Mirrored past the edges: a blank corner would be learnt as good.
    edge = SHIFT + int(np.radians(TURN) * max(height, width) / 2) + 3
    for number in range(len(frames), augmented_count(len(frames))):
        padded = np.pad(
            frames[number % len(frames)], ((edge, edge), (edge, edge), (0, 0)), "reflect"
        )
        shift = tuple(rng.integers(-SHIFT, SHIFT + 1, 2).tolist())
        moved = Image.fromarray(padded).rotate(
            rng.uniform(-TURN, TURN), Image.Resampling.BICUBIC, translate=shift
        )
        yield np.asarray(moved)[edge:-edge, edge:-edge]
