import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.storage.scratch import ScratchArray


@given(st.permutations(range(9)), st.lists(st.integers(0, 8)), st.sampled_from(["u1", "f4"]))
def test_it_is_indexed_as_an_array_is(order, chosen, kind):
    rows, chosen = np.arange(27).reshape(9, 3).astype(kind), np.array(chosen, np.int64)
    with ScratchArray.temporary() as array:
        for positions in (order[:4], order[4:]):
            array.put(positions, rows[positions])

        assert len(array) == 9
        np.testing.assert_array_equal(array[chosen], rows[chosen], strict=True)
        np.testing.assert_array_equal(array[order[0]], rows[order[0]], strict=True)
        np.testing.assert_array_equal(array.read(2, 5), rows[2:7], strict=True)
