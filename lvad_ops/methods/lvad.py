"""LVAD as a scikit-learn outlier detector."""

from __future__ import annotations

import json
import math
import os
import warnings
from dataclasses import asdict
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from lvad_ops.methods import defaults
from lvad_ops.methods.deviation import DeviationScale, signed_roots
from lvad_ops.methods.neighbourhood import Neighbourhood
from lvad_ops.methods.shells import Floats, Shells

FORMAT = 1
# Raise it when the same rows would give another model, so that audits fit theirs again.
REVISION = 3
POINTS_PER_CLUSTER = 10
# The paper's affinity needs good clusters. Votes and neighbourhoods do as well with rough ones.
ROUGH_CLUSTERING = {"init": "random", "max_iter": 3, "tol": 0}
# Below this, there are too few clusters for affinities to tell points apart.
MIN_FOR_AFFINITY = 50

_BATCH_ROWS = 2048
_FLOATS = (np.float32, np.float64)


class TooFewSamplesWarning(UserWarning):
    """The samples can be ranked, but are too few to call any an outlier."""


class LVAD(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Locally varying anomaly detection, for high-dimensional data that may hold anomalies.

    Parameters
    ----------
    method : {"neighbourhood", "paper"}, default "neighbourhood"
        "paper" scores by the affinity of Lin, Liu and Liu (ECCV 2022). "neighbourhood" takes the
        square root of each feature, lets the clusters vote for a core of trusted points, and
        scores by similarity to the nearest quarter of the core.
    n_clusters : int, default 300
        The most clusters to use. Small sets get one for every ten points.
    normalization : {"instance", "ergodic"}, default "instance"
        Subtract each vector's own mean, or the mean of all fitted values, before scaling it to
        unit length.
    threshold : float, default 4.5
        The `anomaly_score` above which a point is an outlier.
    unrelated_similarity : float, optional
        A similarity that points of other kinds seldom exceed, if it is known for these features.
        A few such points then score about 4 or more, even beside very varied ones.
    random_state : int or None, default 0
        Seeds the clustering.

    Attributes
    ----------
    method_ : str
        The method in use: "paper" gives way to "neighbourhood" on sets too small for it.
    n_distinct_ : int
        Distinct rows seen in `fit`. Copies count once, so they cannot vouch for each other.
    too_small_ : bool
        Whether there were too few of them to call any point an outlier.
    n_features_in_ : int
        The number of features seen in `fit`.
    offset_ : float
        `decision_function` is `score_samples` less this.

    Examples
    --------
    >>> import numpy as np
    >>> from lvad_ops import LVAD
    >>> rng = np.random.default_rng(0)
    >>> typical = rng.normal(size=64)
    >>> model = LVAD().fit(typical + rng.normal(0, 0.3, (100, 64)))
    >>> new = [typical, rng.normal(size=64)]
    >>> model.predict(new)
    array([ 1, -1])
    >>> model.anomaly_score(new) > model.threshold
    array([False,  True])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "method": [StrOptions(set(get_args(defaults.LVADMethod)))],
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "normalization": [StrOptions(set(get_args(defaults.Normalization)))],
        "threshold": [Interval(Real, None, None, closed="neither")],
        "unrelated_similarity": [Interval(Real, 0, 1, closed="neither"), None],
        "random_state": [Interval(Integral, 0, None, closed="left"), None],
    }

    def __init__(
        self,
        *,
        method: defaults.LVADMethod = defaults.LVAD_METHOD,
        n_clusters: int = defaults.MAX_CLUSTERS,
        normalization: defaults.Normalization = defaults.NORMALIZATION,
        threshold: float = defaults.OUTLIER_THRESHOLD,
        unrelated_similarity: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.n_clusters = n_clusters
        self.normalization = normalization
        self.threshold = threshold
        self.unrelated_similarity = unrelated_similarity
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit the model. Equal rows count once, and the order of the rows does not matter.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite features, of which a minority may be anomalies.
        y : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        self

        Warns
        -----
        TooFewSamplesWarning
            If there are under 8 distinct rows. No point is then called an outlier.
        """
        self._validate_params()
        rows = _distinct_rows(validate_data(self, X, dtype=_FLOATS, order="C"))
        self.n_distinct_ = len(rows)
        is_ergodic = self.normalization == "ergodic"
        self.grand_mean_ = float(self._compress(rows).mean()) if is_ergodic else 0.0
        points = self._normalise(rows)

        cluster_of = self._cluster(points)
        neighbourhood = Neighbourhood.fit(points, cluster_of)
        similarity = neighbourhood.similarity(points)
        self.scale_ = DeviationScale.fit(similarity, self.unrelated_similarity)

        wants_affinity = self.method == "paper" and len(points) >= MIN_FOR_AFFINITY
        shells = Shells.fit(points, cluster_of) if wants_affinity else None
        if shells is not None and len(shells.sizes):
            self.method_, self.shells_ = "paper", shells
            self.ladder_ = _ladder(shells.affinity(points), self.scale_.deviations(similarity))
        else:
            self.method_, self.neighbourhood_ = "neighbourhood", neighbourhood
        if self.too_small_:
            warnings.warn(
                f"{len(rows)} distinct samples are too few to judge, so none will be called an "
                f"outlier. At least {defaults.MIN_TO_JUDGE} are needed.",
                TooFewSamplesWarning,
                stacklevel=2,
            )
        return self

    def score_samples(self, X: ArrayLike) -> NDArray[np.float64]:
        """Score normality in scikit-learn's sense, where higher is more normal.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            The affinity for the paper's method, and otherwise minus `anomaly_score`.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=_FLOATS, reset=False)
        batches = (self._normalise(rows[batch]) for batch in gen_batches(len(rows), _BATCH_ROWS))
        if self.method_ == "paper":
            return np.concatenate([self.shells_.affinity(points) for points in batches])
        similarity = np.concatenate([self.neighbourhood_.similarity(points) for points in batches])
        return -self.scale_.deviations(similarity)

    def anomaly_score(self, X: ArrayLike) -> NDArray[np.float64]:
        """Score as an audit does, where higher is more anomalous and 0 is typical.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            Robust deviations from the fitted median, which can be compared between models.
        """
        normality = self.score_samples(X)
        return np.interp(normality, *self.ladder_) if self.method_ == "paper" else 0 - normality

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Shift `score_samples` so that the threshold lies at 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Say which rows are outliers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for outliers, and 1 for the rest.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def too_small_(self) -> bool:
        return self.n_distinct_ < defaults.MIN_TO_JUDGE

    @property
    def offset_(self) -> float:
        if self.too_small_:
            return -math.inf
        if self.method_ == "paper":
            affinities, deviations = self.ladder_[:, ::-1]
            return float(np.interp(self.threshold, deviations, affinities, left=2, right=0))
        return -self.threshold

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to the local `path`, as a safetensors file."""
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the file that `save` wrote at `path`. A newer format raises `ValueError`."""
        return cls.from_bytes(Path(path).read_bytes())

    def to_bytes(self) -> bytes:
        """The bytes of the file that `save` writes."""
        check_is_fitted(self)
        header = {
            "format": FORMAT,
            "method": self.method_,
            "params": self.get_params(),
            "scale": asdict(self.scale_),
            "fitted": {
                name: getattr(self, name)
                for name in ("n_features_in_", "n_distinct_", "grand_mean_")
            },
        }
        if self.method_ == "paper":
            arrays = {**asdict(self.shells_), "ladder": self.ladder_}
        else:
            arrays = asdict(self.neighbourhood_)
        # Parameter searches hand out NumPy scalars.
        text = json.dumps(header, default=lambda scalar: scalar.item())
        return safetensors.numpy.save({**arrays, "header": np.frombuffer(text.encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """As `load`, but from the file's bytes."""
        arrays: dict[str, Any] = safetensors.numpy.load(data)
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] > FORMAT:
            raise ValueError(f"The model has format {header['format']}. Upgrade lvad-ops.")
        model = cls(**header["params"])
        for name, value in header["fitted"].items():
            setattr(model, name, value)
        model.method_, model.scale_ = header["method"], DeviationScale(**header["scale"])
        if model.method_ == "paper":
            model.ladder_ = arrays.pop("ladder")
            model.shells_ = Shells(**arrays)
        else:
            model.neighbourhood_ = Neighbourhood(**arrays)
        return model

    def _compress(self, rows: Floats) -> Floats:
        return rows.astype(np.float64) if self.method == "paper" else signed_roots(rows, np.float64)

    def _normalise(self, rows: Floats) -> NDArray[np.float32]:
        rows = self._compress(rows)
        own_mean = self.normalization == "instance"
        rows -= rows.mean(axis=1, keepdims=True) if own_mean else self.grand_mean_
        return np.asarray(normalize(rows, copy=False), dtype=np.float32)

    def _cluster(self, points: Floats) -> NDArray[np.integer]:
        # Scoring with a stored model does not need this slow import.
        from sklearn.cluster import KMeans

        count = max(1, min(self.n_clusters, len(points) // POINTS_PER_CLUSTER))
        with warnings.catch_warnings():
            # Fewer distinct points than clusters just leaves some clusters empty.
            warnings.simplefilter("ignore", ConvergenceWarning)
            options = {} if self.method == "paper" else ROUGH_CLUSTERING
            kmeans = KMeans(count, n_init=1, random_state=self.random_state, **options)
            return np.asarray(kmeans.fit_predict(points))


def _distinct_rows(rows: Floats) -> Floats:
    """Each row once, in the order of their bytes."""
    as_bytes = rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize))).ravel()
    return np.asarray(rows[np.unique(as_bytes, return_index=True)[1]])


def _ladder(affinity: Floats, deviations: Floats) -> NDArray[np.float64]:
    """Rising affinities over the falling deviations of equal rank, of shape (2, n_steps).

    Affinity ranks well but flattens out for anomalies, so it borrows its scale. Tied points take
    the mildest of their deviations.
    """
    steps, counts = np.unique(affinity, return_counts=True)
    return np.stack([steps, np.sort(deviations)[::-1][counts.cumsum() - 1]])
