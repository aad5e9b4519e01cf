"""`audit_embeddings`, with the inputs that a notebook has."""

import gc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lvad_ops
from lvad_ops import InputError, audit_embeddings


def having(result, issue):
    return [row for row, issues in enumerate(result.to_pandas().issues) if issue in issues]


def test_findings_come_in_the_order_of_x_with_the_labels_as_given(clusters, default_home):
    X, labels = clusters
    X[17], labels[42] = np.random.default_rng(1).normal(size=64), 0
    result = audit_embeddings(X, labels)
    table = result.to_pandas()
    assert list(table.path) == [str(row) for row in range(60)]
    assert list(table.label) == list(labels)
    assert 17 in having(result, "outlier")
    assert (having(result, "label"), table.suggested_label[42]) == ([42], 1)
    assert np.array_equal(result.embeddings(), X)
    assert set(result.summary.unchecked) >= {"blurry", "near_duplicate", "leak"}
    assert "<img" not in result._repr_html_()
    assert result.similar(X[5], k=1).index[0] == 5
    assert set(result.similar(42, k=5).label) == {1}
    for query in ("nowhere", X[0, :5], np.full(64, np.nan), ["text"] * 64):
        with pytest.raises(InputError, match="vector of 64 finite numbers"):
            result.similar(query)

    report = Path(result.report)
    assert report.exists()
    del result
    gc.collect()
    assert not report.exists()
    assert not default_home.exists()


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**32 - 1))
def test_the_order_of_the_rows_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rng.integers(20, 70))
    X = rng.normal(size=(3, 32))[labels] + rng.normal(0, 0.5, (len(labels), 32))
    X[0], X[1] = X[2], rng.normal(size=32)
    paths, order = np.array([f"{row}.jpg" for row in range(len(X))]), rng.permutation(len(X))

    first = audit_embeddings(X, labels, paths=paths).to_pandas()
    second = audit_embeddings(X[order], labels[order], paths=paths[order]).to_pandas()
    pd.testing.assert_frame_equal(first.iloc[order].reset_index(drop=True), second)


def test_pandas_torch_and_integers_are_read_as_numpy_is(clusters):
    X, labels = (clusters[0] * 20).round(), clusters[1]
    expected = audit_embeddings(X, labels).to_pandas()
    index = np.arange(60)[::-1]
    for vectors, classes in [
        (X.astype(np.int16), iter(labels)),
        (pd.DataFrame(X, index=index), pd.Series(labels, index=index, dtype="category")),
        (torch.tensor(X, dtype=torch.bfloat16, requires_grad=True), torch.tensor(labels)),
        (list(torch.tensor(X)), list(torch.tensor(labels))),
    ]:
        pd.testing.assert_frame_equal(audit_embeddings(vectors, classes).to_pandas(), expected)


def test_a_missing_label_does_not_turn_the_others_into_new_classes(clusters):
    X, labels = clusters
    # One NaN makes pandas hold all of these integers as floats.
    with_gap = pd.Series([None, *labels[1:]])
    first = audit_embeddings(X, with_gap, name="set")
    assert pd.isna(first.to_pandas().label[0])
    first.decide("relabel", 0, label=0)
    first.decide("relabel", 1, label=np.float64(1))
    second = audit_embeddings(X, with_gap, name="set")
    assert {c.label: c.images for c in second.summary.classes} == {"0": 29, "1": 31}


def test_equal_rows_are_duplicates_and_leak_between_splits(clusters):
    X, labels = clusters
    X[11], X[3] = X[10], X[25]
    splits = ["train"] * 10 + ["Train"] * 10 + ["test"] * 40
    result = audit_embeddings(X, labels, splits, settings={"max_issue_shares": {"leak": 0}})
    assert (having(result, "duplicate"), having(result, "leak")) == ([3, 11], [3])
    assert set(result.to_pandas().split) == {"train", "test"}
    assert not result.accepted


def test_a_number_means_a_row_even_where_rows_have_paths(clusters, tmp_path):
    result = audit_embeddings(*clusters, paths=range(59, -1, -1))
    assert [target.path for target in result.decide("remove", 2).targets] == ["57"]
    result.export(tmp_path / "out")
    assert "57" not in set(pd.read_parquet(tmp_path / "out/clean.parquet").path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.ones(9)}, r"shape \(images, features\)"),
        ({"X": np.ones((0, 9))}, r"shape \(images, features\)"),
        ({"X": [[1, 2], [3]]}, "array of numbers"),
        ({"X": [["a", "b"]]}, "array of numbers"),
        ({"X": np.ones((3, 3), complex)}, "array of numbers"),
        ({"X": [[1, 2], [3, np.nan]]}, "Row 1 of X is not finite"),
        ({"X": [[1, 2], [3, 1e300]]}, "Row 1 of X is not finite"),
        ({"labels": [0, 1]}, "one value for each of the 3 rows"),
        ({"labels": "abc"}, "one value for each"),
        ({"labels": 3}, "one value for each"),
        ({"labels": np.int64(3)}, "one value for each"),
        ({"labels": {"a", "b", "c"}}, "one value for each"),
        ({"labels": {0: "a", 1: "a", 2: "b"}}, "one value for each"),
        ({"splits": np.eye(3)}, "one value for each"),
        ({"paths": ["a", "a", "b"]}, "no two rows alike"),
        ({"paths": ["a", None, "b"]}, "name every row"),
        ({"name": ""}, "cannot be a name"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        audit_embeddings(**{"X": np.eye(3)} | arguments)


@pytest.mark.parametrize("issue", ["blurry", "near_duplicate", "leak"])
def test_a_limit_that_cannot_be_checked_is_an_error(clusters, issue):
    with pytest.raises(InputError, match=f"{issue} cannot be checked, because"):
        audit_embeddings(*clusters, settings={"max_issue_shares": {issue: 0}})


@pytest.mark.parametrize("X", [np.zeros((12, 8)), np.ones((1, 2))])
def test_degenerate_rows_get_finite_scores(X):
    assert np.isfinite(audit_embeddings(X).to_pandas().score).all()


def test_a_name_gives_history_and_drift_can_be_accepted(clusters):
    X, labels = clusters
    assert audit_embeddings(X, labels, name="set").summary.changes is None
    grown = np.concatenate([X, np.random.default_rng(2).normal(size=(15, 64))])
    second = audit_embeddings(grown, [*labels, *[1] * 15], name="set")
    assert (second.summary.changes.added, second.accepted) == (15, False)
    assert list(second.to_pandas().arrived) == [False] * 60 + [True] * 15
    assert second.accept().to_pandas().label[0] == 0
    assert np.allclose(lvad_ops.last_audit("set").embeddings(), grown)


def test_the_embeddings_of_an_audit_give_that_audits_scores(audited):
    images = audited.to_pandas().query("status == 'ok'").reset_index(drop=True)
    rows = audit_embeddings(audited.embeddings(), images.label, paths=images.path).to_pandas()
    assert np.allclose(rows.score, images.score, atol=1e-4)
    assert np.allclose(rows.label_score, images.label_score, atol=0.1)
    assert rows.suggested_label.equals(images.suggested_label)
