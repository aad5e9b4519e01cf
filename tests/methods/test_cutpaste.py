import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import structural_similarity

from lvad_ops.errors import InputError
from lvad_ops.methods import cutpaste
from lvad_ops.methods.ssim import ssim, ssim_after_paste
from lvad_ops.samples.parts import draw_part


@pytest.fixture(scope="module")
def parts():
    return np.stack([draw_part(seed, side=64) for seed in range(20)])


def grey(image):
    return np.asarray(Image.fromarray(np.asarray(image)).convert("F"))


def reference(first, second):
    return structural_similarity(first.astype(float), second.astype(float), data_range=255)


@given(st.integers(0, 999))
def test_ssim_agrees_with_scikit_image(seed):
    first, *others = (grey(draw_part(seed + n, side=32)) for n in range(3))

    assert ssim(first, np.stack(others)) == pytest.approx(
        [reference(first, o) for o in others], abs=1e-4
    )


@given(
    top=st.integers(0, 47),
    left=st.integers(0, 39),
    height=st.integers(1, 48),
    width=st.integers(1, 40),
)
def test_ssim_from_a_window_equals_that_of_the_whole_image(top, left, height, width):
    image, donor = (grey(draw_part(seed, side=48))[:, :40] for seed in (0, 1))
    box = np.s_[top : top + height, left : left + width]
    pasted = image.copy()
    pasted[box] = donor[box]

    assert ssim_after_paste(image, donor[box], top, left) == pytest.approx(
        reference(image, pasted), abs=1e-4
    )


@pytest.mark.parametrize("given_thresholds", [{}, {"t1": 0.8, "t2": 0.995}])
def test_conditional_samples_meet_both_conditions_and_stay_in_place(parts, given_thresholds):
    made = cutpaste.conditional(parts, 60, 0, **given_thresholds)

    assert len(made.samples) == 60
    assert given_thresholds in ({}, {"t1": made.t1, "t2": made.t2})
    assert made == cutpaste.conditional(parts, 60, 0, **given_thresholds)
    for s in made.samples:
        pair = (cutpaste._small_grey(Image.fromarray(parts[i])) for i in (s.target, s.donor))
        expected = parts[s.target].copy()
        box = np.s_[s.top : s.top + s.height, s.left : s.left + s.width]
        expected[box] = parts[s.donor][box]
        assert s.target != s.donor
        assert (s.render(parts) == expected).all()
        assert reference(*pair) >= made.t1 - 1e-4
        assert reference(grey(parts[s.target]), grey(expected)) < made.t2 + 1e-4


def test_lighting_does_not_turn_bare_background_into_a_defect():
    images = np.empty((12, 64, 64, 3), np.uint8)
    for n, image in enumerate(images):
        image[:] = 120 + 8 * n
        image[:, 8 + n % 4 : 24 + n % 3] -= 100

    assert all(sample.left < 26 for sample in cutpaste.conditional(images, 100, 0).samples)


def test_identical_images_are_explained(parts):
    with pytest.raises(InputError, match="identical"):
        cutpaste.conditional(np.repeat(parts[:1], 10, axis=0), 50, 0)


def test_images_with_no_similar_pair_are_explained():
    noise = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), dtype=np.uint8)

    with pytest.raises(InputError, match=r"No two good images are alike.*plain"):
        cutpaste.conditional(noise, 50, 0)


def test_the_search_for_an_unreachable_t2_ends(parts):
    with pytest.raises(InputError, match="Only 0 of the 20"):
        cutpaste.conditional(parts, 20, 0, t2=0.1)


@given(st.integers(0, 999))
def test_plain_samples_change_only_their_box_and_jitter_it(parts, seed):
    jittered = []
    for s in cutpaste.plain(parts, 6, seed).samples:
        pasted, box = s.render(parts), np.s_[s.top : s.top + s.height, s.left : s.left + s.width]
        cut = parts[
            s.target, s.from_top : s.from_top + s.height, s.from_left : s.from_left + s.width
        ]
        jittered.append((pasted[box] != cut).any())
        pasted[box] = parts[s.target][box]
        assert (pasted == parts[s.target]).all()
    assert any(jittered)
