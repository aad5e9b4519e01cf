"""What a file's header says of an image that is decoded to samples, and not to a Pillow image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lvad_ops.images.depth import SampleType
from lvad_ops.images.samples import PixelSamples


@dataclass(frozen=True)
class Raster:
    """An opened image that Pillow would misread, and that is decoded to an array instead."""

    # The width and height as stored, before the image is turned upright.
    size: tuple[int, int]
    # None for 8 bits a sample.
    sample_type: SampleType | None
    # The bytes that `read` takes at its peak.
    memory: int
    read: Callable[[], PixelSamples]
    # Returns the EXIF orientation. Finding it may take as much memory as `read`.
    orientation: Callable[[], int]
    icc_profile: bytes | None
    # Raised for one kind of file when its decoded pixels change. It is part of the image's id, so
    # the cached features of all other kinds stay valid.
    revision: int | None = None
