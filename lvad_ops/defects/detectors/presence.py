"""Whether the part is there at all. Every patch of an empty or black frame may look good."""

from __future__ import annotations

import torch
from torch import Tensor

from lvad_ops.defects.detectors.scorer import State

# Not the nearest, so that a few empty frames among the good images do not vouch for each other.
NEIGHBOUR = 5
# In units of the distance that nine good images in ten stay under.
FAR = 3.0
SCORE_PER_UNIT = 10.0


def fit(means: Tensor) -> State:
    """From each good image's mean patch, of shape (images, width)."""
    usual = _distances(means, means, NEIGHBOUR + 1).quantile(0.9)
    return {"means": means, "usual": usual.clamp(min=1e-3)}


def penalty(state: State, means: Tensor) -> Tensor:
    """For each image, zero unless as a whole it is far from every good one."""
    distances = _distances(means, state["means"], NEIGHBOUR)
    return SCORE_PER_UNIT * (distances / state["usual"] - FAR).clamp(min=0)


def _distances(means: Tensor, known: Tensor, nth: int) -> Tensor:
    return torch.cdist(means, known).kthvalue(min(nth, len(known)), dim=1).values
