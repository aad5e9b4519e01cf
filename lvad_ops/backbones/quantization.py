"""Runs a ResNet on 8-bit integers, which about doubles the rate of an x86 processor."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, fx, nn

from lvad_ops.backbones.fusion import FusedConv, merge_into_convolutions, trace_and_fold
from lvad_ops.backbones.hardware import has_onednn
from lvad_ops.errors import InputError

# Ranges are rounded up to such steps, so that different processors arrive at the same ones.
_STEPS_PER_OCTAVE = 8
# Without VNNI, a processor adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
_LARGEST_WEIGHT = 64
_BYTE_POOL = operator.attrgetter("kernel_size", "stride", "padding", "ceil_mode")


class Grid(NamedTuple):
    """The quantisation of a tensor: a byte stands for the value `scale * (byte - zero)`."""

    scale: float
    zero: int

    @classmethod
    def spanning(cls, values: Tensor) -> Grid:
        low, high = float(values.amin()), float(values.amax())
        steps = math.ceil(_STEPS_PER_OCTAVE * math.log2(max(-low, high, 1e-6)))
        reach = 2 ** (steps / _STEPS_PER_OCTAVE)
        return cls(reach / 127, 128) if low < 0 else cls(reach / 255, 0)

    def to_bytes(self, values: Tensor) -> Tensor:
        return (values / self.scale).add_(self.zero + 0.5).clamp_(0, 255).to(torch.uint8)

    def to_values(self, stored: Tensor) -> Tensor:
        return (stored.float() - self.zero) * self.scale


class Int8Conv(nn.Module):
    """A `FusedConv` whose input, residual and output are quantised to bytes."""

    def __init__(self, conv: FusedConv, made: Grid, given: Grid, added: Grid | None = None) -> None:
        super().__init__()
        padding, stride, dilation, groups = conv.geometry
        self.geometry: tuple[Any, ...] = (stride, padding, dilation, groups)
        self.made, self.given, self.added = made, given, added
        self.scales = conv.weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-9) / _LARGEST_WEIGHT
        self.weight = (conv.weight / self.scales.view(-1, 1, 1, 1)).round().to(torch.int8)
        self.bias, self.relu = conv.bias, conv.relu
        self.native = has_onednn(self.weight.device)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.native:
            return self._emulated(x, residual)
        onednn, weight = torch.ops.onednn, self.weight
        if not weight.is_mkldnn:
            self.weight = weight = onednn.qconv_prepack(
                weight.contiguous(), self.scales, *self.given, *self.geometry, x.shape
            )
        factors = (
            x,
            *self.given,
            weight,
            self.scales,
            torch.zeros_like(self.scales, dtype=torch.long),
        )
        result = (self.bias, *self.geometry, *self.made, None)
        activation: tuple[Any, ...] = ("relu" if self.relu else "none", [], "")
        if self.added is None:
            return cast(Tensor, onednn.qconv_pointwise(*factors, *result, *activation))
        summed = (*self.added, "sum", 1.0, *activation)
        return cast(Tensor, onednn.qconv2d_pointwise.binary(*factors, residual, *result, *summed))

    def _emulated(self, x: Tensor, residual: Tensor | None) -> Tensor:
        """Compute in floats, so that a worker without oneDNN (Arm) can add to an int8 cache."""
        out = torch.conv2d(x.float() - self.given.zero, self.weight.float(), None, *self.geometry)
        out *= self.given.scale * self.scales.view(-1, 1, 1)
        if self.bias is not None:
            out += self.bias.view(-1, 1, 1)
        if self.added and residual is not None:
            out += self.added.to_values(residual)
        return self.made.to_bytes(out.relu_() if self.relu else out)


class BytePool(nn.Module):
    """3x3 max pooling with stride 2. torch's own fails on channels-last bytes."""

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.pad(x, (1, 1, 1, 1))
        x = x[:, :, :-2:2].maximum(x[:, :, 1:-1:2]).maximum(x[:, :, 2::2])
        return x[..., :-2:2].maximum(x[..., 1:-1:2]).maximum(x[..., 2::2])


def quantize(model: nn.Module, examples: Tensor) -> nn.Module:
    """Convert `model` to compute in int8, with float inputs and outputs. It consumes the original.

    `examples` calibrate the activation ranges. They must not be the user's images, or a vector
    would depend on which other images had been seen first.
    """
    traced = trace_and_fold(model)
    if not isinstance(traced, fx.GraphModule):
        raise _unsuited()
    # The ranges are measured before merging, as merged convolutions run only on x86.
    recorder = _Recorder(traced)
    recorder.run(examples)
    outputs = merge_into_convolutions(traced)
    convolutions = [node for node in traced.graph.nodes if node in outputs]
    first, *rest = traced.graph.nodes
    grids = {first: recorder.grids[first.name]}
    for node in rest[: rest.index(convolutions[-1]) + 1]:
        layer = traced.get_submodule(str(node.target)) if node.op == "call_module" else None
        given = [grids[source] for source in node.all_input_nodes]
        if isinstance(layer, FusedConv):
            grids[node] = recorder.grids[outputs[node]]
            traced.set_submodule(str(node.target), Int8Conv(layer, grids[node], *given))
        elif isinstance(layer, nn.MaxPool2d) and _BYTE_POOL(layer) == (3, 2, 1, False):
            grids[node] = given[0]
            traced.set_submodule(str(node.target), BytePool())
        else:
            raise _unsuited()
    _follow(traced, first, "to_bytes", _Convert(grids[first].to_bytes))
    _follow(traced, convolutions[-1], "to_values", _Convert(grids[convolutions[-1]].to_values))
    traced.recompile()
    return traced


class _Recorder(fx.Interpreter):
    def __init__(self, traced: fx.GraphModule) -> None:
        super().__init__(traced)
        self.grids: dict[str, Grid] = {}

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        if isinstance(result, Tensor):
            self.grids[n.name] = Grid.spanning(result)
        return result


class _Convert(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


def _follow(traced: fx.GraphModule, node: fx.Node, name: str, layer: nn.Module) -> None:
    traced.add_submodule(name, layer)
    with traced.graph.inserting_after(node):
        added = traced.graph.call_module(name, (node,))
    node.replace_all_uses_with(added, lambda user: user is not added)


def _unsuited() -> InputError:
    return InputError("int8 suits only plain ResNets. Choose another precision.")
