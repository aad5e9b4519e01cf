"""The two default backbones, built without timm.

Importing timm also imports torchvision, torch's compiler and every architecture, which takes about
as long as embedding a hundred images. These networks have the same tensors and outputs as timm's.
"""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from lvad_ops.backbones.hub import cached_weights

# For each name: the number of blocks in each stage, and whether the blocks are bottlenecks.
ARCHITECTURES = {
    "resnet18.tv_in1k": ((2, 2, 2, 2), False),
    "resnet50.tv_in1k": ((3, 4, 6, 3), True),
}
PREPROCESSING = {
    "input_size": (3, 224, 224),
    "interpolation": "bilinear",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def load_cached_resnet(name: str) -> ResNet | None:
    """The network in evaluation mode, or None if timm must build it or download its weights."""
    if name in ARCHITECTURES and (file := cached_weights(f"timm/{name}")):
        # The meta device skips the random initialisation that the weights would overwrite.
        with torch.device("meta"):
            model = ResNet(*ARCHITECTURES[name])
        # A damaged file is reported by the loader that all other backbones go through.
        with suppress(SafetensorError, OSError):
            weights = {k: v for k, v in load_file(file).items() if not k.startswith("fc.")}
            model.load_state_dict(weights, assign=True)
            return model.eval().requires_grad_(False)
    return None


class ResNet(nn.Sequential):
    """A residual network (He et al., 2016) that ends in its pooled features."""

    def __init__(self, depths: tuple[int, ...], bottleneck: bool) -> None:
        super().__init__()
        self.conv1 = _convolution(3, channels := 64, size=7, stride=2)
        self.bn1 = nn.BatchNorm2d(channels)
        self.act1 = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        for stage, depth in enumerate(depths):
            width, blocks = 64 * 2**stage, nn.Sequential()
            for stride in [2 if stage else 1] + [1] * (depth - 1):
                widths = (width, width, 4 * width) if bottleneck else (width, width)
                shapes = [(1, 1), (3, stride), (1, 1)] if bottleneck else [(3, stride), (3, 1)]
                blocks.append(_Block((channels, *widths), shapes, stride))
                channels = widths[-1]
            self.add_module(f"layer{stage + 1}", blocks)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.flatten = nn.Flatten()


class _Block(nn.Module):
    """Convolutions of the given (size, stride) between `channels`, added to the block's input."""

    def __init__(
        self, channels: tuple[int, ...], shapes: list[tuple[int, int]], stride: int
    ) -> None:
        super().__init__()
        for n, ((inputs, outputs), shape) in enumerate(
            zip(pairwise(channels), shapes, strict=True)
        ):
            self.add_module(f"conv{n + 1}", _convolution(inputs, outputs, *shape))
            self.add_module(f"bn{n + 1}", nn.BatchNorm2d(outputs))
            self.add_module(f"act{n + 1}", nn.ReLU(inplace=True))
        first, last = channels[0], channels[-1]
        self.downsample = (
            nn.Identity()
            if stride == 1 and first == last
            else nn.Sequential(_convolution(first, last, 1, stride), nn.BatchNorm2d(last))
        )

    def forward(self, x: Tensor) -> Tensor:
        *layers, activation, downsample = self.children()
        branch = x
        for layer in layers:
            branch = layer(branch)
        output: Tensor = activation(branch + downsample(x))
        return output


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
