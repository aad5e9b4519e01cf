"""Reads the TIFF files that Pillow refuses or misreads: high bit depths, planes and bands."""

from __future__ import annotations

import io
import math
import operator
from functools import partial

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.raster import Raster
from lvad_ops.images.samples import PixelSamples

_COLOUR_CHANNELS: dict[int, int] = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_READ_BYTES = 2**24


def open_tiff(stream: io.BytesIO) -> Raster:
    """Read the header of a TIFF's first page, without decoding its pixels."""
    page = tifffile.TiffFile(stream).pages.first
    dtype, channels = page.dtype, _COLOUR_CHANNELS.get(page.photometric)
    if dtype is None or dtype.kind not in "uif" or channels is None or page.bitspersample < 8:
        raise UnreadableImage(
            "a kind of TIFF that is not supported: its samples are not grey, RGB or CMYK values"
        )
    if page.samplesperpixel < channels or not page.size:
        raise ValueError("the TIFF header describes no picture")
    memory = page.nbytes
    if not page.is_contiguous:
        # A strip or tile is copied from the file, decompressed, and perhaps unpacked once more.
        memory += 2 * math.prod(page.chunks) * dtype.itemsize + max(page.databytecounts)
    orientation = page.tags.valueof("Orientation", 1)
    return Raster(
        size=(page.imagewidth, page.imagelength),
        sample_type="float" if dtype.kind == "f" else "integer" if dtype.itemsize > 1 else None,
        memory=memory,
        read=partial(_read, page, channels),
        orientation=lambda: orientation,
        icc_profile=page.iccprofile,
        revision=None if _pillow_agrees(page) else 1,
    )


def _read(page: tifffile.TiffPage, channels: int) -> PixelSamples:
    if not all(page.databytecounts) and not page.is_tiled and "GDAL_NODATA" not in page.tags:
        # tifffile would fill them with black. Only sparse maps leave parts out on purpose.
        raise ValueError("some of the TIFF's strips were never written")
    end = max(map(operator.add, page.dataoffsets, page.databytecounts))
    if not page.is_contiguous and end > page.parent.filehandle.size:
        # Newer versions of tifffile would fill the rest with black, too.
        raise ValueError("the TIFF is truncated")
    # The shape is (planes, slices, height, width, interleaved samples). The first or last is 1.
    stored = page.asarray(squeeze=False, maxworkers=1, buffersize=_READ_BYTES)[:, 0]
    bands = np.moveaxis(stored[..., 0], 0, -1) if len(stored) > 1 else stored[0]
    count = bands.shape[2]
    # Old writers of RGBA leave out the tag that names the fourth sample.
    unnamed = (EXTRASAMPLE.UNASSALPHA,) if (channels, count) == (3, 4) else ()
    extras = page.extrasamples or unnamed
    kinds = enumerate(extras, start=count - len(extras))
    alpha, kind = next(((n, k) for n, k in kinds if k != EXTRASAMPLE.UNSPECIFIED), (None, None))
    if channels == 1 and (alpha or count) >= 3:
        # Scientific and geographic tools write colour as grey bands.
        channels = 3
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    premultiplied = kind == EXTRASAMPLE.ASSOCALPHA
    return PixelSamples(
        colour=bands[..., :channels],
        alpha=None if alpha is None else bands[..., alpha],
        alpha_bits=page.bitspersample - (bands.dtype.kind == "i"),
        meaning="min-is-white" if inverted else "premultiplied" if premultiplied else "light",
    )


def _pillow_agrees(page: tifffile.TiffPage) -> bool:
    """Return whether Pillow reads this page alike, so that features cached from it are valid."""
    planar = page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
    usual = page.dtype == np.uint16 or (page.dtype == np.float32 and page.parent.byteorder == "<")
    return bool(usual and not planar and page.photometric != PHOTOMETRIC.MINISWHITE)
