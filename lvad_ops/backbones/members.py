"""The networks that make up a backbone. The default one has two."""

from __future__ import annotations

from lvad_ops.settings import DINOV2, JOINED, JOINED_SIZE, RESNET, FeatureSettings

_PATCH = 14
# ResNet-50 gains little from more pixels, so they go to DINOv2, unless both can have them all.
_RESNET_SIZE, _FULL_SIZE = 128, 224


class Member(FeatureSettings):
    """One network of the joined features. It gives its weighted share of a vector."""


def members_of(settings: FeatureSettings) -> list[FeatureSettings]:
    """The settings of each network, in the order in which their features are concatenated."""
    if settings.backbone != JOINED:
        return [settings]
    size = settings.image_size or JOINED_SIZE
    sizes = {
        RESNET: size if size >= _FULL_SIZE else _RESNET_SIZE,
        DINOV2: size // _PATCH * _PATCH,
    }
    return [
        Member(backbone=name, image_size=side, precision=settings.precision, device=settings.device)
        for name, side in sizes.items()
    ]
