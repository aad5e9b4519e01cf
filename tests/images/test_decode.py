import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import Probe, decode, probe
from tests.pictures import encoded, red, scene
from tests.tiffs import tiff

KINDS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000"]


def corner_marked():
    image = Image.new("RGB", (96, 64), (240, 240, 240))
    image.paste((220, 20, 20), (0, 0, 32, 32))
    return image


def shown(data, **options):
    return np.asarray(decode(data, side=224, **options).image).astype(int)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth, colour_type, rows):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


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
def test_high_bit_depth_pictures_equal_their_8_bit_copies(bits, save):
    data = save(np.rint(np.arange(256) * (2**bits - 1) / 255).astype(np.uint16)[None])

    assert probe(data).depth_needed == bits
    assert (shown(data, bit_depth=bits) == np.arange(256)[None, :, None]).all()


def test_floats_from_0_to_1_span_black_to_white():
    assert (shown(tiff(np.float32([[0, 0.2, 1, np.nan]])))[0, :, 0] == [0, 51, 255, 0]).all()


def photo(white=65535, kind="u2"):
    return np.rint(np.asarray(scene(0, (70, 50))) * (white / 255)).astype(kind)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits", "zstd"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 7}, {"tile": (32, 32)}, {"byteorder": ">"}])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_planar_tiffs_and_bands_equal_the_interleaved_picture(compression, layout, photometric):
    options = {"photometric": photometric, "compression": compression, **layout}

    planar = tiff(np.moveaxis(photo(), 2, 0), planarconfig="separate", **options)
    interleaved = tiff(photo(), planarconfig="contig", **options)

    assert (shown(planar) == photo(255)).all()
    assert (shown(interleaved) == photo(255)).all()


@pytest.mark.parametrize(
    "samples",
    [photo(255, "f4") / 255, photo(255, "f8") / 255, photo(4095, "f8"), photo(2**32 - 1, "u4")],
)
def test_floating_point_and_32_bit_tiffs_are_read(samples):
    assert (shown(tiff(samples, photometric="rgb")) == photo(255)).all()
    assert (shown(tiff(samples[..., 0])) == photo(255)[..., :1]).all()


def test_8_bit_bands_ignore_the_bit_depth():
    data = tiff(photo(255, "u1"), photometric="minisblack", planarconfig="contig")

    assert probe(data).sample_type is None
    assert (shown(data, bit_depth=16) == photo(255)).all()


@pytest.mark.parametrize(
    "save",
    [
        lambda pair: tiff(pair, photometric="minisblack", extrasamples=["unassalpha"]),
        lambda pair: tiff(pair, photometric="minisblack", extrasamples=["assocalpha"]),
        lambda pair: tiff(pair[..., [0, 0, 0, 1]], photometric="rgb"),
        lambda pair: png(3, 1, 16, 4, b"\0" + pair.astype(">u2").tobytes()),
        lambda pair: encoded(Image.fromarray(pair[..., 0]), transparency=65535),
    ],
)
def test_high_bit_depth_transparency_is_white_and_sets_no_depth(save):
    data = save(np.uint16([[[0, 65535], [819, 65535], [65535, 0]]]))

    assert probe(data).depth_needed in (1, 10)
    assert (shown(data, bit_depth=12)[0, :, 0] == [0, 51, 255]).all()


def test_min_is_white_and_cmyk_tiffs_look_as_in_a_viewer():
    inks = np.dstack([65535 - photo(), np.zeros((50, 70), "u2")])
    planes = tiff(np.moveaxis(inks, 2, 0), photometric="separated", planarconfig="separate")

    assert (shown(planes) == photo(255)).all()
    assert (shown(tiff(inks[..., 0], photometric="miniswhite")) == photo(255)[..., :1]).all()


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_high_bit_depth_pictures_are_turned_upright(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    wide, narrow = (
        decode(encoded(Image.fromarray(grey[..., 0]), kind, exif=exif.tobytes()), side=224)
        for grey in (photo(), photo(255, "u1"))
    )

    assert wide.image.tobytes() == narrow.image.tobytes()
    assert (wide.width, wide.height) == wide.image.size == narrow.image.size


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
def test_a_truncated_high_bit_depth_tiff_is_damaged(compression):
    data = tiff(photo(), photometric="rgb", compression=compression, rowsperstrip=7)

    with pytest.raises(UnreadableImage, match="damaged"):
        probe(data[: len(data) // 2])


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("after_the_pixels", [False, True])
@pytest.mark.parametrize(
    ("kind", "name"), [(b"iCCP", b"icc\0\0"), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0")]
)
def test_a_png_with_megabytes_of_metadata_is_read(bits, after_the_pixels, kind, name):
    data = png(1, 1, bits, 2, b"\0" + b"\xff" * (3 * bits // 8))
    at = -12 if after_the_pixels else 33

    data = data[:at] + chunk(kind, name + zlib.compress(b" " * 10_000_000)) + data[at:]

    assert (shown(data) == 255).all()


def test_metadata_past_the_limit_is_refused_by_name():
    data = encoded(red(0), icc_profile=bytes(2**26 + 1))

    with pytest.raises(UnreadableImage, match="limit of 67,108,864 bytes of metadata"):
        probe(data)


@given(
    size=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    side=st.integers(2, 20),
    kind=st.sampled_from(["RGBA", "P", "I;16"]),
)
def test_decoding_by_strips_changes_no_pixel(size, side, kind):
    noise = np.random.default_rng(0).integers(0, 4096, (*size, 4), "u2")
    wide, narrow = Image.fromarray(noise[..., 0]), Image.fromarray(noise.astype("u1"))
    data = encoded(wide if kind == "I;16" else narrow.convert(kind))
    whole = decode(data, side=side)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("samples", "decode"):
            patch.setattr(f"lvad_ops.images.{module}.STRIP_PIXELS", 100)
        assert decode(data, side=side) == whole


@pytest.mark.parametrize("read", [probe, lambda data: decode(data, side=224)])
def test_an_image_that_would_not_fit_in_memory_is_refused_from_its_header(read):
    header = bytearray(tiff(np.zeros((1, 1, 3)), photometric="rgb"))
    tags = tifffile.TiffFile(io.BytesIO(header)).pages.first.tags
    for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
        struct.pack_into("<I", header, tags[name].valueoffset, 12_000)

    with pytest.raises(UnreadableImage, match="limit of 2,147,483,648 bytes of memory"):
        read(bytes(header))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_200_megapixel_jpeg_is_within_the_limits(progressive):
    data = bytearray(encoded(red(0), "JPEG", progressive=progressive))
    frame = data.index(b"\xff\xc2" if progressive else b"\xff\xc0")
    struct.pack_into(">HH", data, frame + 5, 12_240, 16_320)

    assert probe(bytes(data)).need is None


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
    assert probe(png(16_320, 12_240, 8, 2, b"")) == Probe(16_320, 12_240)


@pytest.mark.filterwarnings("ignore")
@given(kind=st.sampled_from(KINDS), at=st.floats(0, 1), junk=st.binary(max_size=8))
def test_any_damage_gives_a_picture_or_a_reason(kind, at, junk):
    data = encoded(red(0), kind)
    cut = int(at * len(data))
    try:
        outcome = decode(data[:cut] + junk + data[cut + 8 :], side=32).image.mode
    except UnreadableImage as error:
        outcome = str(error)

    assert outcome.startswith(("RGB", "damaged", "not an image", "larger", "a kind of TIFF"))
