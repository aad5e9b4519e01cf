import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from lvad_ops.methods.defaults import COPY_MISMATCH
from lvad_ops.methods.edits import compare
from tests.pictures import EDITS, encoded, form, scene


def thumbnail(image):
    small = image.convert("RGB")
    small.thumbnail((160, 160), Image.Resampling.BILINEAR)
    return Image.open(io.BytesIO(encoded(small, "JPEG", quality=80)))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_matched_and_named_in_either_order(edit):
    original = scene(1, (320, 240))
    pair = thumbnail(original), thumbnail(EDITS[edit](original))

    forth, back = compare(*pair), compare(*pair[::-1])

    assert max(forth.mismatch, back.mismatch) < COPY_MISMATCH
    assert forth.edits == back.edits == (edit,)
    assert forth.direction == -back.direction == (edit in ("crop", "border", "grey", "stamp"))


@given(st.integers(0, 999), st.sampled_from(Image.Transpose), st.integers(0, 12), st.integers(0, 9))
def test_any_orientation_of_a_slight_crop_matches(seed, orientation, left, bottom):
    copy = ImageOps.crop(scene(seed), (left, 0, 0, bottom)).transpose(orientation)

    assert compare(thumbnail(scene(seed)), thumbnail(copy)).mismatch < COPY_MISMATCH


@given(st.integers(0, 999))
def test_other_pictures_and_other_words_on_a_form_do_not_match(seed):
    assert compare(scene(seed), scene(seed + 1)).mismatch > 2 * COPY_MISMATCH
    assert compare(thumbnail(form(seed)), thumbnail(form(seed + 1))).has_changed


@given(*[st.tuples(st.integers(1, 160), st.integers(1, 160))] * 2, st.booleans())
def test_any_two_sizes_can_be_compared(first, second, is_blank):
    picture = Image.new("RGB", (9, 9), "white") if is_blank else scene(0)

    assert np.isfinite(compare(picture.resize(first), picture.resize(second)).mismatch)
