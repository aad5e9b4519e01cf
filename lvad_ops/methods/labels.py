"""Wrong labels: of which class is an image, given its looks and how often its label errs?

The images under each label are taken as a mixture of all classes. Fitting the mixture's shares
estimates the noise, so the evidence that a flag needs falls as the noise rises.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from lvad_ops.methods import defaults
from lvad_ops.methods.deviation import DeviationScale, directions
from lvad_ops.methods.principal_axes import principal_axes

MAX_COMPONENTS = 256
# With fewer images for each component, the whitening would fit the wrong labels too.
IMAGES_PER_COMPONENT = 8
SHRINKAGE = 0.3
# Each round fits the classes without the images that the round before doubted.
ROUNDS = 4
# Classes have longer tails than a normal distribution, so their variance is widened by this,
LONG_TAILS = 1.2
# and by (1 + this / n), as that of a small class is underestimated.
SMALL_CLASS_ALLOWANCE = 8
# Each label's shares start from so many imagined images with a right label, and with a wrong one.
PRIOR_RIGHT, PRIOR_WRONG = 4.0, 0.2
# A class may have several looks. A label stands if this share of so many nearest images has it.
AGREEMENT, NEIGHBOURS = 0.7, 10
# Two classes are alike if the features tell their images apart with less than this AUROC.
ALIKE_AUROC = 0.65

_AXES_SAMPLE = 4000
_MIXTURE_STEPS = 20
_ALIKE_CANDIDATES, _ALIKE_SAMPLE = 8, 200
_SIMILARITIES_AT_ONCE = 2**23

Floats = NDArray[np.float32]
Classes = NDArray[np.int64]


@dataclass(frozen=True)
class LabelAssessment:
    """How well each of n images fits its label. Every array has the shape (n,)."""

    # Positive where the image is nearer to the class `other` than to its own.
    margin: Floats
    other: Classes
    # That the label is wrong. It is 0 for an image that fits no other class.
    probability: Floats


class LabelModel:
    """Class centres, in a space where the variation within classes is whitened.

    One product with the centres scores an image, so the cost is linear in the number of images.
    `alike` has, for each class, those that it cannot be told apart from, itself among them.
    """

    def __init__(
        self,
        features: Iterable[Floats],
        max_deviations_there: float = defaults.LABEL_DEVIATIONS_THERE,
    ) -> None:
        """Fit on the features of two or more classes, each with at least two images."""
        self._max_deviations_there = max_deviations_there
        # With thousands of classes, even a few images of each are most of a task's memory.
        classes = [directions(vectors).astype(np.float16) for vectors in features]
        self._origin, self._axes = _axes_of(classes)
        reduced = [(members - self._origin) @ self._axes for members in classes]
        self._labels = np.repeat(np.arange(len(classes)), [len(members) for members in classes])
        self._trusted = [np.ones(len(members), bool) for members in classes]
        self._fit_classes(reduced)
        self.alike = self._find_alike()
        for _ in range(ROUNDS - 1):
            self._trusted = [self._still_trusted(own) for own in range(len(classes))]
            self._fit_classes(reduced)

        self._sample = np.concatenate(self._points)
        self._means, self._scales = [], []
        for members, trusted in zip(classes, self._trusted, strict=True):
            kept, count = members[trusted].astype(np.float32), trusted.sum()
            mean = kept.mean(axis=0)
            self._means.append(mean)
            self._scales.append(DeviationScale.fit((kept @ mean * count - 1) / (count - 1)))

    def judge(self, vectors: Floats, own: int, start: int = 0) -> LabelAssessment:
        """Assess images of the class `own`, from its image number `start` on.

        The class's first images must be those that it was fitted on.
        """
        members = directions(vectors)
        points = normalize((members - self._origin) @ self._axes @ self._whitening)
        found = self._assess(self._distances(points, own, start), own)
        # Only a likely error is worth the closer look, and only it can be flagged.
        suspects = np.flatnonzero(found.probability > defaults.LEAST_LABEL_PROBABILITY)
        for row in suspects:
            other = found.other[row]
            there = self._scales[other].deviations(members[row] @ self._means[other])
            found.probability[row] *= there < self._max_deviations_there
        step = max(1, _SIMILARITIES_AT_ONCE // len(self._sample))
        for first in range(0, len(suspects), step):
            rows = suspects[first : first + step]
            found.probability[rows] *= ~self._is_among_its_own(points[rows], own)
        return found

    def _fit_classes(self, reduced: list[Floats]) -> None:
        """Whiten and place the classes, by their trusted images."""
        trusted = [points[mask] for points, mask in zip(reduced, self._trusted, strict=True)]
        within = np.concatenate([points - points.mean(axis=0) for points in trusted])
        variances, turn = np.linalg.eigh(within.T @ within / len(within))
        self._whitening = turn / np.sqrt(variances.clip(0) + SHRINKAGE * variances.mean() + 1e-9)
        self._points = [normalize(points @ self._whitening) for points in reduced]
        trusted = [points[mask] for points, mask in zip(self._points, self._trusted, strict=True)]
        self._centres = np.stack([points.mean(axis=0) for points in trusted])
        self._lengths = np.square(self._centres).sum(axis=1)
        # What matters is how far images stray towards other classes, and not in all directions.
        strays = []
        for own, points in enumerate(self._points):
            nearest = self._distances(points, own, 0).argmin(axis=1)
            found, inverse = np.unique(nearest, return_inverse=True)
            rivals = np.array([self._nearest_classes(each, 1)[0] for each in found])[inverse]
            towards = normalize(self._centres[rivals] - self._centres[nearest])
            strays.append(((points - self._centres[nearest]) * towards).sum(axis=1))
        self._variance = LONG_TAILS * np.square(np.concatenate(strays)).mean() + 1e-9

    def _nearest_classes(self, own: int, count: int) -> Classes:
        squared = self._lengths - 2 * self._centres @ self._centres[own]
        squared[own] = np.inf
        count = min(count, len(squared) - 1)
        return np.argpartition(squared, count - 1)[:count]

    def _distances(self, points: Floats, own: int, start: int) -> Floats:
        """Squared distances to all centres. An image is left out of the centre that it shaped."""
        squared: Floats = 1 + self._lengths - 2 * points @ self._centres.T
        count = self._trusted[own].sum()
        fitted = np.flatnonzero(self._trusted[own][start : start + len(points)])
        # That moves a mean of n to n / (n - 1) as far.
        squared[fitted, own] *= (count / (count - 1)) ** 2
        return squared

    def _likelihoods(self, squared: Floats, own: int) -> Floats:
        """Of each class, up to a factor for each image. Classes like `own` count as it."""
        squared, alike = squared.copy(), self.alike[own]
        nearest = squared[:, alike].min(axis=1)
        squared[:, alike] = np.inf
        squared[:, own] = nearest
        variance = self._variance * (1 + SMALL_CLASS_ALLOWANCE / len(self._points[own]))
        return np.asarray(np.exp((squared.min(axis=1, keepdims=True) - squared) / (2 * variance)))

    def _shares(self, own: int) -> Floats:
        """How much of what is labelled `own` each class makes up, by expectation-maximisation."""
        likelihoods = self._likelihoods(self._distances(self._points[own], own, 0), own)
        prior = np.full(len(self._centres), PRIOR_WRONG / (len(self._centres) - 1), np.float32)
        prior[own] = PRIOR_RIGHT
        shares = prior / prior.sum()
        for _ in range(_MIXTURE_STEPS):
            counts = prior + shares * (1 / (likelihoods @ shares) @ likelihoods)
            shares = counts / counts.sum()
        return np.asarray(shares)

    def _assess(self, squared: Floats, own: int) -> LabelAssessment:
        posterior = normalize(self._likelihoods(squared, own) * self._shares(own), "l1")
        probability, to_own = 1 - posterior[:, own], squared[:, own].copy()
        posterior[:, own], squared[:, own] = -1, np.inf
        return LabelAssessment(to_own - squared.min(axis=1), posterior.argmax(axis=1), probability)

    def _still_trusted(self, own: int) -> NDArray[np.bool_]:
        """A class keeps at least its better half, so that it cannot dissolve into the others."""
        points = self._points[own]
        doubt = self._assess(self._distances(points, own, 0), own).probability
        trusted = doubt < 0.5
        trusted[doubt.argsort(kind="stable")[: max(2, len(points) // 2)]] = True
        return trusted

    def _find_alike(self) -> list[list[int]]:
        """Likeness is not passed on: each age may be like the next, but not like all."""

        def leaning(own: int, other: int) -> Floats:
            """How much nearer the images of `own` are to `other`, each left out of its centre."""
            points, count = self._points[own][:_ALIKE_SAMPLE], len(self._points[own])
            to_own, to_other = (
                np.square(points - self._centres[c]).sum(axis=1) for c in (own, other)
            )
            return np.asarray(to_own * (count / (count - 1)) ** 2 - to_other)

        alike = [{own} for own in range(len(self._centres))]
        for own in range(len(alike)):
            for other in self._nearest_classes(own, _ALIKE_CANDIDATES).tolist():
                if (leaning(own, other)[:, None] < -leaning(other, own)).mean() < ALIKE_AUROC:
                    alike[own].add(other)
                    alike[other].add(own)
        return [sorted(each) for each in alike]

    def _is_among_its_own(self, points: Floats, own: int) -> NDArray[np.bool_]:
        # The nearest of all may be the image itself.
        count = min(NEIGHBOURS + 1, len(self._sample))
        nearest = np.argpartition(-points @ self._sample.T, count - 1, axis=1)[:, :count]
        agreeing = np.isin(self._labels[nearest], self.alike[own]).sum(axis=1)
        return np.asarray(agreeing > AGREEMENT * count)


def _axes_of(classes: list[NDArray[np.float16]]) -> tuple[Floats, Floats]:
    step = -(-sum(map(len, classes)) // _AXES_SAMPLE)
    spaced = [members[number % step :: step] for number, members in enumerate(classes)]
    sample = np.concatenate(spaced, dtype=np.float32)
    return principal_axes(sample, min(MAX_COMPONENTS, max(2, len(sample) // IMAGES_PER_COMPONENT)))
