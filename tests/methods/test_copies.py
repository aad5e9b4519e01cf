import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lvad_ops.images.decode import decode
from lvad_ops.methods import copies, nearest
from lvad_ops.samples.parts import draw_part
from tests.pictures import encoded, part, put, scene


def signed(files):
    pictures = [decode(f if isinstance(f, bytes) else encoded(f), side=224) for f in files]
    signatures = np.array([list(picture.signature) for picture in pictures], np.uint8)
    return signatures, np.array([min(p.image.size) for p in pictures])


def groups(files):
    return copies.group_copies(*signed(files)).tolist()


def with_noise(image, count, sigma=4):
    pixels, rng = np.asarray(image), np.random.default_rng(0)
    shots = (pixels + rng.normal(0, sigma, pixels.shape) for _ in range(count))
    return [Image.fromarray(shot.clip(0, 255).astype("u1")) for shot in shots]


def jittered(signatures, rng):
    """Sensor noise as a signature shows it, for more frames than are quick to decode."""
    return (signatures + rng.normal(0, 0.4, signatures.shape)).round().astype(np.uint8)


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
    assert groups(with_noise(draw_part(0), 30)) == list(range(30))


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
    monkeypatch.setattr(nearest, "EXACT_SEARCH_UP_TO", 100)
    rng = np.random.default_rng(0)
    originals = rng.integers(5, 250, (3000, copies.SIGNATURE_BYTES), np.uint8)
    resaved = originals[:200] + rng.integers(0, 2, (200, copies.SIGNATURE_BYTES), np.uint8)

    found = copies.group_copies(np.concatenate([originals, resaved]), np.full(3200, 200))

    assert found.tolist() == [*range(3000), *range(200)]


@pytest.mark.parametrize("picture", [scene, part])
@pytest.mark.parametrize("count", [40, 41, 200])
def test_the_frames_of_a_stuck_camera_form_one_group(picture, count):
    shots = with_noise(picture(4), count, sigma=2)
    frames = [encoded(shot, "JPEG", quality=85 + n % 4 * 3) for n, shot in enumerate(shots)]

    assert groups([*map(picture, range(60)), *frames]) == [*range(60), *[4] * count]


@pytest.mark.parametrize("exact_up_to", [100, 20_000])
def test_thousands_of_frames_form_one_group_at_a_linear_cost(monkeypatch, exact_up_to):
    monkeypatch.setattr(nearest, "EXACT_SEARCH_UP_TO", exact_up_to)
    measure, compared = copies._measure, []
    monkeypatch.setattr(copies, "_measure", lambda *a: compared.append(len(a[-1])) or measure(*a))
    rng = np.random.default_rng(0)
    photos = rng.integers(5, 250, (100, copies.SIGNATURE_BYTES), np.uint8)
    signatures = np.concatenate([photos, jittered(photos[[7] * 5000], rng)])

    found = copies.group_copies(signatures, np.full(5100, 200))

    assert found.tolist() == [*range(100), *[7] * 5000]
    assert sum(compared) < 2 * copies.NEIGHBOURS * len(signatures)


@given(st.lists(st.integers(1, 150), min_size=1, max_size=4), st.integers(0, 1000))
def test_bursts_of_any_sizes_in_any_order_group_under_their_first_frames(sizes, seed):
    rng = np.random.default_rng(seed)
    photos = rng.integers(5, 250, (20, copies.SIGNATURE_BYTES), np.uint8)
    shown = np.repeat(range(20), sizes + [1] * (20 - len(sizes)))
    # Some files are there twice.
    order = rng.permutation([*range(len(shown)), *rng.integers(len(shown), size=10)])

    found = copies.group_copies(jittered(photos[shown], rng)[order], np.full(len(order), 200))

    picks = shown[order].tolist()
    assert found.tolist() == [picks.index(pick) for pick in picks]


def test_a_burst_that_falls_into_many_tight_clusters_is_one_group():
    rng = np.random.default_rng(0)
    photos = rng.integers(9, 245, (20, copies.SIGNATURE_BYTES), np.uint8)
    encodings = photos[0] + rng.integers(-3, 4, (45, copies.SIGNATURE_BYTES))
    frames = jittered(encodings.repeat(45, axis=0), rng)

    found = copies.group_copies(np.concatenate([photos, frames]), np.full(20 + 45**2, 200))

    assert found.tolist() == [*range(20), *[0] * 45**2]


@pytest.mark.parametrize("photos", [3, 30])
@pytest.mark.parametrize("side", [24, 96])
def test_unrelated_photos_do_not_turn_parts_into_copies(side, photos):
    parts = [draw_part(seed).resize((side, side)) for seed in range(80)]

    assert groups([*parts, *map(scene, range(photos))])[:80] == groups(parts)


def test_a_few_stray_photos_do_not_turn_parts_in_a_precise_fixture_into_a_burst():
    assert groups([*with_noise(draw_part(0), 60), *map(scene, range(5))]) == list(range(65))


def test_a_slow_fade_is_no_burst():
    fade = [Image.blend(scene(100), scene(101), step / 299) for step in range(300)]

    found = groups([*fade, *map(scene, range(30))])

    assert np.bincount(found).max() < 30


def test_photos_of_one_scene_that_differ_in_one_small_place_are_not_copies(audit, source):
    board = scene(0, (640, 480))

    def with_piece(left, shade, side=12):
        photo = board.copy()
        colour = tuple(value + shade for value in board.getpixel((left, 240)))
        photo.paste(colour, (left, 234, left + side, 234 + side))
        return photo

    others = {f"{n}.png": with_piece(60 * n + 20, 120, side=26) for n in range(8)}
    photos = {"pawn.png": with_piece(300, 30), "rook.png": with_piece(300, -10)}
    again = {"pawn-again.jpg": encoded(photos["pawn.png"], "JPEG", quality=60)}

    assert audit(put(source, others | photos | again)).having("near_duplicate") == {
        "pawn-again.jpg"
    }
