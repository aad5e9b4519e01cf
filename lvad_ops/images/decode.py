"""Turns a file's bytes into the picture that a viewer would show."""

from __future__ import annotations

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache

import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from lvad_ops.errors import UnreadableImage
from lvad_ops.images import depth
from lvad_ops.methods import copies

# Part of every cache key: raise it when a decoded pixel, a measure or int8's rounding changes.
DECODER_VERSION = 3
MAX_PIXELS = 250_000_000
# Naming the formats keeps Pillow from handing a disguised file to Ghostscript.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
NOT_AN_IMAGE = "not an image in a supported format"
EMPTY = "empty file"
THUMBNAIL_SIDE = 160

_LARGE_PIXELS = 40_000_000
_one_large_image = threading.Lock()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
# Pillow's own guard would refuse a 200-megapixel phone photo.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


@dataclass(frozen=True)
class Picture:
    """An upright RGB image, perhaps reduced, and the upright size of its original."""

    image: Image.Image
    width: int
    height: int
    # Equal, but for noise, in the image's re-saved and resized copies.
    signature: bytes

    def thumbnail(self, side: int = THUMBNAIL_SIDE) -> bytes:
        """A small JPEG of the whole frame."""
        small = self.image.copy()
        small.thumbnail((side, side), Image.Resampling.BILINEAR)
        buffer = io.BytesIO()
        small.save(buffer, "JPEG", quality=80, comment=b"")
        return buffer.getvalue()


def decode(data: bytes, *, side: int, bit_depth: int | None = None) -> Picture:
    """Decode the first frame, at no more resolution than resizing it to `side` can use.

    `bit_depth` sets the white of an image that has more than 8 bits a sample.
    """
    with _opened(data) as file:
        width, height = file.size
        enough = side * 3 // 2
        drafted = file.draft(None, (enough, enough))
        image = depth.to_8_bits(file, data, bit_depth) if depth.is_deep(file) else file
        image.load()
        # Asked after loading, because the TIFF reader turns the image itself and drops the tag.
        orientation = _orientation(file)
        image = _on_white(image)
        # Reducing pads the last row and column, which would shift a signature against its copy's.
        extent = drafted[1] if drafted else (0, 0, *image.size)
        factor = max(1, min(image.size) // (2 * enough))
        image = image.reduce(factor)
        image = _to_srgb(image, file.info.get("icc_profile"))
    box = (0, 0, extent[2] / factor, extent[3] / factor)
    small = image.resize((copies.SIDE, copies.SIDE), Image.Resampling.BILINEAR, box)
    if orientation in _UPRIGHT:
        image, small = (each.transpose(_UPRIGHT[orientation]) for each in (image, small))
    size = (height, width) if orientation > 4 else (width, height)
    return Picture(image, *size, copies.signature(small))


def probe_depth(data: bytes) -> int | None:
    """Check the header. Return the bit depth that a deep image needs, or None for 8 bits."""
    with _opened(data) as file:
        return depth.depth_needed(file, data) if depth.is_deep(file) else None


@contextmanager
def _opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    if not data:
        raise UnreadableImage(EMPTY)
    try:
        file = Image.open(io.BytesIO(data), formats=FORMATS)
        pixels = file.width * file.height
        if pixels > MAX_PIXELS:
            raise Image.DecompressionBombError
        with _one_large_image if pixels > _LARGE_PIXELS else nullcontext():
            yield file
    except UnidentifiedImageError:
        raise UnreadableImage(NOT_AN_IMAGE) from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"larger than the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:
        # Decoders raise many types. The bytes are in memory, so none of them is a storage fault.
        raise UnreadableImage(f"damaged image: {str(error).strip()}") from error


def _orientation(file: Image.Image) -> int:
    try:
        orientation = file.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError):
        # Viewers show a picture whose metadata is damaged.
        return 1
    return orientation if orientation in _UPRIGHT else 1


def _on_white(image: Image.Image) -> Image.Image:
    """Flatten transparency and palettes, leaving a mode that can be resampled."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _colour_transform(profile, image.mode) if profile and image.mode != "L" else None
    return image.convert("RGB") if transform is None else transform.apply(image)


@lru_cache(maxsize=16)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        # Viewers ignore a profile that is damaged or meant for another mode.
        return None
