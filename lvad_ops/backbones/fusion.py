"""Rewrites a detector's convolutional network so that it makes fewer passes over memory."""

from __future__ import annotations

import logging
import operator
from typing import cast

import torch
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lvad_ops.backbones.hardware import has_onednn

log = logging.getLogger(__name__)


class FusedConv(nn.Module):
    """A convolution, a residual sum and a ReLU as one oneDNN call, on weights packed once."""

    def __init__(self, conv: nn.Conv2d, *, relu: bool) -> None:
        super().__init__()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.weight = conv.weight.detach()
        self.bias = None if conv.bias is None else conv.bias.detach()
        self.relu = relu

    def forward(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        onednn, weight = torch.ops.mkldnn, self.weight
        if not weight.is_mkldnn:
            # The best packing depends on the input's shape, which is first known here.
            self.weight = weight = onednn._reorder_convolution_weight(
                weight, *self.geometry, x.shape
            )
        conv = (x, weight, self.bias, *self.geometry)
        if residual is None:
            out = onednn._convolution_pointwise(*conv, "relu" if self.relu else "none", [], "")
        else:
            activation = "relu" if self.relu else None
            out = onednn._convolution_pointwise_.binary(
                residual, *conv, "add", None, activation, [], None
            )
        return cast(torch.Tensor, out)


def fuse(model: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Return `model` ready for inference on `device`. The original must not be used afterwards."""
    if any(type(module) is nn.BatchNorm2d for module in model.modules()):
        model = _trace_and_fold(model)
    model = model.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if isinstance(model, fx.GraphModule) and has_onednn(device) and _onednn_takes(dtype):
        _merge_into_convolutions(model)
    return model


def _onednn_takes(dtype: torch.dtype) -> bool:
    return dtype is torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _trace_and_fold(model: nn.Module) -> nn.Module:
    """Drop identity layers and fold each batch norm into the convolution before it."""
    try:
        traced = fx.symbolic_trace(model)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        log.info("The backbone runs unfused, because it cannot be traced: %s", error)
        return model
    for node in list(traced.graph.nodes):
        if _calls(traced, node, nn.Identity):
            _bypass(traced, node)
    for conv in _convolutions(traced):
        norm = _only_user(conv)
        if norm is not None and _calls(traced, norm, nn.BatchNorm2d):
            folded = fuse_conv_bn_eval(_module(traced, conv), _module(traced, norm))  # type: ignore[type-var, arg-type]
            traced.set_submodule(str(conv.target), folded)
            _bypass(traced, norm)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _merge_into_convolutions(traced: fx.GraphModule) -> None:
    """Merge each convolution with the residual sum and the ReLU that follow it, in place."""
    for node in _convolutions(traced):
        conv = cast(nn.Conv2d, _module(traced, node))
        if isinstance(conv.padding, str) or conv.padding_mode != "zeros":
            continue
        if (total := _only_user(node)) and (residual := _spent_residual(node, total)):
            node.args = (*node.args, residual)
            total.replace_all_uses_with(node)
            traced.graph.erase_node(total)
        activation = _only_user(node)
        relu = activation is not None and _calls(traced, activation, nn.ReLU)
        if activation is not None and relu:
            _bypass(traced, activation)
        traced.set_submodule(str(node.target), FusedConv(conv, relu=relu))
    traced.recompile()


def _spent_residual(conv: fx.Node, total: fx.Node) -> fx.Node | None:
    """The other term of the sum `total`, if `conv` may overwrite it: nothing reads it later."""
    if total.target is not operator.add:
        return None
    residual = total.args[1] if total.args[0] is conv else total.args[0]
    if not isinstance(residual, fx.Node) or residual.op != "call_module" or not residual < conv:
        return None
    return residual if all(user is total or user < conv for user in residual.users) else None


def _convolutions(traced: fx.GraphModule) -> list[fx.Node]:
    """Plain convolutions that are called once, so that their weights can be rewritten."""
    nodes = [node for node in traced.graph.nodes if _calls(traced, node, nn.Conv2d)]
    targets = [node.target for node in nodes]
    return [node for node in nodes if targets.count(node.target) == 1]


def _module(traced: fx.GraphModule, node: fx.Node) -> nn.Module:
    return traced.get_submodule(str(node.target))


def _calls(traced: fx.GraphModule, node: fx.Node, kind: type[nn.Module]) -> bool:
    return node.op == "call_module" and type(_module(traced, node)) is kind


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _bypass(traced: fx.GraphModule, node: fx.Node) -> None:
    node.replace_all_uses_with(cast(fx.Node, node.args[0]))
    traced.graph.erase_node(node)
