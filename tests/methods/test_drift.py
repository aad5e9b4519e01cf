import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.methods import drift

CENTRES = np.random.default_rng(99).normal(size=(8, 128))


def features(kind, count, seed=0):
    noise = np.random.default_rng([kind, seed]).normal(size=(count, 128))
    return np.square((CENTRES[kind] + noise).clip(0)).astype(np.float32)


def compare(known, new):
    images = drift.KnownImages(known)
    return images.test(images.novelty(new))


@pytest.mark.parametrize(("known", "new"), [(100, 100), (100, 3), (10, 100)])
def test_without_drift_the_test_keeps_its_false_alarm_rate(known, new):
    splits = (features(0, known + new, seed) for seed in range(300))

    p_values = np.array([compare(x[:known], x[known:]).p_value for x in splits])

    assert 0.01 < (p_values < 0.05).mean() < 0.08


def test_the_effect_is_the_share_of_outliers_and_they_show_it():
    known, new = features(0, 300), np.concatenate([features(0, 160, 1), features(1, 40)])

    shift = compare(known, new)

    assert shift.p_value < 1e-5
    assert shift.excess == pytest.approx(40, abs=8)
    assert set(drift.KnownImages(known).novelty(new).argsort()[-40:]) == set(range(160, 200))


def test_outliers_among_the_known_images_do_not_hide_a_batch():
    known = np.concatenate([features(0, 85), *(features(kind, 3) for kind in range(1, 6))])

    shift = compare(known, features(7, 50))

    assert drift.is_large(shift, limit=0.9, among=150)


@given(st.integers(2, 30), st.integers(1, 30))
def test_equal_images_are_no_drift(known, new):
    same = np.tile(features(0, 1), (known + new, 1))

    shift = compare(same[:known], same[known:])

    assert shift.p_value > 0.3
    assert shift.excess == 0
