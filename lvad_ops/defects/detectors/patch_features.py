"""Frozen features of every patch of a frame."""

from __future__ import annotations

import copy
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn.functional import avg_pool2d, interpolate

from lvad_ops.backbones.feature_maps import CNN_STRIDES, MiddleLayers, stage_strides
from lvad_ops.backbones.hardware import best_device
from lvad_ops.backbones.inference import Input
from lvad_ops.defects.detectors.torch_scorer import State, compute_dtype
from lvad_ops.images.frames import Pixels, Size
from lvad_ops.methods.cutpaste import Images


class PatchFeatures:
    """Embeds each patch of a frame with intermediate layers of a frozen backbone."""

    def __init__(self, backbone: nn.Module, frame: Size, state: State | None = None) -> None:
        self.weights = nn.ModuleDict(
            {"input": Input(backbone), "trunk": _trunk(backbone, frame)}
        ).eval()
        if state is not None:
            self.weights.load_state_dict(state)
        self._input = self.weights["input"].to(best_device())
        self._dtype = compute_dtype()
        self._trunk = _with_folded_batch_norms(self.weights["trunk"]).to(  # type: ignore[call-overload]
            best_device(), self._dtype, memory_format=torch.channels_last
        )

    def __call__(self, frames: Images) -> Tensor:
        """Return the frames' patch features, of shape (n, rows, columns, width)."""
        # One at a time, a frame stays in the CPU cache, and its features never depend on a batch.
        return torch.stack([self._of_frame(frame) for frame in frames])

    def _of_frame(self, frame: Pixels) -> Tensor:
        return joined(self._trunk(self._input(frame[None]).to(self._dtype)))


def joined(layers: list[Tensor]) -> Tensor:
    """Join one frame's feature maps on the finest grid, with the shape (rows, columns, width)."""
    fine, *coarser = (
        avg_pool2d(layer.float(), 3, 1, 1, count_include_pad=False) for layer in layers
    )
    enlarged = (interpolate(layer, fine.shape[2:], mode="bilinear") for layer in coarser)
    return torch.cat([fine, *enlarged], dim=1)[0].permute(1, 2, 0)


def _with_folded_batch_norms(trunk: nn.Module) -> nn.Module:
    """Return a copy of `trunk`, which is faster if it can be traced."""
    if isinstance(trunk, MiddleLayers):
        return copy.deepcopy(trunk)
    try:
        return fuse(trunk)
    except (torch.fx.proxy.TraceError, TypeError, RuntimeError):
        return copy.deepcopy(trunk)


def _trunk(backbone: Any, frame: Size) -> nn.Module:
    strides = stage_strides(backbone)
    is_flat = strides and not any("." in stage["module"] for stage in backbone.feature_info)
    if is_flat and set(CNN_STRIDES) <= set(strides):
        # Stored models name the weights of a ResNet and its like as this class does.
        return timm.models.FeatureListNet(backbone, tuple(map(strides.index, CNN_STRIDES)))
    return MiddleLayers(backbone, frame)
