import io
import struct
import zlib
from collections import Counter

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import decode, probe_depth
from lvad_ops.images.depth import settle_depth
from tests.pictures import encoded, red

KINDS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000"]


def corner_marked():
    image = Image.new("RGB", (96, 64), (240, 240, 240))
    image.paste((220, 20, 20), (0, 0, 32, 32))
    return image


def shown(data, **options):
    return np.asarray(decode(data, side=224, **options).image).astype(int)


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_is_read(kind):
    assert np.abs(shown(encoded(corner_marked(), kind)) - corner_marked()).mean() < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright_once(kind, orientation):
    stored = corner_marked()
    stored.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(stored)

    picture = decode(encoded(corner_marked(), kind, exif=stored.getexif().tobytes()), side=224)

    assert (picture.width, picture.height) == upright.size
    assert np.abs(np.asarray(picture.image, int) - upright).mean() < 4
    assert np.abs(shown(picture.thumbnail()) - upright).mean() < 4


@pytest.mark.parametrize("mode", ["CMYK", "P", "L", "1", "LA", "RGBA"])
def test_every_mode_looks_as_in_a_viewer(mode):
    image = Image.new("RGB", (16, 16), "white")
    image.paste("black", (0, 0, 8, 16))

    assert (shown(encoded(image.convert(mode), "TIFF")) == image).all()


def test_pixels_hidden_under_alpha_do_not_count():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 4), dtype=np.uint8)
    pixels[..., 3] = 0

    assert (shown(encoded(Image.fromarray(pixels))) == 255).all()


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "WEBP"])
def test_only_the_first_frame_counts(kind):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("white", "black"))

    assert shown(encoded(first, kind, save_all=True, append_images=[second])).min() > 250


def test_damaged_metadata_does_not_hide_a_good_picture():
    data = encoded(corner_marked(), "PNG", icc_profile=b"nonsense", exif=b"Exif\0\0nonsense")

    assert (shown(data) == corner_marked()).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_picture_is_reduced_but_not_cropped(kind):
    image = Image.new("RGB", (1536, 3072), "white")
    image.paste("black", (0, 3008, 1536, 3072))

    picture = decode(encoded(image, kind), side=224)

    assert (picture.width, picture.height) == (1536, 3072)
    assert 224 <= picture.image.width < 1536
    assert np.asarray(picture.image)[-1].max() < 10


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(
    "save",
    [
        lambda grey: encoded(Image.fromarray(grey), "PNG"),
        lambda grey: tiff(grey, byteorder=">"),
        lambda grey: tiff(grey.astype(np.float32)),
        lambda grey: tiff(np.dstack([grey] * 3), photometric="rgb"),
        lambda grey: tiff(np.dstack([grey] * 3), photometric="rgb", compression="zlib"),
        lambda grey: png(256, 1, 16, 2, b"\0" + np.dstack([grey] * 3).astype(">u2").tobytes()),
    ],
)
def test_deep_pictures_equal_their_8_bit_copies(bits, save):
    data = save(np.rint(np.arange(256) * (2**bits - 1) / 255).astype(np.uint16)[None])

    assert probe_depth(data) == bits
    assert (shown(data, bit_depth=bits) == np.arange(256)[None, :, None]).all()


def test_floats_from_0_to_1_span_black_to_white():
    assert (shown(tiff(np.float32([[0, 0.2, 1, np.nan]])))[0, :, 0] == [0, 51, 255, 0]).all()


@pytest.mark.parametrize(
    ("needed", "previous", "settled"),
    [
        ({}, None, None),
        ({8: 50, 12: 50}, None, 12),  # dark frames stay dark
        ({12: 99, 16: 1}, None, 12),  # one stray does not darken the rest
        ({8: 5}, 12, 12),  # nor does deleting the bright ones lighten them
        ({16: 5}, 12, 16),
    ],
)
def test_bit_depth_is_settled_for_the_set(needed, previous, settled):
    assert settle_depth(Counter(needed), previous) == settled


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty file"),
        (b"<!doctype html><title>404</title>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encoded(red(0), "JPEG")[:800], "truncated"),
        (png(16_000, 16_000, 8, 0, b""), "limit of 250,000,000 pixels"),
        (png(90_000, 90_000, 8, 0, b""), "limit of 250,000,000 pixels"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_files_say_why(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode(data, side=224)


def test_a_200_megapixel_header_is_within_the_limit():
    assert probe_depth(png(16_320, 12_240, 8, 2, b"")) is None


@pytest.mark.filterwarnings("ignore")
@given(kind=st.sampled_from(KINDS), at=st.floats(0, 1), junk=st.binary(max_size=8))
def test_any_damage_gives_a_picture_or_a_reason(kind, at, junk):
    data = encoded(red(0), kind)
    cut = int(at * len(data))
    try:
        outcome = decode(data[:cut] + junk + data[cut + 8 :], side=32).image.mode
    except UnreadableImage as error:
        outcome = str(error)

    assert outcome.startswith(("RGB", "damaged", "not an image", "larger"))
