import numpy as np
import pytest

from lvad_ops.methods.labels import LabelModel
from tests.methods.test_drift import CENTRES, features


def flags(classes):
    model = LabelModel(classes)
    return [model.judge(vectors, own).probability > 0.5 for own, vectors in enumerate(classes)]


def around(centre, count, seed):
    noise = np.random.default_rng(seed).normal(size=(count, 128))
    return np.square((centre + noise).clip(0)).astype(np.float32)


def test_a_misfiled_image_gets_its_true_class_and_an_outlier_gets_none():
    first = np.concatenate([features(0, 60), features(2, 3, seed=1), features(5, 3)])

    assessment = LabelModel([first, features(1, 60), features(2, 60)]).judge(first, own=0)

    assert np.flatnonzero(assessment.probability > 0.5).tolist() == [60, 61, 62]
    assert assessment.other[60:63].tolist() == [2, 2, 2]
    assert sorted(assessment.margin.argsort()[-3:]) == [60, 61, 62]


@pytest.mark.parametrize("wrong", [0, 10, 30, 60])
def test_the_flags_and_the_estimate_follow_the_noise(wrong):
    # The classes overlap, so that no fixed cut suits all amounts.
    centres = CENTRES[0] + 0.35 * CENTRES[1:4]
    first = np.concatenate([around(centres[0], 200 - wrong, 0), around(centres[1], wrong, 1)])
    model = LabelModel([first, around(centres[1], 200, 2), around(centres[2], 200, 3)])

    probability = model.judge(first, 0).probability

    assert probability.sum() == pytest.approx(wrong, abs=3 + 0.2 * wrong)
    assert (probability[: 200 - wrong] > 0.5).sum() <= 3
    assert (probability[200 - wrong :] > 0.5).sum() >= 0.7 * wrong


def test_classes_that_hold_the_same_thing_are_alike_and_spare_each_other():
    classes = [*(features(0, 100, seed) for seed in range(3)), features(1, 100)]

    assert LabelModel(classes).alike == [[0, 1, 2]] * 3 + [[3]]
    assert not np.any(flags(classes))


def test_grades_that_shade_into_each_other_are_not_all_alike():
    grades = [around(CENTRES[0] + 0.04 * step * CENTRES[1], 80, step) for step in range(16)]

    assert max(LabelModel(grades).alike[0]) < 8


def test_a_second_look_of_a_class_is_not_taken_for_the_class_that_it_resembles():
    second_look = around(CENTRES[1] + 0.6 * CENTRES[2], 40, 0)

    assert flags([np.concatenate([features(0, 160), second_look]), features(1, 200)])[0].sum() <= 2


def test_batches_do_not_change_an_assessment():
    first = np.concatenate([features(0, 50), features(1, 5, seed=1)])
    model = LabelModel([first[:40], features(1, 60)])

    parts = [model.judge(first[start : start + 11], 0, start).margin for start in range(0, 55, 11)]

    np.testing.assert_allclose(np.concatenate(parts), model.judge(first, 0).margin, atol=1e-5)


def test_equal_images_have_finite_margins_and_right_labels():
    same = np.ones((10, 16), np.float32)

    assert np.isfinite(LabelModel([same, same]).judge(same, 0).margin).all()
    assert not np.any(flags([same, same]))
