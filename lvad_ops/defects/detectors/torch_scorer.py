"""The base class of the detectors that score in torch, and the code that all trainings share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lvad_ops.backbones.devices import computing_on
from lvad_ops.backbones.graphs import trace
from lvad_ops.backbones.hardware import best_device, has_bfloat16
from lvad_ops.backbones.inference import in_batches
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
from lvad_ops.progress import Progress

State = dict[str, Tensor]


class TorchScorer(ABC):
    """A `Scorer` that runs in torch, on a GPU if there is one."""

    def __init__(self, backbone: str, frame: Size, tensors: Tensors) -> None:
        self._backbone, self._frame = backbone, frame
        self._state = {key: torch.from_numpy(value) for key, value in tensors.items()}
        self.load()

    @abstractmethod
    def load(self) -> None:
        """Build the network from the state."""

    @classmethod
    @abstractmethod
    def fit(
        cls, images: TrainingImages, settings: RetrainSettings, checkpoints: Checkpoints | None
    ) -> tuple[State, list[float]]:
        """Train on good frames and pseudo-defects, and return the state and each step's loss."""

    @abstractmethod
    def score_batch(self, frames: Images) -> tuple[Tensor, Tensor]:
        """Return scores of shape (n,), and whole-frame heatmaps of shape (n, rows, columns)."""

    @abstractmethod
    def traceable(self) -> nn.Module:
        """Return a module for the processor, in float32, from one frame to its score and heat."""

    @classmethod
    def train(
        cls, images: TrainingImages, settings: RetrainSettings, checkpoints: Checkpoints | None
    ) -> Trained:
        state, losses = cls.fit(images, settings, checkpoints)
        tensors = {key: value.detach().cpu().contiguous().numpy() for key, value in state.items()}
        Progress("Setting the threshold")
        scorer = cls(settings.backbone, images.frame, tensors)
        return Trained(tensors, losses, *scorer.score(images.calibration))

    def score(self, frames: Images) -> tuple[Scores, Scores]:
        results = in_batches(lambda batch: self.score_batch(np.stack(batch)), frames)
        scores, heatmaps = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        return scores, heatmaps

    def to_onnx(self) -> bytes:
        frame = torch.zeros((*self._frame[::-1], 3), dtype=torch.uint8)
        with computing_on("cpu"):
            return trace(self.traceable(), {FRAME: frame}, [SCORE, HEAT], folded=False)


def two_layer_mlp(width: int, hidden: int = 256) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1))


def compute_dtype() -> torch.dtype:
    """Return bfloat16 if the device supports it natively, and otherwise float32."""
    return torch.bfloat16 if has_bfloat16(best_device()) else torch.float32


def mixed_precision() -> torch.autocast:
    """Return a context that computes in bfloat16 if the device supports it natively."""
    return torch.autocast(best_device().type, torch.bfloat16, compute_dtype() is torch.bfloat16)


def nest(**parts: State) -> State:
    """Merge several states into one, prefixing each key with its state's keyword and a dot."""
    return {f"{part}.{key}": value for part, state in parts.items() for key, value in state.items()}


def part_of(state: State, part: str) -> State:
    """Return the state that `nest` stored under the prefix `part`."""
    prefix = f"{part}."
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }


def to_bytes(state: State) -> bytes:
    """Serialise a state in the safetensors format."""
    return safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in state.items()})


def resume(checkpoints: Checkpoints | None) -> tuple[int, State]:
    """Return the step and the state of the newest checkpoint, or 0 and an empty state."""
    newest = checkpoints.newest() if checkpoints else None
    return (newest[0], safetensors.torch.load(newest[1])) if newest else (0, {})


def warmup_cosine(
    optimizer: Optimizer, peak_rate: float, steps: int, steps_done: int = 0
) -> LambdaLR:
    """Return a learning-rate schedule with a linear warm-up and a cosine decay.

    The warm-up takes about a tenth of `steps`. A resumed training gives its `steps_done`.
    """

    def rate(step: int) -> float:
        done = step / steps
        return peak_rate * min(1, 0.05 + done / 0.1) * (1 + math.cos(math.pi * done)) / 2

    # LambdaLR multiplies by the initial rate. With 1, that adds no rounding to change a model.
    for group in optimizer.param_groups:
        group["initial_lr"] = 1.0
    return LambdaLR(optimizer, rate, last_epoch=steps_done - 1)


def optimizer_step(optimizer: Optimizer, schedule: LambdaLR, loss: Tensor) -> float:
    """Update the weights from `loss`, advance the schedule, and return the loss's value."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    return float(loss.item())
