"""The interface of the libraries that run a backbone."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

from lvad_ops.images.frames import Pixels
from lvad_ops.settings import Precision

Vectors = NDArray[np.float32]


class About(BaseModel):
    """What must be known of a backbone to use it. A converted file has this as its metadata."""

    weights_digest: str
    precision: Precision
    # Its input is a square of this side, to which images are resized with this filter of Pillow's.
    side: int
    interpolation: str

    def frame_of(self, image: Image.Image) -> Pixels:
        """Resize a whole image to the backbone's input."""
        resample = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.side, self.side), resample))


class Runtime(Protocol):
    about: About
    batch_size: int

    def threads(self) -> int:
        """Return how many batches should run at once."""

    def embed(self, frames: list[Pixels]) -> Vectors:
        """Return a vector for each frame, which does not depend on the other frames."""
