import hashlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lvad_ops.methods import holdout
from lvad_ops.methods.calibration import calibrate, calibration_at, images_needed, screened_out
from lvad_ops.methods.roc import threshold_for_recall


@pytest.mark.parametrize(
    ("count", "threshold", "promised"),
    [(9, 9, 0.1), (19, 19, 0.05), (38, 38, 1 / 39), (99, 95, 0.05)],
)
def test_thresholds_worked_out_on_paper(count, threshold, promised):
    calibration = calibrate(np.arange(1.0, count + 1), 0.05)

    assert (calibration.threshold, calibration.promised_rate) == (threshold, promised)
    assert images_needed(0.05) == 19


@pytest.mark.parametrize("count", [22, 100, 300])
@pytest.mark.parametrize(
    "scores", [stats.norm(), stats.gumbel_r(), stats.expon(), stats.lognorm(0.5), stats.gamma(2)]
)
def test_the_promise_holds_on_average_for_skewed_scores_too(scores, count):
    made = [calibrate(each, 0.05) for each in scores.rvs((600, count), random_state=0)]

    true_rate = scores.sf([calibration.threshold for calibration in made]).mean()
    assert true_rate == pytest.approx(np.mean([each.promised_rate for each in made]), abs=0.01)
    assert true_rate < 0.056


@given(seed=st.integers(0, 999), recall=st.floats(0.01, 1))
def test_a_threshold_for_a_recall_reaches_it_and_no_higher_one_would(seed, recall):
    rng = np.random.default_rng(seed)
    good, defects = rng.normal(size=30), rng.normal(2, size=12)

    threshold = threshold_for_recall(good, defects, recall)

    found = (defects > threshold).sum()
    assert (found - 1) / 12 < recall <= found / 12 + 1e-9
    assert calibration_at(good, threshold).promised_rate > (good > threshold).sum() / 31


def test_scores_that_a_reviewer_marked_good_are_never_set_aside():
    good, marked = np.random.default_rng(0).normal(size=90), np.linspace(7, 9, 10).tolist()

    assert calibrate(good, 0.05, marked).threshold == marked[-5]
    assert calibration_at(good, 5, marked).promised_rate > 0.1


def test_screening_spares_a_long_tail_but_takes_the_faint_defects_of_a_contaminated_set():
    good = stats.expon.ppf(np.linspace(0.002, 0.998, 285))

    assert not screened_out(good).any()
    assert screened_out(np.append(good, np.linspace(3.8, 9, 15)))[-15:].all()


def test_defects_among_the_good_do_not_lift_the_threshold():
    good = np.random.default_rng(0).normal(size=45)

    mixed = calibrate(np.concatenate([good, [9, 12, 30]]), 0.05)

    assert (mixed.threshold, mixed.set_aside) == (calibrate(good, 0.05).threshold, 3)


@given(count=st.integers(holdout.MIN_IMAGES, 200), seed=st.integers(0, 999))
def test_every_role_is_filled_and_topping_up_again_adds_nothing(count, seed):
    ids = [hashlib.sha256(f"{seed} {n}".encode()).hexdigest() for n in range(count)]
    roles = {content: holdout.role_by_hash(content) for content in ids}

    extra = holdout.top_up(roles, 19)

    assert all(roles[content] == "train" for content in extra)
    filled = Counter((roles | extra).values())
    assert min(filled["gate"], filled["train"]) >= 2
    assert filled["calibration"] >= min(19, count // 4)
    assert holdout.top_up(roles | extra, 19) == {}
