import hashlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.methods import holdout
from lvad_ops.methods.calibration import calibrate, images_needed


@pytest.mark.parametrize(
    ("count", "threshold", "promised"),
    [(9, 9, 0.1), (19, 19, 0.05), (38, 38, 1 / 39), (99, 95, 0.05)],
)
def test_thresholds_worked_out_on_paper(count, threshold, promised):
    calibration = calibrate(np.arange(1.0, count + 1), 0.05)

    assert (calibration.threshold, calibration.promised_rate) == (threshold, promised)
    assert images_needed(0.05) == 19


def test_the_promise_holds_on_average():
    rng = np.random.default_rng(0)
    rates = [
        (rng.normal(size=500) > calibrate(rng.normal(size=59), 0.05).threshold).mean()
        for _ in range(300)
    ]

    assert np.mean(rates) == pytest.approx(0.05, abs=0.01)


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
