"""Scores frames with the ONNX graph that an ensemble's training has made."""

from __future__ import annotations

import logging
from functools import cache

import numpy as np

from lvad_ops.backbones.devices import chosen_device
from lvad_ops.backbones.onnx_runtime import open_session
from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.defects.detectors.model_file import Tensors
from lvad_ops.defects.detectors.scorer import (
    FRAME,
    HEAT,
    SCORE,
    Checkpoints,
    Scores,
    Trained,
    TrainingImages,
)
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.images.frames import Size
from lvad_ops.methods.cutpaste import Images

log = logging.getLogger(__name__)

GRAPH = "graph"


class EnsembleScorer:
    """The model file holds the finished graph, so every machine gives it the same arithmetic."""

    def __init__(self, backbone: str, frame: Size, tensors: Tensors) -> None:
        if chosen_device().startswith("cuda"):
            log.warning(
                "The ensemble computes in int8, which a GPU cannot match, so the processor is "
                "used. The preset `fast` uses the GPU."
            )
        self._graph = tensors[GRAPH]
        self._session = cache(lambda threads: open_session(tensors[GRAPH].tobytes(), threads))

    @classmethod
    def train(
        cls, images: TrainingImages, settings: RetrainSettings, checkpoints: Checkpoints | None
    ) -> Trained:
        # Importing torch takes seconds, which scoring is spared.
        from lvad_ops.defects.detectors.ensemble.training import train

        return train(images, settings, checkpoints)

    def score(self, frames: Images) -> tuple[Scores, Scores]:
        # A lone frame gets all the cores, and several get one each.
        session = self._session(usable_cores() if len(frames) == 1 else 1)
        results = threaded_map(
            lambda frame: session.run([SCORE, HEAT], {FRAME: frame}), frames, threads=usable_cores()
        )
        scores, heatmaps = map(np.stack, zip(*results, strict=True))
        return scores, heatmaps

    def to_onnx(self) -> bytes:
        return self._graph.tobytes()
