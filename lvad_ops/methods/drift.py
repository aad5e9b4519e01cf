"""Do new images lie further from the known ones than those lie from each other?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from lvad_ops.methods.deviation import DeviationScale, directions
from lvad_ops.methods.quality import FAULTS

# Wide enough that a few similar shots of one scene do not make the known images look tight.
NEIGHBOURS = 20
# A new image is unfamiliar if it is further out than this share of the known ones,
FAMILIAR_SHARE = 0.95
# with that held between these deviations. The first ignores the slightest changes on a production
# line. The second keeps strangers among the known images from making everything familiar.
FAMILIAR_DEVIATIONS = (1.5, 3.0)
# The least novelty of a picture that is dark, bright, blurry or blank beside the known ones.
FAULTY_DEVIATIONS = 4.0
# Drift that stops a pipeline must be surer than drift that is reported,
LARGE_FALSE_ALARM_RATE = 0.001
# and more than a few images, which the other checks deal with one by one.
MIN_LARGE_IMAGES = 10


@dataclass(frozen=True)
class Shift:
    known: int
    # Of each new image, in robust deviations of the known ones.
    novelty: NDArray[np.float64]
    unfamiliar: NDArray[np.bool_]
    # Unfamiliar new images beyond those that chance gives.
    excess: float
    p_value: float


def compare(
    known: NDArray[np.float32],
    new: NDArray[np.float32],
    suspect: int = 0,
    measures: Mapping[str, Sequence[float]] | None = None,
) -> Shift:
    """Of features (n, width). There must be at least two known images, and a new one.

    The last `suspect` known images are ranked with the rest, but make no other look familiar.
    `measures` has each quality measure of the known images and then of the new.
    """
    trusted = max(len(known) - suspect, 2)
    points = directions(np.concatenate([known, new])).astype(np.float64)
    # Rounded, so that equal images tie.
    cosines = (points @ points[:trusted].T).round(9)
    np.fill_diagonal(cosines, -np.inf)
    nearest = min(NEIGHBOURS, trusted // 2)
    similarity = np.partition(cosines, -nearest)[:, -nearest:].mean(axis=1)
    novelty = DeviationScale.fit(similarity[: len(known)]).deviations(similarity)
    # Features are trained to overlook blur and exposure, so a batch of bad pictures hardly moves.
    if measures is not None:
        for fault in FAULTS.values():
            values = np.array(measures[fault.measure])
            faulty = values < fault.limit(values[: len(known)])
            novelty[faulty] = novelty[faulty].clip(FAULTY_DEVIATIONS)

    usual = np.quantile(novelty[: len(known)], FAMILIAR_SHARE, method="higher")
    unfamiliar = novelty > np.clip(usual, *FAMILIAR_DEVIATIONS)
    by_chance = unfamiliar[: len(known)].mean()
    excess = (unfamiliar[len(known) :].sum() - by_chance * len(new)) / (1 - by_chance)
    return Shift(
        known=len(known),
        novelty=novelty[len(known) :],
        unfamiliar=unfamiliar[len(known) :],
        excess=float(excess),
        p_value=_savage_test(novelty, len(known)),
    )


def combined_p_value(shifts: Sequence[Shift]) -> float:
    """Stouffer's method, each class weighted by how much its sizes can show."""
    weights = [(1 / shift.known + 1 / len(shift.novelty)) ** -0.5 for shift in shifts]
    p_values = np.clip([shift.p_value for shift in shifts], 1e-300, 1 - 1e-9)
    return float(stats.combine_pvalues(p_values, "stouffer", weights).pvalue)


def is_large(excess: float, arrivals: int, p_value: float, limit: float) -> bool:
    """The false-alarm rate is split between the test of the whole and those of the classes."""
    sure = p_value < LARGE_FALSE_ALARM_RATE / 2
    return sure and excess >= MIN_LARGE_IMAGES and min(excess / arrivals, 1) > limit


def _savage_test(values: NDArray[np.float64], known: int) -> float:
    """The chance that those after the first `known` rank this high, by Cox's F approximation.

    Savage scores weigh the top ranks most, so a minority of strange images shows.
    """
    scores = np.cumsum(1 / np.arange(len(values), 0, -1))
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    scored = (np.add.reduceat(scores, ties.cumsum() - ties) / ties)[level]
    ratio = scored[known:].mean() / scored[:known].mean()
    return float(stats.f.sf(ratio, 2 * (len(values) - known), 2 * known))
