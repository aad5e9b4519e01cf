"""Detects a missing part. This is needed as every patch of an empty frame may look good."""

from __future__ import annotations

import torch
from torch import Tensor

from lvad_ops.defects.detectors.torch_scorer import State

# The fifth neighbour is used, so that a few empty training frames do not make others look normal.
NEIGHBOUR = 5
# The penalty starts at this multiple of the distance that nine good images in ten stay under.
FAR = 3.0
SCORE_PER_UNIT = 10.0


def fit(means: Tensor) -> State:
    """Return the state for `penalty`, from good images' mean patches of shape (images, width)."""
    usual = _distances(means, means, NEIGHBOUR + 1).quantile(0.9)
    return {"means": means, "usual": usual.clamp(min=1e-3)}


def penalty(state: State, means: Tensor, left_out: bool = False) -> Tensor:
    """Return a score for each image, which is 0 unless its mean patch is far from the good ones.

    `left_out` says that the images are among those, and must not count as their own neighbours.
    """
    distances = _distances(means, state["means"], NEIGHBOUR + left_out)
    return SCORE_PER_UNIT * (distances / state["usual"] - FAR).clamp(min=0)


def _distances(means: Tensor, known: Tensor, nth: int) -> Tensor:
    # ONNX has neither `cdist` nor `kthvalue`.
    distances = torch.stack([(known - mean).norm(dim=1) for mean in means])
    return distances.topk(min(nth, len(known)), largest=False).values[:, -1]
