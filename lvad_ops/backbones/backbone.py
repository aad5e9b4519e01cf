"""Turns images into feature vectors, as fast as the machine allows."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from more_itertools import chunked
from PIL import Image

from lvad_ops.backbones.devices import resolve_device
from lvad_ops.backbones.members import members_of
from lvad_ops.backbones.onnx_runtime import NotConvertible, TooLossy, load_converted
from lvad_ops.backbones.runtime import Runtime, Vectors
from lvad_ops.concurrency import threaded_map
from lvad_ops.errors import InputError
from lvad_ops.images.frames import Pixels
from lvad_ops.settings import DINOV2, PRESETS, RESNET, FeatureSettings, Precision

log = logging.getLogger(__name__)

T = TypeVar("T")

# An image at the input size of each of a backbone's networks.
Frames = tuple[Pixels, ...]

# Published weights whose AUROC is measured to hold in int8, so that "auto" may choose it.
INT8_BACKBONES = (RESNET, DINOV2, PRESETS["fast"]["backbone"])


class Backbone:
    """Pretrained models with the preprocessing that their weights expect, on whole frames."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._runtimes = [_choose_runtime(member) for member in members_of(settings)]
        if len({runtime.about.precision for runtime in self._runtimes}) > 1:
            # A cache records one precision, from which every other worker must get these features.
            exact = settings.model_copy(update={"precision": "float32"})
            self._runtimes = [_choose_runtime(member) for member in members_of(exact)]
        self._abouts = [runtime.about for runtime in self._runtimes]
        self.weights_digest = "+".join(about.weights_digest for about in self._abouts)
        self.side = max(about.side for about in self._abouts)
        self.precision: Precision = self._abouts[0].precision

    def prepare(self, image: Image.Image) -> Frames:
        """Resize an image to each model's input, of shape (side, side, 3), without cropping."""
        return tuple(about.frame_of(image) for about in self._abouts)

    def embed(self, items: Iterable[tuple[T, Frames | None]]) -> Iterator[tuple[T, Vectors | None]]:
        """Yield each item with the vector of its prepared frames, or None if it has none."""

        def embed_batch(batch: list[tuple[T, Frames | None]]) -> list[tuple[T, Vectors | None]]:
            present = [frames for _, frames in batch if frames is not None]
            vectors = iter(self._vectors(present) if present else ())
            return [(item, None if frames is None else next(vectors)) for item, frames in batch]

        batches = chunked(items, min(runtime.batch_size for runtime in self._runtimes))
        threads = min(runtime.threads() for runtime in self._runtimes)
        for batch in threaded_map(embed_batch, batches, threads=threads):
            yield from batch

    def _vectors(self, images: list[Frames]) -> Vectors:
        return np.hstack(
            [
                runtime.embed([frames[number] for frames in images])
                for number, runtime in enumerate(self._runtimes)
            ]
        )


def _choose_runtime(settings: FeatureSettings) -> Runtime:
    """ONNX Runtime serves the processor, and torch a GPU and what ONNX Runtime cannot do."""
    device = resolve_device(settings.device)
    if device != "cpu" and settings.precision == "int8":
        log.warning(
            "These features are in int8, which a GPU cannot match, so the processor is used. To "
            "use the GPU, set the precision to bfloat16 or float32, which embeds all images again."
        )
        device = "cpu"
    if device == "cpu" and settings.precision != "bfloat16":
        try:
            return _converted(settings)
        except NotConvertible as error:
            if settings.precision == "int8":
                raise InputError(
                    f"{error} So it cannot run in int8. Choose another precision."
                ) from error
            log.warning("%s It runs in torch instead.", error)
    # Importing torch takes seconds, which a model that has been converted is spared.
    from lvad_ops.backbones.torch_runtime import TorchRuntime

    return TorchRuntime(settings, device)


def _converted(settings: FeatureSettings) -> Runtime:
    is_measured = settings.backbone in INT8_BACKBONES and settings.weights is None
    if settings.precision == "int8" or (settings.precision == "auto" and is_measured):
        try:
            return load_converted(settings.model_copy(update={"precision": "int8"}))
        except (TooLossy, NotConvertible):
            if settings.precision == "int8":
                raise
    return load_converted(settings.model_copy(update={"precision": "float32"}))
