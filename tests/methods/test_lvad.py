import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from lvad_ops import LVAD
from lvad_ops.methods.deviation import DeviationScale
from lvad_ops.methods.lvad import TooFewSamplesWarning
from lvad_ops.methods.neighbourhood import Neighbourhood, votes
from lvad_ops.methods.shells import Shells

METHODS = ["neighbourhood", "paper"]
pytestmark = pytest.mark.filterwarnings("ignore::lvad_ops.methods.lvad.TooFewSamplesWarning")


def blob(count, centre_seed, spread=0.5, width=64, seed=0):
    centre = np.random.default_rng(centre_seed).normal(size=width)
    return centre + spread * np.random.default_rng([seed, centre_seed, 1]).normal(
        size=(count, width)
    )


def outliers(count):
    return np.random.default_rng(99).normal(size=(count, 64))


def literal_affinity(x, points, cluster_of):
    """Eq. 12 and 15-17 with the three departures of docs/methods.md, one number at a time."""
    total = 0.0
    for j in set(cluster_of):
        members = [p for p, c in zip(points, cluster_of, strict=True) if c == j]
        others = [p for p, c in zip(points, cluster_of, strict=True) if c != j]
        if len(members) <= 10:
            continue
        centre = [statistics.fmean(column) for column in zip(*members, strict=True)]
        inside = [math.dist(p, centre) for p in members]
        outside = [math.dist(p, centre) for p in others]
        radius, deviation = statistics.fmean(inside), statistics.pstdev(inside)
        share = sum(d - radius < 3 * deviation for d in inside + outside) / len(points)
        ratio = min((1 - share) / share, 100)
        d = math.dist(x, centre)
        f_in = sum(other <= d for other in inside) / len(inside)
        f_out = sum(other <= d for other in outside) / len(outside)
        total += len(members) / len(points) * (f_in + 1e-9) / (f_in + 1e-9 + f_out * ratio)
    return total


@given(seed=st.integers(0, 1000))
def test_shells_equal_the_literal_formulas_for_any_clustering(seed):
    rng = np.random.default_rng(seed)
    cluster_of = rng.permutation(np.repeat([0, 1, 2, 3], [20, 11, 10, 3]))
    points = rng.normal(size=(44, 6)) + 2 * rng.normal(size=(4, 6))[cluster_of]
    queries = np.concatenate([points[:8], 3 * rng.normal(size=(4, 6))])

    expected = [literal_affinity(x, points.tolist(), cluster_of.tolist()) for x in queries]

    assert_allclose(Shells.fit(points, cluster_of).affinity(queries), expected, atol=1e-9)


@pytest.mark.parametrize("normalization", ["instance", "ergodic"])
def test_the_papers_method_equals_the_literal_formulas(normalization):
    sizes = [30, 22, 8]
    fitted = 3 + np.concatenate([blob(size, j, spread=0.2) for j, size in enumerate(sizes)])
    queries = np.concatenate([fitted, 3 + blob(3, 0, seed=1), outliers(3)])

    def normalised(x):
        centred = x - (x.mean() if normalization == "instance" else fitted.mean())
        return (centred / math.hypot(*centred)).tolist()

    points, cluster_of = [normalised(x) for x in fitted], np.repeat([0, 1, 2], sizes).tolist()
    expected = [literal_affinity(normalised(x), points, cluster_of) for x in queries]

    model = LVAD(method="paper", n_clusters=3, normalization=normalization).fit(fitted)
    assert_allclose(model.score_samples(queries), expected, atol=1e-9)


def test_similarity_is_the_mean_cosine_to_the_nearest_others():
    angles = np.radians(np.arange(12) * 5.0)
    core = np.stack([np.cos(angles), np.sin(angles)], axis=1)

    similarity = Neighbourhood(core, np.ones(12, int)).similarity(core[:1])

    assert_allclose(similarity, np.cos(angles[1:9]).mean(), rtol=1e-6)


def test_each_cluster_votes_by_rank_with_the_weight_of_its_members():
    angles = np.radians([0, 10, 30, 80, 90])
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    ranks = np.array([[1, 0, 2, 3, 4], [4, 3, 2, 0, 1], [4, 3, 2, 1, 0]])

    expected = np.array([3, 1, 1]) / 5 @ (1 - ranks / 3.5).clip(0)

    assert_allclose(votes(points, np.array([0, 0, 0, 1, 2])), expected)


