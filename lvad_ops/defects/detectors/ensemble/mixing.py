"""Weighs the ensemble's sources of evidence into one heat, by how they treat good images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lvad_ops.defects.detectors.ensemble.network import Affine, image_scores


@dataclass(frozen=True)
class Weights:
    """How much each head counts, where the first backbone's distance counts 1."""

    first_head: float = 0.25
    second_head: float = 1.0
    # The second head counts fully up to this `unsteadiness`, and beyond it soon not at all.
    steady: float = 0.5
    # A place that only one backbone finds odd, such as a new background, is less often a defect.
    disagreement: float = 0.25


class Mix(nn.Module):
    """Maps the branches' columns, as they lie side by side, to a standardised heat.

    It is fitted to each branch's `evidence` on good images, of shape (images, cells, columns). The
    last column of each is its logit.
    """

    def __init__(self, evidence: Sequence[Tensor], weights: Weights) -> None:
        super().__init__()
        rows = torch.cat(list(evidence), dim=2).flatten(0, 1)
        number, first_logit = torch.arange(rows.shape[1]), evidence[0].shape[2] - 1

        def sum_of(columns: Tensor) -> Affine:
            return Affine(columns / (rows.std(dim=0) + 1e-6), torch.zeros(())).standardised(rows)

        self.distance = sum_of(number < first_logit)
        self.first_head, self.second_head = (sum_of(number == n) for n in (first_logit, number[-1]))
        self._weights, self._trust = weights, 0.0
        if len(evidence) > 1:
            self._trust = min(1.0, (weights.steady / unsteadiness(evidence[-1][..., -1])) ** 4)
        deviation, mean = torch.std_mean(self._heat(rows))
        self._deviation, self._mean = float(deviation) + 1e-6, float(mean)

    def forward(self, rows: Tensor) -> Tensor:
        return (self._heat(rows) - self._mean) / self._deviation

    def _heat(self, rows: Tensor) -> Tensor:
        distance, second, weights = self.distance(rows), self.second_head(rows), self._weights
        agreed: Tensor = second - weights.disagreement * (second - distance).abs()
        heat: Tensor = distance + weights.first_head * self.first_head(rows)
        return heat + self._trust * weights.second_head * agreed


def unsteadiness(logits: Tensor) -> float:
    """How widely a head's scores of good images scatter, as a share of their median.

    A head on a CNN's features sees fine, local changes. Where good images differ in grain or in
    exposure, it answers to those as it does to a paste, and would drown the real defects.
    """
    scores = image_scores((logits - logits.mean()) / (logits.std() + 1e-6))
    low, median, high = scores.quantile(torch.tensor([0.1, 0.5, 0.9])).tolist()
    return float(max(high - low, 1e-6) / max(median, 1e-6))
