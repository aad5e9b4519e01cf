"""A threshold for a stated false-alarm rate, from scores of images believed to be good."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.robust import median_and_spread

# "Good" folders hold some defects. A score this many robust deviations up is a suspected defect.
SUSPECT_DEVIATIONS = 3.0
MAX_SUSPECT_SHARE = 0.15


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


def calibrate(scores: NDArray[np.floating], rate: float) -> Calibration:
    """Choose the threshold that gives the false-alarm `rate`, from the scores of good images.

    If there are too few scores, the highest is taken, and `promised_rate` is above `rate`.
    """
    kept = np.sort(scores[~suspects(scores)])
    rank = max(1, math.floor(rate * (len(kept) + 1) + 1e-9))
    return Calibration(float(kept[-rank]), len(kept), rank, len(scores) - len(kept))


def images_needed(rate: float) -> int:
    """The fewest good images from which a threshold can promise the false-alarm `rate`."""
    return math.ceil(1 / rate - 1e-9) - 1


def suspects(scores: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Mark the scores that are so high that their images are probably defective."""
    median, spread = median_and_spread(scores)
    highest_safe = np.sort(scores)[-1 - int(MAX_SUSPECT_SHARE * len(scores))]
    return np.asarray(scores > max(median + SUSPECT_DEVIATIONS * spread, highest_safe))
