"""Learns from images of real defects, which have no masks, to judge the hottest cells again."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from lvad_ops.defects.detectors.ensemble.branch_training import FittedBranch
from lvad_ops.defects.detectors.ensemble.features import Patches
from lvad_ops.defects.detectors.ensemble.network import (
    FOLDS,
    Affine,
    Ensemble,
    hottest,
    scored_cells,
)
from lvad_ops.progress import Progress

# How much the regression counts beside the heat, each in deviations of its own.
WEIGHT = 0.7
# The penalty on its squared weights, beside each class's mean loss.
PENALTY = 0.05
_MOST_GOOD_IMAGES = 240


def learn_known_defects(
    ensemble: Ensemble,
    defects: Sequence[Patches],
    good: Patches,
    first: FittedBranch,
    heat: Tensor,
    trusted: Tensor,
) -> tuple[Affine, Tensor]:
    """Fit a logistic regression of a defect's scored cells against good images' hottest ones.

    Those are the cells that cause false alarms, so it learns what the heat alone cannot tell apart.
    `defects` has each backbone's patches, and `good` the first one's. Return the regression, and
    the good images' `heat` as folds of it that never saw them change it.
    """
    Progress("Learning from the known defects")

    def good_rows(image: int) -> Tensor:
        cells = hottest(heat[image])
        patches = good[image, cells]
        differences = first.branch.memory.differences(patches, first.nearest[image, cells])
        return torch.cat([patches, differences], dim=1)

    def defect_rows(image: int) -> Tensor:
        own_heat, rows = ensemble.look(*(patches[image] for patches in defects))
        return rows[own_heat.topk(scored_cells(len(own_heat))).indices]

    images = trusted.nonzero()[:, 0]
    images = images[torch.linspace(0, len(images) - 1, min(len(images), _MOST_GOOD_IMAGES)).long()]
    negatives = torch.stack([good_rows(image) for image in images.tolist()])
    positives = torch.cat([defect_rows(image) for image in range(len(defects[0]))])
    others = (negatives[images % FOLDS != fold] for fold in range(FOLDS))
    folds = [_regression(rows if len(rows) else negatives, positives) for rows in others]

    logits = torch.stack([folds[image % FOLDS](good_rows(image)) for image in range(len(heat))])
    deviation, mean = torch.std_mean(logits[trusted])
    scale = WEIGHT / (deviation + 1e-6)
    weights = torch.stack([fold.weights for fold in folds]).mean(dim=0)
    constant = torch.stack([fold.constant for fold in folds]).mean()
    changed = heat.scatter_add(1, hottest(heat), (logits - mean) * scale)
    return Affine(weights * scale, (constant - mean) * scale), changed


def _regression(negatives: Tensor, positives: Tensor) -> Affine:
    negatives = negatives.flatten(0, 1)
    centre = negatives.mean(dim=0)
    # The patch and its difference count alike, and together as much as one standardised feature.
    halves = (negatives - centre).chunk(2, dim=1)
    spread = torch.cat([(half.std() * 2**0.5 + 1e-6).expand(half.shape[1]) for half in halves])
    rows = (torch.cat([negatives, positives]) - centre) / spread
    is_defect = torch.arange(len(rows)) >= len(negatives)
    shares = torch.where(is_defect, 1 / len(positives), 1 / len(negatives))
    model = LogisticRegression(C=1 / (2 * PENALTY), tol=1e-3, max_iter=500)
    model.fit(rows.numpy(), is_defect.numpy(), sample_weight=shares.numpy())
    weights = torch.tensor(model.coef_[0]).float() / spread
    return Affine(weights, float(model.intercept_[0]) - centre @ weights)
