from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.images.depth import DEPTHS, Need, choose_depths, depths_meant_by


def needs(sample_type):
    need = st.builds(
        Need, st.just(sample_type), st.sampled_from(DEPTHS), st.sampled_from((0, *DEPTHS))
    )
    return st.dictionaries(need, st.integers(1, 50), min_size=1, max_size=6)


@pytest.mark.parametrize(
    ("images", "shown"),
    [
        ({(8, 0): 50, (12, 0): 50}, [12, 12]),  # dark frames stay dark
        (
            {(12, 0): 10, (16, 12): 2},
            [12, 16],
        ),  # a minority does not darken the rest
        ({(8, 12): 5}, [12]),  # dark frames that replace the rest stay dark
        ({(8, 0): 1, (12, 0): 10, (8, 12): 90}, [12, 12, 12]),  # as do those that outnumber it
        ({(12, 0): 10, (12, 16): 10}, [12, 12]),  # the files that raised the floor are gone
    ],
)
def test_the_depth_that_each_image_is_shown_at(images, shown):
    images = {Need("integer", *need): count for need, count in images.items()}

    assert list(choose_depths(images).shown.values()) == shown


@given(needs("integer"), needs("float"), st.sampled_from((None, *DEPTHS)))
def test_sample_types_never_affect_each_other(integers, floats, bit_depth):
    def shown(images):
        return choose_depths(images, depths_meant_by(bit_depth, images)).shown

    assert shown(integers | floats) == shown(integers) | shown(floats)


@given(needs("integer"))
def test_nothing_is_clipped_and_a_second_scan_changes_nothing(images):
    first = choose_depths(images)
    kept = {need: need._replace(floor=first.floors[need]) for need in images}
    again = Counter()
    for need, count in images.items():
        again[kept[need]] += count

    assert all(depth >= need.depth for need, depth in first.shown.items())
    assert {need: choose_depths(again).shown[kept[need]] for need in images} == first.shown
