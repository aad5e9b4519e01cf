import numpy as np

from lvad_ops.methods.variants import recurs


def test_a_few_alike_outliers_are_a_variant_but_lone_ones_and_pairs_are_strays():
    rng = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 2, 3, 4], [100, 5, 2, 1, 1])
    vectors = rng.normal(size=(5, 64))[kinds] + rng.normal(size=(len(kinds), 64)) * 0.1
    vectors[:100] += rng.normal(size=(100, 64)) * 0.1

    assert recurs(vectors, kinds > 0).tolist() == (kinds == 1).tolist()
