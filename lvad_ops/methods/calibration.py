"""A threshold for a stated false-alarm rate, from scores of images believed to be good."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# "Good" folders hold some defects. But the scores of good images have a long tail, so a suspect
# must lie beyond this quantile by this many times the quantile's distance from the median. That is
# about 5 deviations for normal scores, and the highest 0.1% of exponential ones.
TAIL_QUANTILE = 0.85
TAIL_LENGTHS = 4.0
# Even so, this share of good images may be suspects. The lowest so many still count as good.
DOUBTFUL_SHARE = 0.015
# A defect that a model learns as good hides its like, which is worse than losing an odd good image.
# So where over this share of a set lies this far out, training drops all that are somewhat high.
CONTAMINATED_SHARE, CONTAMINATED_LENGTHS = 0.02, 2.0
SCREENED_LENGTHS = 0.75


@dataclass(frozen=True)
class Calibration:
    """The threshold is the `rank`-th highest of `images` scores, after `set_aside` suspects."""

    threshold: float
    images: int
    rank: int
    set_aside: int

    @property
    def promised_rate(self) -> float:
        """The chance that a new good image, drawn like these, scores above the threshold."""
        return self.rank / (self.images + 1)

    @property
    def worst_case_rate(self) -> float:
        """The false-alarm rate if the images that were set aside are good after all."""
        return (self.rank + self.set_aside) / (self.images + self.set_aside + 1)

    def chance_of(self, alarms: int, good_images: int) -> float:
        """The worst-case probability of at least `alarms` false alarms among `good_images`."""
        # Every Airflow process imports this class, as part of a model version's record.
        from scipy.stats import betabinom

        return float(
            betabinom.sf(
                alarms - 1, good_images, self.rank + self.set_aside, self.images + 1 - self.rank
            )
        )


def calibrate(
    scores: NDArray[np.floating], rate: float, surely_good: Sequence[float] = ()
) -> Calibration:
    """Choose the threshold that gives the false-alarm `rate`, from the scores of good images.

    If there are too few scores, the highest is taken, and `promised_rate` is above `rate`.
    The scores in `surely_good` count too, and are never suspected.
    """
    kept, set_aside = _believed_good(scores, surely_good)
    rank = max(1, math.floor(rate * (len(kept) + 1) + 1e-9))
    return Calibration(float(kept[-rank]), len(kept), rank, set_aside)


def calibration_at(
    scores: NDArray[np.floating], threshold: float, surely_good: Sequence[float] = ()
) -> Calibration:
    """Describe a threshold that was not chosen from `scores`, with an upper bound on its rate."""
    kept, set_aside = _believed_good(scores, surely_good)
    rank = int((kept > threshold).sum()) + 1
    return Calibration(float(threshold), len(kept), rank, set_aside)


def images_needed(rate: float) -> int:
    """The fewest good images from which a threshold can promise the false-alarm `rate`."""
    return math.ceil(1 / rate - 1e-9) - 1


def suspects(scores: NDArray[np.floating], lengths: float = TAIL_LENGTHS) -> NDArray[np.bool_]:
    """Mark the scores that are so high that their images are probably defective."""
    median, high = np.quantile(scores, [0.5, TAIL_QUANTILE])
    return np.asarray(scores > high + lengths * (high - median))


def screened_out(scores: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Mark the images not to learn from, given each one's score against the others."""
    far_out = suspects(scores, CONTAMINATED_LENGTHS).sum()
    is_contaminated = far_out > max(1, CONTAMINATED_SHARE * len(scores))
    return suspects(scores, SCREENED_LENGTHS if is_contaminated else TAIL_LENGTHS)


def _believed_good(
    scores: NDArray[np.floating], surely_good: Sequence[float]
) -> tuple[NDArray[np.floating], int]:
    """Return the scores in ascending order, and how many were set aside as defects'."""
    suspected = int(suspects(scores).sum()) if len(scores) else 0
    set_aside = max(0, suspected - int(DOUBTFUL_SHARE * len(scores)))
    return np.sort(np.append(np.sort(scores)[: len(scores) - set_aside], surely_good)), set_aside
