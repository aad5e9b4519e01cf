"""What ResNet-50 and DINOv2 each give to the joined features.

DINOv2 tells what a picture shows, whatever its background. ResNet-50 tells textures apart, which is
all that many aerial, medical and industrial images have.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


def as_member(model: nn.Module) -> nn.Module:
    """Wrap one of the two timm models, so that it returns its share of the joined vector."""
    return _Transformer(model) if hasattr(model, "cls_token") else _ResNet(model)


class _ResNet(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, frames: Tensor) -> Tensor:
        return _weighted(self.model(frames), 55)


class _Transformer(nn.Module):
    """The class token, and the mean patch from before the last block, which then needs no patch."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        for block in model.blocks:
            block.ls1 = _folded_into(block.attn.proj, block.ls1.gamma)
            block.ls2 = _folded_into(block.mlp.fc2, block.ls2.gamma)

    def forward(self, frames: Tensor) -> Tensor:
        model, last = self.model, self.model.blocks[-1]
        tokens = model.blocks[:-1](model._pos_embed(model.patch_embed(frames)))
        patches = model.norm(tokens[:, 1:]).mean(dim=1)
        heads = last.attn.qkv(last.norm1(tokens)).unflatten(2, (3, last.attn.num_heads, -1))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(queries[:, :, :1], keys, values)
        token = tokens[:, :1] + last.attn.proj(seen.flatten(1)[:, None])
        token = model.norm(token + last.mlp(last.norm2(token)))[:, 0]
        return torch.cat([_weighted(token, 35), _weighted(patches, 10)], dim=1)


def _folded_into(layer: nn.Linear, scales: Tensor) -> nn.Module:
    """Scale a layer's outputs through its weights, and return what is left to do: nothing."""
    layer.weight.mul_(scales[:, None])
    layer.bias.mul_(scales)
    return nn.Identity()


def _weighted(features: Tensor, percent: int) -> Tensor:
    """Centre features, and scale them to count for `percent` once their square roots are taken."""
    centred = features.float() - features.float().mean(dim=1, keepdim=True)
    return centred * (percent / centred.abs().sum(dim=1, keepdim=True).clamp(min=1e-6))
