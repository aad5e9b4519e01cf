"""The interface of every kind of detector: what it learns from, and what it gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lvad_ops.defects.detectors.model_file import Tensors
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.images.frames import Size
from lvad_ops.methods.cutpaste import Images, Sample

Scores = NDArray[np.float32]
# The names in a scorer's ONNX graph: one uint8 frame, its score and its heat.
FRAME, SCORE, HEAT = "frame", "frame_score", "heat"


class Checkpoints(Protocol):
    """A place where a training saves its progress, and finds it again after an interruption."""

    def newest(self) -> tuple[int, bytes] | None: ...

    def save(self, step: int, data: bytes) -> None: ...


@dataclass(frozen=True)
class TrainingImages:
    """Frames of one size, each array of shape (n, height, width, 3)."""

    good: Images
    # The pseudo-defects to paste into `good`.
    samples: Sequence[Sample]
    # More good images, for the threshold.
    calibration: Images
    # The numbers of those in `good` that reviewers picked out and marked. They are surely good,
    # but are no fair sample of good images.
    marked: Sequence[int] = ()
    known_defects: Images | None = None

    @property
    def frame(self) -> Size:
        return self.good.shape[2], self.good.shape[1]


@dataclass(frozen=True)
class Trained:
    """A trained scorer's tensors, and how it scores good images that it has not learnt from."""

    tensors: Tensors
    losses: list[float]
    scores: Scores
    heatmaps: Scores


class Scorer(Protocol):
    """A model that gives frames scores and heatmaps, in which higher is more anomalous."""

    def __init__(self, backbone: str, frame: Size, tensors: Tensors) -> None:
        """Rebuild a trained scorer. `tensors` hold every weight, so nothing is downloaded."""

    @classmethod
    def train(
        cls, images: TrainingImages, settings: RetrainSettings, checkpoints: Checkpoints | None
    ) -> Trained: ...

    def score(self, frames: Images) -> tuple[Scores, Scores]:
        """Return scores of shape (n,), and whole-frame heatmaps of shape (n, rows, columns)."""

    def to_onnx(self) -> bytes:
        """Return a graph from `FRAME` to the scalar `SCORE` and the two-dimensional `HEAT`."""
