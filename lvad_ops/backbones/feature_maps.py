"""The intermediate feature maps of any timm CNN or ViT."""

from __future__ import annotations

from typing import Any

import timm
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lvad_ops.errors import InputError
from lvad_ops.images.frames import Size

# A CNN's stages at these strides are local enough to place a defect, and yet ignore noise.
CNN_STRIDES = (8, 16)
# A ViT's blocks are averaged in groups, which are given in twelfths of its depth.
VIT_BLOCKS = ((2, 6), (6, 10), (11, 12))
# Whatever its own patch size is, a ViT gets one token for this many pixels of the frame.
PIXELS_PER_TOKEN = 14


class MiddleLayers(nn.Module):
    """Maps normalised images to a few feature maps, each of shape (n, width, rows, columns)."""

    def __init__(self, backbone: Any, size: Size) -> None:
        super().__init__()
        strides = stage_strides(backbone)
        if not strides:
            raise InputError("The backbone has no feature maps. Choose a timm CNN or ViT.")
        self._size, self.is_vit = fit_input_size(backbone, size), is_plain_vit(backbone)
        self._groups = _block_groups(len(strides)) if self.is_vit else _stages(strides)
        self._indices = sorted({index for group in self._groups for index in group})
        self._is_hooked = not hasattr(backbone, "forward_intermediates")
        if self._is_hooked:
            backbone = timm.models.FeatureHookNet(backbone, tuple(self._indices), no_rewrite=True)
        self.backbone = backbone

    def forward(self, images: Tensor) -> list[Tensor]:
        images = resized(images, self._size)
        if self._is_hooked:
            outputs = self.backbone(images)
        else:
            outputs = self.backbone.forward_intermediates(
                images,
                indices=self._indices,
                norm=self.is_vit,
                stop_early=True,
                intermediates_only=True,
            )
        maps = dict(zip(self._indices, outputs, strict=True))
        return [
            sum((maps[i] for i in group[1:]), maps[group[0]]) / len(group) for group in self._groups
        ]


def stage_strides(backbone: Any) -> list[int]:
    return [stage["reduction"] for stage in getattr(backbone, "feature_info", [])]


def is_plain_vit(backbone: Any) -> bool:
    """Whether all of its blocks have one resolution."""
    return len(set(stage_strides(backbone))) == 1


def fit_input_size(backbone: Any, size: Size) -> Size:
    """Prepare a backbone for images of about `size`, and return the size that it then takes."""
    if is_plain_vit(backbone) and hasattr(backbone, "set_input_size"):
        patch = stage_strides(backbone)[0]
        width, height = (max(1, round(length / PIXELS_PER_TOKEN)) * patch for length in size)
        backbone.set_input_size(img_size=(height, width))
        return width, height
    if backbone.pretrained_cfg.get("fixed_input_size"):
        _, height, width = backbone.pretrained_cfg["input_size"]
        return width, height
    return size


def resized(maps: Tensor, size: Size) -> Tensor:
    """Resize images or feature maps of shape (n, channels, height, width), unless they fit."""
    if (int(maps.shape[3]), int(maps.shape[2])) == tuple(size):
        return maps
    return interpolate(maps, size[::-1], mode="bilinear")


def _stages(strides: list[int]) -> list[list[int]]:
    nearest = (min(strides, key=lambda stride: abs(stride - wanted)) for wanted in CNN_STRIDES)
    return [[strides.index(stride)] for stride in dict.fromkeys(nearest)]


def _block_groups(depth: int) -> list[list[int]]:
    bounds = ((start * depth // 12, end * depth // 12) for start, end in VIT_BLOCKS)
    return [list(range(start, max(end, start + 1))) for start, end in bounds]
