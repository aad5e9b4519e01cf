"""The interface that both kinds of detector implement, and the training code that they share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lvad_ops.backbones.hardware import best_device, has_bfloat16
from lvad_ops.backbones.inference import in_batches
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.methods.cutpaste import Images, Sample

State = dict[str, Tensor]


class Checkpoints(Protocol):
    """A place where a training saves its progress, and finds it again after an interruption."""

    def newest(self) -> tuple[int, bytes] | None: ...

    def save(self, step: int, data: bytes) -> None: ...


class Scorer(ABC):
    """A model that gives frames scores and heatmaps, in which higher is more anomalous."""

    @abstractmethod
    def __init__(self, backbone: str, state: State) -> None:
        """Rebuild a trained scorer. `state` holds every weight, so nothing is downloaded."""

    @classmethod
    @abstractmethod
    def train(
        cls,
        frames: Images,
        samples: Sequence[Sample],
        settings: RetrainSettings,
        checkpoints: Checkpoints | None,
    ) -> tuple[State, list[float]]:
        """Train on good frames and pseudo-defects, and return the state and each step's loss."""

    @abstractmethod
    def score_batch(self, frames: Images) -> tuple[Tensor, Tensor]:
        """Return scores of shape (n,), and whole-frame heatmaps of shape (n, rows, columns)."""

    def score(self, frames: Images) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the scores and heatmaps of any number of frames, computed in batches."""
        results = in_batches(lambda batch: self.score_batch(np.stack(batch)), frames)
        scores, heatmaps = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        return scores, heatmaps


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
