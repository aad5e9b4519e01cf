"""Turns a file's bytes into the picture that a viewer would show."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from PIL import Image, ImageCms, ImageFile, UnidentifiedImageError

from lvad_ops.errors import UnreadableImage
from lvad_ops.images import memory
from lvad_ops.images.depth import Need, SampleType
from lvad_ops.images.opening import (
    MAX_PIXELS,
    MAX_PNG_METADATA_BYTES,
    header_orientation,
    loading_memory,
    open_image,
    orientation_of,
)
from lvad_ops.images.raster import Raster
from lvad_ops.images.samples import STRIP_PIXELS, strips
from lvad_ops.methods import copies

# Part of every cache key: raise it when a decoded pixel or a measure changes.
DECODER_VERSION = 3
# Raise it when `probe` would say something else of a file, and say in the scan which files.
PROBE_VERSION = 1
NOT_AN_IMAGE = "not an image in a supported format"
EMPTY = "empty file"
THUMBNAIL_SIDE = 160

# A depth, or a function that chooses one once the image's samples are known.
BitDepth = int | Callable[[Need], int] | None

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class DecodedImage:
    """An upright RGB image, perhaps reduced, and the upright size of its original."""

    image: Image.Image
    width: int
    height: int
    # A fingerprint that is nearly equal in the image's re-saved and resized copies.
    signature: bytes

    def thumbnail(self, side: int = THUMBNAIL_SIDE) -> bytes:
        """Return a JPEG of the whole image that is at most `side` pixels wide and high."""
        small = self.image.copy()
        small.thumbnail((side, side), Image.Resampling.BILINEAR)
        buffer = io.BytesIO()
        small.save(buffer, "JPEG", quality=80, comment=b"")
        return buffer.getvalue()


@dataclass(frozen=True)
class Probe:
    """What a scan learns of an image from its header."""

    # Once it is turned upright.
    width: int
    height: int
    # These are None for an ordinary 8-bit image.
    sample_type: SampleType | None = None
    depth_needed: int | None = None
    revision: int | None = None

    @property
    def need(self) -> Need | None:
        """The image's requirement for a bit depth, or None for an 8-bit image."""
        if self.sample_type is None or self.depth_needed is None:
            return None
        return Need(self.sample_type, self.depth_needed)


@dataclass(frozen=True)
class _Reduced:
    """A downscaled image, before its colours are converted and it is turned upright."""

    image: Image.Image
    # Reducing pads the last row and column, which would shift a signature against its copy's.
    extent: tuple[float, float]
    stored_size: tuple[int, int]
    orientation: int
    icc_profile: bytes | None


def decode(data: bytes, *, side: int, bit_depth: BitDepth = None) -> DecodedImage:
    """Decode a file's first frame to upright sRGB, at a resolution that suffices for `side`.

    `bit_depth` sets which value is white in a high-bit-depth image. Without it, the image's own
    range does. Raise `UnreadableImage` if the file is damaged, too large or not an image.
    """
    enough = side * 3 // 2
    with _opened(data) as file:
        if isinstance(file, Raster):
            reduced = _reduce_raster(file, len(data), enough, bit_depth)
        else:
            reduced = _reduce_8_bits(file, len(data), enough)
        image = _to_srgb(reduced.image, reduced.icc_profile)
        turn = _UPRIGHT.get(reduced.orientation)
    box = (0, 0, *reduced.extent)
    small = image.resize((copies.SIDE, copies.SIDE), Image.Resampling.BILINEAR, box)
    width, height = reduced.stored_size
    if turn is not None:
        image, small = image.transpose(turn), small.transpose(turn)
        if reduced.orientation > 4:
            width, height = height, width
    return DecodedImage(image, width, height, copies.signature(small))


