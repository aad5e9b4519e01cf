"""Wrong labels: does an image fit another class clearly better than its own?"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from lvad_ops.methods import defaults
from lvad_ops.methods.deviation import DeviationScale, directions
from lvad_ops.methods.robust import median_and_spread

MAX_COMPONENTS = 256
# With fewer images for each component, the whitening would fit the wrong labels too.
IMAGES_PER_COMPONENT = 8
SHRINKAGE = 0.3
# The spread of a small class is often underestimated, so it is widened by (1 + this / n).
SMALL_CLASS_ALLOWANCE = 8

_AXES_SAMPLE = 10_000

Floats = NDArray[np.float32]
Classes = NDArray[np.int64]


@dataclass(frozen=True)
class LabelAssessment:
    """How well each of n images fits its label. Every array has the shape (n,)."""

    # Positive where the image is nearer to the class `other` than to its own.
    margin: Floats
    other: Classes
    wrong: NDArray[np.bool_]


class LabelModel:
    """Class centres, in a space where the variation within classes is whitened.

    One product with the centres scores an image, so the cost is linear in the number of images.
    """

    def __init__(
        self,
        features: Iterable[Floats],
        min_crossing: float = defaults.LABEL_CROSSING,
        min_deviations: float = defaults.LABEL_DEVIATIONS,
        max_deviations_there: float = defaults.LABEL_DEVIATIONS_THERE,
    ) -> None:
        """Fit on the features of two or more classes, each with at least two images."""
        self._min_crossing, self._max_deviations_there = min_crossing, max_deviations_there
        classes = [directions(vectors) for vectors in features]
        self._sizes = np.array([len(members) for members in classes])
        self._means = np.stack([members.mean(axis=0) for members in classes])
        self._fit_axes(classes)
        whitened = [self._whiten(members) for members in classes]
        self._centres = np.stack([points.mean(axis=0) for points in whitened])

        self._high_margins, self._scales = [], []
        for own, (members, points) in enumerate(zip(classes, whitened, strict=True)):
            median, spread = median_and_spread(self._margins(points, own, len(points))[0])
            spread *= 1 + SMALL_CLASS_ALLOWANCE / len(points)
            # Where the features cannot tell most of a class from the others, no label is flagged.
            self._high_margins.append(median + min_deviations * spread if median < 0 else np.inf)
            to_the_rest = (members @ self._means[own] * len(members) - 1) / (len(members) - 1)
            self._scales.append(DeviationScale.fit(to_the_rest))

    def judge(self, vectors: Floats, own: int, fitted: int) -> LabelAssessment:
        """Assess images labelled with the class `own`. The first `fitted` were used in fitting."""
        members = directions(vectors)
        margin, other = self._margins(self._whiten(members), own, fitted)
        apart = np.square(self._centres[own] - self._centres[other]).sum(axis=1)
        wrong = margin > np.maximum(self._min_crossing * apart, self._high_margins[own])
        for row in np.flatnonzero(wrong):
            there = self._scales[other[row]].deviations(members[row] @ self._means[other[row]])
            wrong[row] = there < self._max_deviations_there
        return LabelAssessment(margin, other, wrong)

    def _fit_axes(self, classes: list[Floats]) -> None:
        self._origin = self._means.mean(axis=0)
        step = -(-self._sizes.sum() // _AXES_SAMPLE)
        sample = np.concatenate([members[::step] for members in classes]) - self._origin
        count = min(MAX_COMPONENTS, sample.shape[1], max(2, len(sample) // IMAGES_PER_COMPONENT))
        axes = randomized_svd(sample, count, n_iter=2, random_state=0)[2].T
        within = np.concatenate([(members - members.mean(axis=0)) @ axes for members in classes])
        variances, turn = np.linalg.eigh(within.T @ within / len(within))
        self._axes = axes @ (
            turn / np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-9)
        )

    def _whiten(self, members: Floats) -> Floats:
        return np.asarray(normalize((members - self._origin) @ self._axes))

    def _margins(self, points: Floats, own: int, fitted: int) -> tuple[Floats, Classes]:
        """Squared distance to the own centre less that to the nearest other, and that class."""
        squared = 1 + np.square(self._centres).sum(axis=1) - 2 * points @ self._centres.T
        to_own = squared[:, own].copy()
        # An image is left out of its own centre, which moves a mean of n to n / (n - 1) as far.
        to_own[:fitted] *= (self._sizes[own] / (self._sizes[own] - 1)) ** 2
        squared[:, own] = np.inf
        return to_own - squared.min(axis=1), squared.argmin(axis=1)
