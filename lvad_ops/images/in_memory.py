"""Gives images in memory the form of a file, so that one decoder serves them all."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.errors import InputError

# A file's path or its bytes, a PIL image, or an array of shape (height, width[, channels]).
AnyImage = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_SAMPLE_TYPES = ("uint8", "uint16", "float32", "float64")


def is_one_image(value: object) -> bool:
    """False for a batch of images, such as a list or an array of four dimensions."""
    if isinstance(value, np.ndarray):
        return value.ndim != 4
    return isinstance(value, str | os.PathLike | bytes | Image.Image)


def file_bytes(image: AnyImage) -> bytes:
    """The bytes of the image's file, or of a lossless file that holds the same picture."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    file = io.BytesIO()
    if isinstance(image, Image.Image):
        kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
        image.save(file, kind, compress_level=0, exif=image.getexif())
    elif isinstance(image, np.ndarray):
        _write_array(file, image)
    else:
        raise InputError(f"Expected a path, bytes, a PIL image or an array, not {type(image)}.")
    return file.getvalue()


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