def test_a_tight_group_of_outliers_does_not_become_the_norm():
    data = np.concatenate([blob(400, 0, spread=1.0), blob(100, 1, spread=0.2)])

    assert roc_auc_score(np.arange(500) >= 400, LVAD().fit(data).anomaly_score(data)) > 0.99


@parametrize_with_checks([LVAD(), LVAD(normalization="ergodic"), LVAD(method="paper")])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [8, 15, 40, 60, 400])
def test_an_outlier_ranks_last_and_is_the_only_one_flagged(method, count):
    data = np.concatenate([blob(count, 0, spread=0.3), outliers(1)])
    model = LVAD(method=method).fit(data)

    assert np.argmin(model.score_samples(data)) == count
    assert np.flatnonzero(model.predict(data) == -1).tolist() == [count]
    assert_array_equal(model.predict(data) == -1, model.anomaly_score(data) > model.threshold)


def test_the_threshold_is_no_fixed_share():
    for count in (0, 5, 40):
        data = np.concatenate([blob(300, 0, spread=0.3), outliers(count)])
        assert (LVAD().fit_predict(data) == -1).sum() == count


def test_a_model_of_clean_data_flags_new_outliers():
    model = LVAD().fit(blob(400, 0, spread=0.3))

    assert (model.predict(blob(50, 0, spread=0.3, seed=1)) == 1).all()
    assert (model.predict(outliers(50)) == -1).all()


def test_several_kinds_of_normal_are_all_normal():
    data = np.concatenate([*(blob(150, kind) for kind in range(3)), outliers(10)])
    model = LVAD().fit(data)

    assert roc_auc_score(np.arange(460) >= 450, model.anomaly_score(data)) > 0.99
    assert (model.predict(data[:450]) == 1).all()


def test_a_set_too_small_is_ranked_and_says_so():
    data = np.concatenate([blob(4, 0), outliers(1)])
    with pytest.warns(TooFewSamplesWarning, match="5 distinct samples are too few"):
        model = LVAD().fit(data)

    assert np.argmax(model.anomaly_score(data)) == 4
    assert (model.predict(data) == 1).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "data", [np.zeros((80, 9)), np.ones((1, 9)), np.outer(range(80), range(9))]
)
def test_equal_directions_give_finite_scores_and_few_outliers(method, data):
    model = LVAD(method=method).fit(data)

    assert np.isfinite(model.anomaly_score(data)).all()
    assert (model.predict(data) == -1).sum() <= 1


@pytest.mark.parametrize("method", METHODS)
@given(seed=st.integers(0, 1000), count=st.integers(1, 120))
def test_order_copies_batches_and_saving_change_no_score(method, seed, count):
    rng = np.random.default_rng(seed)
    data = blob(count, seed).astype(np.float32)
    expected = LVAD(method=method).fit(data).anomaly_score(data)

    shuffled = rng.permutation(np.concatenate([data, np.repeat(data[:1], 20, axis=0)]))
    model = LVAD.from_bytes(LVAD(method=method).fit(shuffled).to_bytes())
    one_by_one = [model.anomaly_score(row[None])[0] for row in data[:5]]

    assert_allclose(model.anomaly_score(data), expected, atol=1e-9)
    assert_allclose(one_by_one, expected[:5], atol=1e-9)


def test_a_saved_model_keeps_its_method_and_parameters(tmp_path):
    model = LVAD(method="paper", threshold=np.float32(3)).fit(blob(100, 0))
    model.save(tmp_path / "model.safetensors")

    loaded = LVAD.load(tmp_path / "model.safetensors")

    assert (loaded.method_, loaded.offset_) == ("paper", model.offset_)
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("level", [0, 0.1, 254.1, 255])
def test_a_blank_row_is_an_outlier_even_among_varied_ones(method, level):
    varied = np.vstack([blob(400, 0, spread=1.0), outliers(8)])
    model = LVAD(method=method, n_clusters=10).fit(varied)

    assert model.predict(np.full((1, 64), level)) == -1


@pytest.mark.parametrize(("unrelated", "flagged"), [(10, True), (80, False)])
def test_a_few_unrelated_points_stand_out_from_varied_ones_but_a_mixture_does_not(
    unrelated, flagged
):
    similarity = np.r_[np.geomspace(0.22, 0.7, 200), np.full(unrelated, 0.12)]

    assert DeviationScale.fit(similarity).deviations(similarity).max() < 4
    deviations = DeviationScale.fit(similarity, unrelated=0.2).deviations(similarity)
    assert (deviations > 4).tolist() == [False] * 200 + [flagged] * unrelated
