import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from lvad_ops.methods.neighbour_map import neighbour_map


def test_groups_stay_together_also_where_the_first_two_axes_mix_them():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(6), 50)
    centres = rng.normal(size=(6, 32)) * (np.arange(32) > 1)

    places = neighbour_map(normalize(centres[groups] + rng.normal(0, 0.4, (300, 32))))

    nearest = NearestNeighbors().fit(places).kneighbors(return_distance=False)
    assert (groups[nearest] == groups[:, None]).mean() > 0.95


@given(st.integers(0, 12), st.booleans())
def test_any_few_points_get_places_on_the_map(count, are_equal):
    points = np.ones((count, 4)) if are_equal else np.random.default_rng(0).normal(size=(count, 4))

    places = neighbour_map(points.astype(np.float32))

    assert places.shape == (count, 2)
    assert ((places >= 0) & (places <= 1)).all()
