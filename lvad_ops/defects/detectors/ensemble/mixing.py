"""Weighs the ensemble's sources of evidence into one heat, by how they treat good images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lvad_ops.defects.detectors.ensemble.network import Affine, image_scores


@dataclass(frozen=True)
class Weights:
    """How much each head counts, where the first backbone's distance counts 1."""

    first_head: float = 0.25
    second_head: float = 1.0
    # The second head counts fully up to this `unsteadiness`, and beyond it soon not at all.
    steady: float = 0.5


def mix(evidence: Sequence[Tensor], weights: Weights) -> Affine:
    """Return the standardised sum of the branches' columns, as they lie side by side.

    Each branch's `evidence` has the shape (good images, cells, columns), and ends with the logit.
    """
    first, *others = evidence
    distances = first[..., :-1].flatten(0, 1)
    each = 1 / (distances.std(dim=0) + 1e-6)
    columns = [each / ((distances @ each).std() + 1e-6), _logit_weight(first, weights.first_head)]
    for other in others:
        trust = min(1.0, (weights.steady / unsteadiness(other[..., -1])) ** 4)
        columns += [
            torch.zeros(other.shape[2] - 1),
            _logit_weight(other, weights.second_head * trust),
        ]
    rows = torch.cat(list(evidence), dim=2).flatten(0, 1)
    return Affine(torch.cat(columns), torch.zeros(())).standardised(rows)


def unsteadiness(logits: Tensor) -> float:
    """How widely a head's scores of good images scatter, as a share of their median.

    A head on a CNN's features sees fine, local changes. Where good images differ in grain or in
    exposure, it answers to those as it does to a paste, and would drown the real defects.
    """
    scores = image_scores((logits - logits.mean()) / (logits.std() + 1e-6))
    low, median, high = scores.quantile(torch.tensor([0.1, 0.5, 0.9])).tolist()
    return float(max(high - low, 1e-6) / max(median, 1e-6))


def _logit_weight(evidence: Tensor, weight: float) -> Tensor:
    return weight / (evidence[..., -1].std()[None] + 1e-6)
