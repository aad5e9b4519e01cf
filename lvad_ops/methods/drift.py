"""Do new images lie further from the known ones than those lie from each other?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from lvad_ops.methods.defaults import CORE_SHARE, MIN_TO_JUDGE
from lvad_ops.methods.deviation import DeviationScale, directions
from lvad_ops.methods.quality import FAULTS

# Wide enough that a few similar shots of one scene do not make the known images look tight.
NEIGHBOURS = 20
# A new image is unfamiliar if it is further out than this share of the known ones,
FAMILIAR_SHARE = 0.95
# with that held between these deviations. The first ignores the slightest changes on a production
# line. The second keeps outliers among the known images from making everything familiar.
FAMILIAR_DEVIATIONS = (1.5, 3.0)
# The least novelty of a picture that is dark, bright, blurry or blank beside the known ones.
FAULTY_DEVIATIONS = 4.0
# Drift that stops a pipeline must be surer than drift that is reported,
LARGE_FALSE_ALARM_RATE = 0.001
# and more than a few images, which the other checks deal with one by one.
MIN_LARGE_IMAGES = 10
# A handful of images can never be that sure, and no other check judges so few.
HANDFUL_FALSE_ALARM_RATE = 0.01


Floats = NDArray[np.float64]
# Each measure of picture quality, with a value for each image.
Measures = Mapping[str, ArrayLike]


@dataclass(frozen=True)
class Shift:
    """The outcome of testing some new images against the known ones."""

    known: int
    new: int
    # Unfamiliar new images beyond those that chance gives.
    excess: float
    p_value: float

    @property
    def effect(self) -> float:
        """The share of the new images that are unlike the known ones."""
        return min(self.excess / self.new, 1)


class KnownImages:
    """The images that new ones are compared with."""

    def __init__(
        self, features: NDArray[np.float32], suspect: int = 0, measures: Measures | None = None
    ) -> None:
        """`features` has the shape (n, width), with n of at least two.

        The last `suspect` images are ranked with the rest, but make no other look familiar.
        """
        points = directions(features).astype(np.float64)
        self._trusted = points[: max(len(points) - suspect, 2)]
        self._quality_limits = {
            fault: fault.limit(np.asarray(measures[fault.measure]))
            for fault in FAULTS.values()
            if measures is not None
        }
        similarity = self._similarity(points, are_known=True)
        self._scale = DeviationScale.fit(similarity)
        self._novelty = self._with_faults(self._scale.deviations(similarity), measures)
        usual = np.quantile(self._novelty, FAMILIAR_SHARE, method="higher")
        self.unfamiliar_above = float(np.clip(usual, *FAMILIAR_DEVIATIONS))

    def novelty(self, features: NDArray[np.float32], measures: Measures | None = None) -> Floats:
        """How far each new image lies from the known ones, in their robust deviations."""
        similarity = self._similarity(directions(features).astype(np.float64))
        return self._with_faults(self._scale.deviations(similarity), measures)

    def test(self, novelty: Floats) -> Shift:
        """Test whether new images of this novelty lie further out than the known ones."""
        by_chance = (self._novelty > self.unfamiliar_above).mean()
        unfamiliar = (novelty > self.unfamiliar_above).sum()
        return Shift(
            known=len(self._novelty),
            new=len(novelty),
            excess=float((unfamiliar - by_chance * len(novelty)) / (1 - by_chance)),
            p_value=_savage_test(np.concatenate([self._novelty, novelty]), len(self._novelty)),
        )

    def _similarity(self, points: Floats, are_known: bool = False) -> Floats:
        # Rounded, so that equal images tie.
        cosines = (points @ self._trusted.T).round(9)
        if are_known:
            np.fill_diagonal(cosines, -np.inf)
        nearest = min(NEIGHBOURS, len(self._trusted) // 2)
        return np.asarray(np.partition(cosines, -nearest)[:, -nearest:].mean(axis=1))

    def _with_faults(self, novelty: Floats, measures: Measures | None) -> Floats:
        """Features are trained to overlook blur and exposure, so a bad picture hardly moves."""
        for fault, limit in self._quality_limits.items():
            if measures is not None:
                faulty = np.asarray(measures[fault.measure]) < limit
                novelty[faulty] = novelty[faulty].clip(FAULTY_DEVIATIONS)
        return novelty


def combine(shifts: Sequence[Shift]) -> Shift:
    """Join classes by Stouffer's method, each weighted by how much its sizes can show."""
    weights = [(1 / shift.known + 1 / shift.new) ** -0.5 for shift in shifts]
    p_values = np.clip([shift.p_value for shift in shifts], 1e-300, 1 - 1e-9)
    return Shift(
        known=sum(shift.known for shift in shifts),
        new=sum(shift.new for shift in shifts),
        excess=max(0, sum(shift.excess for shift in shifts)),
        p_value=float(stats.combine_pvalues(p_values, "stouffer", weights).pvalue),
    )


def is_large(shift: Shift, limit: float, among: int, tests: int = 1) -> bool:
    """Whether a shift fails the gate, as one of several `tests` and `among` so many images.

    The false-alarm rate is split between the test of the whole and those of the classes.
    """
    sure = shift.p_value * tests < LARGE_FALSE_ALARM_RATE / 2
    # Past the share that LVAD's core leaves out, even a few images are no longer found one by one.
    many = shift.excess >= min(MIN_LARGE_IMAGES, (1 - CORE_SHARE) * among)
    return sure and many and shift.effect > limit


def is_large_overall(shift: Shift, limit: float, images: int) -> bool:
    """Whether the shift of a whole source, which has so many images, fails the gate."""
    if images < MIN_TO_JUDGE:
        return shift.p_value < HANDFUL_FALSE_ALARM_RATE and shift.effect > limit
    return is_large(shift, limit, images)


def _savage_test(values: NDArray[np.float64], known: int) -> float:
    """The chance that those after the first `known` rank this high, by Cox's F approximation.

    Savage scores weigh the top ranks most, so a minority of strange images shows.
    """
    scores = np.cumsum(1 / np.arange(len(values), 0, -1))
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    scored = (np.add.reduceat(scores, ties.cumsum() - ties) / ties)[level]
    ratio = scored[known:].mean() / scored[:known].mean()
    return float(stats.f.sf(ratio, 2 * (len(values) - known), 2 * known))
