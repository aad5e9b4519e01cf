"""Input normalisation and batching, shared by the models that run in torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import timm
import torch
from more_itertools import chunked
from torch import Tensor, nn

from lvad_ops.backbones.hardware import best_device, torch_threads
from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.images.frames import Pixels

T = TypeVar("T")
R = TypeVar("R")

BATCH_SIZE = 8


def preprocessing(backbone: nn.Module) -> dict[str, Any]:
    """The `input_size`, `interpolation`, `mean` and `std` that a backbone's weights expect."""
    return dict(timm.data.resolve_model_data_config(backbone))


class Input(nn.Module):
    """Normalises uint8 frames of shape (n, height, width, 3) as a backbone's weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        config = preprocessing(backbone)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(-1, 1, 1))

    def forward(self, frames: Pixels | Tensor) -> Tensor:
        pixels = (
            frames if isinstance(frames, Tensor) else torch.tensor(frames, device=self.mean.device)
        )
        return (pixels.permute(0, 3, 1, 2).float() - self.mean).div_(self.std)


def in_batches(
    function: Callable[[list[T]], R],
    items: Iterable[T],
    size: int = BATCH_SIZE,
    device: str | None = None,
) -> Iterator[R]:
    """Apply `function` to batches of `items` without gradients, and yield the results in order."""
    # On a CPU, one batch for each core is faster than all cores on one batch, as none waits.
    threads = usable_cores() if (device or best_device().type) == "cpu" else 1
    with torch_threads(1):
        yield from threaded_map(torch.no_grad()(function), chunked(items, size), threads=threads)
