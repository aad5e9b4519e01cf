"""How well a detector's scores separate defects from good images."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class LabelledScores:
    """A detector's scores on good images and on defective ones."""

    good: NDArray[np.float64]
    defects: NDArray[np.float64]

    @property
    def auroc(self) -> float:
        is_defect = np.repeat([False, True], [len(self.good), len(self.defects)])
        return float(roc_auc_score(is_defect, np.concatenate([self.good, self.defects])))

    @property
    def beats_chance(self) -> bool:
        """Whether random scores would seldom reach this AUROC on so many images."""
        test = mannwhitneyu(self.defects, self.good, alternative="greater")
        return bool(test.pvalue < _SIGNIFICANCE)

    def false_alarms(self, threshold: float) -> int:
        return int((self.good > threshold).sum())

    def recall(self, threshold: float, max_false_alarms: int | None = None) -> float:
        """The share of defects flagged, at a threshold raised to keep within `max_false_alarms`."""
        if max_false_alarms is not None and max_false_alarms < len(self.good):
            threshold = max(threshold, float(np.sort(self.good)[-1 - max_false_alarms]))
        return float((self.defects > threshold).mean())


def threshold_for_recall(
    good: NDArray[np.float64], defects: NDArray[np.float64], recall: float
) -> float:
    """A threshold that flags at least the share `recall` of `defects`, and no good image in vain.

    It lies halfway between the last defect that is needed and the next lower score.
    """
    last = np.sort(defects)[-max(1, math.ceil(recall * len(defects) - 1e-9))]
    every = np.concatenate([good, defects])
    below = every[every < last]
    return float((last + below.max()) / 2 if len(below) else last - max(abs(last), 1) / 100)