def probe(data: bytes, find_depth: bool = True) -> Probe:
    """Check a file's header. `find_depth` decodes a high-bit-depth image, for `depth_needed`."""
    with _opened(data) as file:
        width, height = file.size
        if not isinstance(file, Raster):
            # Pillow gives a TIFF's size as it will be once loaded, which turns it.
            is_turned = file.format != "TIFF" and header_orientation(file, data) > 4
            file.draft(None, (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            memory.require_room(len(data) + loading_memory(file, width * height))
            return Probe(height, width) if is_turned else Probe(width, height)
        memory.require_room(len(data) + file.memory)
        with memory.PIXELS.reserve(file.memory):
            upright = (height, width) if file.orientation() > 4 else (width, height)
            depth = file.read().depth_needed() if file.sample_type and find_depth else None
        return Probe(*upright, file.sample_type, depth, file.revision)


@contextmanager
def _opened(data: bytes) -> Iterator[ImageFile.ImageFile | Raster]:
    """Open an image, and turn any decoder's error in the block into `UnreadableImage`."""
    if not data:
        raise UnreadableImage(EMPTY)
    try:
        # tifffile's objects refer to each other, so an open stream would keep the bytes in memory.
        with io.BytesIO(data) as stream:
            file = open_image(stream, data)
            if math.prod(file.size) > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield file
    except UnidentifiedImageError:
        raise UnreadableImage(NOT_AN_IMAGE) from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"larger than the limit of {MAX_PIXELS:,} pixels") from None
    except (MemoryError, ImportError, UnreadableImage):
        raise
    except Exception as error:
        if "MAX_TEXT_" in str(error):
            limit = f"{MAX_PNG_METADATA_BYTES:,} bytes of metadata"
            raise UnreadableImage(f"larger than the limit of {limit}") from None
        # Decoders raise many types. The bytes are in memory, so none of them is a storage fault.
        raise UnreadableImage(f"damaged image: {str(error).strip()}") from error


def _reduce_8_bits(file: ImageFile.ImageFile, file_bytes: int, enough: int) -> _Reduced:
    stored_size = file.size
    drafted = file.draft(None, (enough, enough))
    loading = loading_memory(file, math.prod(stored_size))
    with _room_for(file_bytes, loading, file.size, enough) as factor:
        try:
            file.load()
            # Asked after loading, because the TIFF reader turns the image itself and drops the tag.
            orientation = orientation_of(file)
            width, height = file.size
            if width * height <= STRIP_PIXELS or _can_be_resampled(file):
                image = _on_white(file).reduce(factor)
            else:
                image = _reduce_by_strips(
                    lambda rows: file.crop((0, rows.start, width, rows.stop)), file.size, factor
                )
        finally:
            # Its pixels must be freed before their bytes are given to another thread.
            file.close()
    right, bottom = drafted[1][2:] if drafted else (width, height)
    extent = (right / factor, bottom / factor)
    return _Reduced(image, extent, stored_size, orientation, file.info.get("icc_profile"))


def _reduce_raster(file: Raster, file_bytes: int, enough: int, bit_depth: BitDepth) -> _Reduced:
    def read_and_reduce(factor: int) -> Image.Image:
        samples = file.read()
        if file.sample_type is None:
            depth = 8
        elif callable(bit_depth):
            depth = bit_depth(Need(file.sample_type, samples.depth_needed()))
        else:
            depth = bit_depth or samples.depth_needed()
        return _reduce_by_strips(lambda rows: samples.to_8_bits(rows, depth), file.size, factor)

    with _room_for(file_bytes, file.memory, file.size, enough) as factor:
        orientation = file.orientation()
        image = read_and_reduce(factor)
    extent = (file.size[0] / factor, file.size[1] / factor)
    return _Reduced(image, extent, file.size, orientation, file.icc_profile)


@contextmanager
def _room_for(file_bytes: int, loading: int, size: tuple[int, int], enough: int) -> Iterator[int]:
    """Reserve the memory to load and downscale an image, and yield the factor to reduce it by."""
    factor = max(1, min(size) // (2 * enough))
    # A long, narrow image is hardly reduced, and is then copied to convert its colours and turn it.
    needed = loading + 12 * math.prod(size) // factor**2
    memory.require_room(file_bytes + needed)
    with memory.PIXELS.reserve(needed):
        yield factor


def _reduce_by_strips(
    strip: Callable[[slice], Image.Image], size: tuple[int, int], factor: int
) -> Image.Image:
    """Flatten and downscale an image strip by strip, with the same result as doing so at once."""
    parts = [_on_white(strip(rows)).reduce(factor) for rows in strips(*size, multiple=factor)]
    image = Image.new(parts[0].mode, (parts[0].width, sum(part.height for part in parts)))
    for number, part in enumerate(parts):
        image.paste(part, (0, number * parts[0].height))
    return image


def _can_be_resampled(image: Image.Image) -> bool:
    return image.mode in ("L", "RGB", "CMYK") and not image.has_transparency_data


def _on_white(image: Image.Image) -> Image.Image:
    """Flatten transparency and palettes, leaving a mode that can be resampled."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if _can_be_resampled(image) else image.convert("RGB")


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
