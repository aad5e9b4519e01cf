import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lvad_ops.methods.regions import find_regions

SIDES = st.integers(1, 900)


@given(arrays(np.float32, (5, 7), elements=st.floats(-3, 9, width=32)), SIDES, SIDES)
def test_no_region_is_empty_and_the_boxes_hold_the_mask_tightly(heatmap, width, height):
    mask, boxes = find_regions(heatmap, (width, height))

    assert mask.shape == (height, width)
    assert sum(box.area for box in boxes) == mask.sum() > 0
    outside = mask.copy()
    for box in boxes:
        place = np.s_[box.y : box.y + box.height, box.x : box.x + box.width]
        inside, outside[place] = mask[place], False
        assert inside.shape == (box.height, box.width)
        assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))
    assert not outside.any()


def test_a_faint_defect_beside_a_strong_one_has_its_own_box_after_it():
    heatmap = np.zeros((10, 10))
    heatmap[1, 2], heatmap[7, 6] = 1.5, 9

    _, (strong, faint) = find_regions(heatmap, (1000, 500))

    for box, centre in ((strong, (650, 375)), (faint, (250, 75))):
        np.testing.assert_allclose((box.x + box.width / 2, box.y + box.height / 2), centre, atol=3)
    assert 90 <= strong.width <= 110
