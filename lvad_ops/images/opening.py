"""Reads a file's header, picks the library that decodes it, and says how much memory that takes."""

from __future__ import annotations

import io
import re
from functools import partial

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from lvad_ops.images.raster import Raster
from lvad_ops.images.samples import PixelSamples

MAX_PIXELS = 250_000_000
MAX_PNG_METADATA_BYTES = 2**26
# Naming the formats keeps Pillow from handing a disguised file to Ghostscript.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".tif": b"|".join(map(re.escape, _TIFF_SIGNATURES)),
    ".webp": rb"(?s)RIFF....WEBP",
    ".bmp": rb"(?s)BM....\0\0\0\0",
    ".gif": rb"GIF8[79]a",
    ".avif": rb"(?s)....ftypavi[fs]",
    ".heic": rb"(?s)....ftyp(he[iv].|m[is]f1)",
    ".ppm": rb"P[1-6]\s",
    ".jp2": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
# How many times the bytes of Pillow's image each decoder holds at its peak, where that is not once.
_COPIES = {"TIFF": 2, "HEIF": 2.5, "AVIF": 3, "WEBP": 4, "JPEG2000": 6}
_PNG_CHANNELS = {"I;16B": 1, "LA;16B": 2, "RGB;16B": 3, "RGBA;16B": 4}
_PNG_EXIF = re.compile(rb"eXIf|Raw profile type exif|XML:com\.adobe\.xmp")

pillow_heif.register_heif_opener()
# Pillow's own guards would refuse a 200-megapixel phone photo, and a PNG with an editor's history.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = MAX_PNG_METADATA_BYTES


def open_image(stream: io.BytesIO, data: bytes) -> ImageFile.ImageFile | Raster:
    """Read a file's header, without decoding its pixels.

    Return Pillow's image if it has 8 bits a sample and Pillow can read it, and otherwise a
    `Raster`. `stream` reads `data`, and must stay open for as long as the result is used.
    """
    try:
        file = Image.open(stream, formats=FORMATS)
    except (UnidentifiedImageError, ValueError):
        if not data.startswith(_TIFF_SIGNATURES):
            raise
        return _open_tiff(stream)
    if file.format == "TIFF":
        bits = np.max(file.getexif().get(ExifTags.Base.BitsPerSample, 1))
        return _open_tiff(stream) if bits > 8 else file
    if file.format == "PNG" and file.tile and (count := _PNG_CHANNELS.get(str(file.tile[0].args))):
        return Raster(
            size=file.size,
            sample_type="integer",
            memory=file.width * file.height * 2 * (count + ("transparency" in file.info)),
            read=partial(_read_png, data),
            orientation=partial(header_orientation, file, data),
            icc_profile=file.info.get("icc_profile"),
        )
    if file.mode in ("I", "F") or file.mode.startswith("I;16"):
        return Raster(
            size=file.size,
            sample_type="float" if file.mode == "F" else "integer",
            # NumPy's array is joined from pieces, which makes two more copies.
            memory=file.width * file.height * 12,
            read=lambda: PixelSamples(np.asarray(file)[..., None]),
            orientation=partial(orientation_of, file),
            icc_profile=None,
        )
    return file


def suffix_of(data: bytes) -> str | None:
    """Return the usual suffix of the format that a file begins like, or None for no image."""
    return next((suffix for suffix, start in _SIGNATURES.items() if re.match(start, data)), None)


def loading_memory(file: ImageFile.ImageFile, stored_pixels: int) -> int:
    """Estimate the peak bytes that loading takes. A JPEG may load smaller than it is stored."""
    loaded = file.width * file.height * (1 if file.mode in ("1", "L", "P") else 4)
    if file.format in ("JPEG", "MPO") and file.info.get("progressive"):
        # Every coefficient is kept until the last pass, at whatever size the image is loaded.
        return loaded + 2 * len(file.getbands()) * stored_pixels
    return int(loaded * _COPIES.get(file.format or "", 1))


def orientation_of(file: Image.Image) -> int:
    """Return an image's EXIF orientation, or 1 (upright) if it is missing or damaged."""
    try:
        orientation: int = file.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError):
        # Viewers show a picture whose metadata is damaged.
        return 1
    return orientation if isinstance(orientation, int) and orientation <= 8 else 1


def _open_tiff(stream: io.BytesIO) -> Raster:
    # Imported here, as every process that decodes an image imports this module.
    from lvad_ops.images.tiff import open_tiff

    stream.seek(0)
    return open_tiff(stream)


def _read_png(data: bytes) -> PixelSamples:
    import imagecodecs

    # libpng turns a transparent colour into an alpha channel.
    bands = np.atleast_3d(imagecodecs.png_decode(data))
    return (
        PixelSamples(bands) if bands.shape[2] % 2 else PixelSamples(bands[..., :-1], bands[..., -1])
    )


def header_orientation(file: Image.Image, data: bytes) -> int:
    """Return an image's EXIF orientation, if possible without decoding its pixels.

    Pillow decodes all those of a PNG to look for metadata after them, which is seldom there.
    """
    if file.format != "PNG":
        return orientation_of(file)
    if _PNG_EXIF.search(data, data.rfind(b"IDAT")):
        return orientation_of(Image.open(io.BytesIO(data), formats=["PNG"]))
    header = Image.Image()
    header.info = file.info
    return orientation_of(header)
