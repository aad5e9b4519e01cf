"""Frozen features of each cell of a frame's grid, from a backbone that runs in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, normalize

from lvad_ops.backbones.feature_maps import PIXELS_PER_TOKEN, MiddleLayers, is_plain_vit, resized
from lvad_ops.backbones.graphs import converting, trace, with_int8_products
from lvad_ops.backbones.inference import Input
from lvad_ops.backbones.onnx_runtime import open_session
from lvad_ops.backbones.weights import load_model
from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.defects.detectors.scorer import FRAME
from lvad_ops.images.frames import Pixels, Size
from lvad_ops.progress import Progress

# A CNN sees the frame a little smaller, at about this many pixels for each cell of the grid.
CNN_PIXELS_PER_CELL = 12
# A ViT runs in int8 if its features then keep this mean cosine to those in float32. The bar is low,
# as the memory, the threshold and every later frame have the same rounding.
MIN_AGREEMENT = 0.9


def grid_of(frame: Size) -> Size:
    """Return the columns and the rows of a frame's cells."""
    columns, rows = (max(1, round(length / PIXELS_PER_TOKEN)) for length in frame)
    return columns, rows


@dataclass(frozen=True)
class Patches:
    """Features in 8 bits with a scale for each patch, which is a quarter of their size."""

    values: Tensor  # (..., width)
    scales: Tensor  # (..., 1)

    @classmethod
    def of(cls, features: Tensor) -> Self:
        scales = features.abs().amax(dim=-1, keepdim=True).clamp(min=1e-6) / 127
        return cls((features / scales).round().char(), scales)

    def __getitem__(self, index: Any) -> Tensor:
        return self.values[index].float() * self.scales[index]

    def __len__(self) -> int:
        return len(self.values)


class Features:
    """A backbone's graph from one frame to its patches, of shape (cells, width)."""

    def __init__(self, backbone: str, weights: Path | None, probe: Pixels, output: str) -> None:
        Progress(f"Converting {backbone}")
        network = _Network(load_model(backbone, weights), (probe.shape[1], probe.shape[0]))
        inputs = {FRAME: torch.tensor(probe)}
        with torch.no_grad():
            parts = network.parts(inputs[FRAME])
        # Distances are taken in each of these parts of a feature, and then added.
        self.widths = [part.shape[1] for part in parts]
        self.output = output
        with converting(backbone, " The detector `patch` can use it."):
            self.graph = trace(network, inputs, [output])
            if network.layers.is_vit:
                rounded = with_int8_products(self.graph)
                (features,) = open_session(rounded).run(None, {FRAME: probe})
                cosines = torch.cosine_similarity(torch.cat(parts, dim=1), torch.tensor(features))
                self.graph = rounded if cosines.mean() >= MIN_AGREEMENT else self.graph
            self._session = open_session(self.graph)

    def embed(self, frames: Iterable[Pixels]) -> Iterator[Tensor]:
        return map(torch.from_numpy, threaded_map(self._of_frame, frames, threads=usable_cores()))

    def embed_all(self, frames: Iterable[Pixels], count: int, purpose: str) -> Patches:
        """Return the patches of `count` frames, of shape (count, cells, width)."""
        progress, every = Progress(f"Embedding {purpose}", count), None
        for number, features in enumerate(self.embed(frames)):
            if every is None:
                values = torch.empty((count, *features.shape), dtype=torch.int8)
                every = Patches(values, torch.empty(count, len(features), 1))
            one = Patches.of(features)
            every.values[number], every.scales[number] = one.values, one.scales
            progress.advance()
        assert every is not None
        return every

    def _of_frame(self, frame: Pixels) -> Any:
        return self._session.run(None, {FRAME: np.ascontiguousarray(frame)})[0]


class _Network(nn.Module):
    def __init__(self, backbone: Any, frame: Size) -> None:
        super().__init__()
        self._grid = grid_of(frame)
        if is_plain_vit(backbone):
            for block in backbone.modules():
                if isinstance(last := getattr(block, "fc2", None), nn.Linear):
                    block.fc2 = _ScaledByToken(last)
        else:
            width, height = (
                max(2, round(cells * CNN_PIXELS_PER_CELL / 16)) * 16 for cells in self._grid
            )
            frame = (width, height)
        self.input, self.layers = Input(backbone), MiddleLayers(backbone, frame)
        self.eval()

    def parts(self, frame: Tensor) -> list[Tensor]:
        """Return the parts of each cell's feature, each of shape (cells, width)."""
        maps = self.layers(self.input(frame[None]))
        if self.layers.is_vit:
            maps = [normalize(resized(each, self._grid), dim=1) for each in maps]
        else:
            pooled = (avg_pool2d(each, 3, 1, 1, count_include_pad=False) for each in maps)
            maps = [torch.cat([resized(each, self._grid) for each in pooled], dim=1)]
        return [each[0].flatten(1).T for each in maps]

    def forward(self, frame: Tensor) -> Tensor:
        return torch.cat(self.parts(frame), dim=1)


class _ScaledByToken(nn.Module):
    """A linear layer that brings each token to one range first.

    A few of a ViT's tokens are enormous. With one range for all, int8 would round the others away.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        scales = tokens.abs().amax(dim=-1, keepdim=True).clamp(min=1e-6)
        product = nn.functional.linear(tokens / scales, self.weight) * scales
        return product if self.bias is None else product + self.bias
