"""Gives images in memory the form of a file, so that one decoder serves them all."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from lvad_ops.errors import InputError
from lvad_ops.images.opening import orientation_of

# A file's path or its bytes, a PIL image, or an array of shape (height, width[, channels]).
AnyImage = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "I", "I;16B", "I;16L", "F")
_SAMPLE_TYPES = ("uint8", "uint16", "float32", "float64")


def is_one_image(value: object) -> bool:
    """False for a batch of images, such as a list or an array of four dimensions."""
    if isinstance(value, np.ndarray):
        return value.ndim != 4
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def file_bytes(image: AnyImage) -> bytes:
    """The bytes of the image's file, or of a lossless file that holds the same picture."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    file = io.BytesIO()
    if isinstance(image, Image.Image):
        _write_pillow_image(file, image)
    elif isinstance(image, np.ndarray):
        _write_array(file, image)
    else:
        raise InputError(f"Expected a path, bytes, a PIL image or an array, not {type(image)}.")
    return file.getvalue()


def _write_pillow_image(file: io.BytesIO, image: Image.Image) -> None:
    # Loading a TIFF turns it upright and drops its tag, so the tag is read only afterwards.
    image.load()
    exif = Image.Exif()
    # The other tags of an opened TIFF describe its own file, and not the one that is written here.
    exif[ExifTags.Base.Orientation] = orientation_of(image)
    if image.mode not in (*_PNG_MODES, *_TIFF_MODES):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=0, exif=exif)


def _write_array(file: io.BytesIO, array: NDArray[Any]) -> None:
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise InputError(
            "An image must have the shape (height, width) or (height, width, channels), with 1, 3 "
            f"or 4 channels, and a batch one more dimension in front. This one has {array.shape}."
        )
    if array.dtype.name not in _SAMPLE_TYPES:
        raise InputError(f"An image must hold {', '.join(_SAMPLE_TYPES)}, not {array.dtype}.")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype == np.uint8:
        Image.fromarray(array).save(file, "PNG", compress_level=0)
        return
    # It is slow to import, and few images need it.
    import tifffile

    tifffile.imwrite(file, array, photometric="rgb" if array.ndim == 3 else "minisblack")
