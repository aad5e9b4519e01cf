import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.methods import nearest


@given(st.integers(60, 300), st.integers(1, 50), st.booleans())
def test_neighbours_are_distinct_in_order_and_at_their_true_distances(count, wanted, is_exact):
    vectors = np.random.default_rng(count).normal(size=(count, 8)).astype(np.float32)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "EXACT_SEARCH_UP_TO", count if is_exact else 0)
        distances, found = nearest.NearestIndex(vectors).search(vectors, wanted)

    assert found[:, 0].tolist() == list(range(count))
    for query, row, numbers in zip(vectors, distances, found, strict=True):
        real = numbers[numbers >= 0]
        assert len(set(real)) == len(real)
        expected = np.sort(np.linalg.norm(vectors[real] - query, axis=1))
        np.testing.assert_allclose(row[: len(real)], expected, atol=5e-3)
