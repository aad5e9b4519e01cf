"""What both kinds of detector do: turn frames into scores and heatmaps."""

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
    def newest(self) -> tuple[int, bytes] | None: ...

    def save(self, step: int, data: bytes) -> None: ...


class Scorer(ABC):
    """Higher scores and heat are more anomalous."""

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
        """The trained state, and the loss at each step."""

    @abstractmethod
    def score_batch(self, frames: Images) -> tuple[Tensor, Tensor]:
        """Scores (n,), and heatmaps (n, rows, columns) that span the whole frame."""

    def score(self, frames: Images) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        results = in_batches(lambda batch: self.score_batch(np.stack(batch)), frames)
        scores, heatmaps = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        return scores, heatmaps


def two_layer_mlp(width: int, hidden: int = 256) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1))


def compute_dtype() -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(best_device()) else torch.float32


def mixed_precision() -> torch.autocast:
    return torch.autocast(best_device().type, torch.bfloat16, compute_dtype() is torch.bfloat16)


def nest(**parts: State) -> State:
    return {f"{part}.{key}": value for part, state in parts.items() for key, value in state.items()}


def part_of(state: State, part: str) -> State:
    prefix = f"{part}."
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }


def to_bytes(state: State) -> bytes:
    return safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in state.items()})


def resume(checkpoints: Checkpoints | None) -> tuple[int, State]:
    """The step reached by an earlier attempt, and what it saved; 0 if there is none."""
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
