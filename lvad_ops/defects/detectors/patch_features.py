"""Frozen features of every patch of a frame."""

from __future__ import annotations

import copy
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn.functional import avg_pool2d, interpolate

from lvad_ops.backbones.hardware import best_device
from lvad_ops.backbones.inference import Input
from lvad_ops.defects.detectors.scorer import State, compute_dtype
from lvad_ops.errors import InputError
from lvad_ops.images.frames import Pixels
from lvad_ops.methods.cutpaste import Images

# ResNet's layers 2 and 3: local enough to place a defect, general enough to ignore noise.
STRIDES = (8, 16)


class PatchFeatures:
    """Embeds each patch of a frame with two intermediate layers of a frozen backbone."""

    def __init__(self, backbone: nn.Module, state: State | None = None) -> None:
        self.weights = nn.ModuleDict({"input": Input(backbone), "trunk": _trunk(backbone)}).eval()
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
        fine, coarse = (
            avg_pool2d(layer.float(), 3, 1, 1, count_include_pad=False)
            for layer in self._trunk(self._input(frame[None]).to(self._dtype))
        )
        coarse = interpolate(coarse, fine.shape[2:], mode="bilinear")
        return torch.cat([fine, coarse], dim=1)[0].permute(1, 2, 0)


def _with_folded_batch_norms(trunk: nn.Module) -> nn.Module:
    """Return a copy of `trunk`, which is faster if it can be traced."""
    try:
        return fuse(trunk)
    except (torch.fx.proxy.TraceError, TypeError, RuntimeError):
        return copy.deepcopy(trunk)


def _trunk(backbone: Any) -> nn.Module:
    strides = [layer["reduction"] for layer in getattr(backbone, "feature_info", [])]
    if not set(STRIDES) <= set(strides):
        raise InputError("The patch detector needs a convolutional backbone, such as a ResNet.")
    indices = tuple(strides.index(stride) for stride in STRIDES)
    return timm.models.FeatureListNet(backbone, out_indices=indices)
