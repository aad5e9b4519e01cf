import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lvad_ops.images.decode import decode
from lvad_ops.methods import copies
from lvad_ops.samples.parts import draw_part
from tests.pictures import encoded, scene


def groups(files):
    pictures = [decode(f if isinstance(f, bytes) else encoded(f), side=224) for f in files]
    signatures = np.array([list(picture.signature) for picture in pictures], np.uint8)
    return copies.group_copies(signatures, np.array([min(p.image.size) for p in pictures])).tolist()


def scaled(image, factor):
    return image.resize((round(image.width * factor), round(image.height * factor)))


@pytest.mark.parametrize("picture", [scene, draw_part])
@pytest.mark.parametrize(
    ("factor", "kind", "quality"),
    [(1, "JPEG", 90), (1, "WEBP", 80), (0.5, "JPEG", 85), (7.3, "JPEG", 75)],
)
def test_a_resaved_or_resized_copy_joins_its_original_and_no_other(picture, factor, kind, quality):
    originals = [picture(seed) for seed in range(30)]

    found = groups([*originals, encoded(scaled(originals[4], factor), kind, quality=quality)])

    assert found == [*range(30), 4]


def test_parts_in_a_precise_fixture_are_not_copies_though_they_differ_by_noise_alone():
    part, rng = np.asarray(draw_part(0)), np.random.default_rng(0)
    shots = [(part + rng.normal(0, 4, part.shape)).clip(0, 255).astype("u1") for _ in range(30)]

    assert groups(map(Image.fromarray, shots)) == list(range(30))


@pytest.mark.parametrize("others", [0, 30])
def test_the_ends_of_a_fade_are_never_in_one_group(others):
    fade = [Image.blend(scene(100), scene(101), step / 19) for step in range(20)]

    found = groups([*fade, *map(scene, range(others))])

    assert found[0] != found[19]


def test_one_pattern_in_another_colour_is_no_copy():
    luma, _, _ = scene(0).convert("YCbCr").split()
    dim = luma.point(lambda level: 90 + level // 3)
    tints = [[dim, *(Image.new("L", dim.size, c) for c in (cb, 256 - cb))] for cb in (100, 156)]

    assert groups(Image.merge("YCbCr", tint).convert("RGB") for tint in tints) == [0, 1]


def test_a_turned_file_matches_its_upright_copy():
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = encoded(scene(0).transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)

    assert groups([*map(scene, range(10)), lying])[-1] == 0


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60))
def test_equal_signatures_group_under_the_first_however_many_there_are(picks):
    distinct = np.random.default_rng(0).integers(0, 256, (13, copies.SIGNATURE_BYTES), np.uint8)

    found = copies.group_copies(distinct[picks], np.full(len(picks), 200))

    assert found.tolist() == [picks.index(pick) for pick in picks]


def test_the_index_for_large_sets_finds_the_copies_too(monkeypatch):
    monkeypatch.setattr(copies, "_EXACT_SEARCH_UP_TO", 100)
    rng = np.random.default_rng(0)
    originals = rng.integers(5, 250, (3000, copies.SIGNATURE_BYTES), np.uint8)
    resaved = originals[:200] + rng.integers(0, 2, (200, copies.SIGNATURE_BYTES), np.uint8)

    found = copies.group_copies(np.concatenate([originals, resaved]), np.full(3200, 200))

    assert found.tolist() == [*range(3000), *range(200)]
