"""Turns images into feature vectors, as fast as the machine allows."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from more_itertools import chunked
from PIL import Image

from lvad_ops.backbones.devices import resolve_device
from lvad_ops.backbones.onnx_runtime import NotConvertible, TooLossy, load_converted
from lvad_ops.backbones.runtime import Runtime, Vectors
from lvad_ops.concurrency import threaded_map
from lvad_ops.errors import InputError
from lvad_ops.images.frames import Pixels
from lvad_ops.settings import PRESETS, FeatureSettings, Precision

log = logging.getLogger(__name__)

T = TypeVar("T")

# Published weights whose AUROC is measured to hold in int8, so that "auto" may choose it.
INT8_BACKBONES = (FeatureSettings().backbone, *(preset["backbone"] for preset in PRESETS.values()))


class Backbone:
    """A pretrained model with the preprocessing that its weights expect, on whole frames."""

    def __init__(self, settings: FeatureSettings) -> None:
        self._runtime = _choose_runtime(settings)
        about = self._runtime.about
        self.weights_digest, self.side = about.weights_digest, about.side
        self.precision: Precision = about.precision
        self._resample = Image.Resampling[about.interpolation.upper()]

    def prepare(self, image: Image.Image) -> Pixels:
        """Resize an image to the model's input, of shape (side, side, 3), without cropping."""
        return np.asarray(image.resize((self.side, self.side), self._resample))

    def embed(self, items: Iterable[tuple[T, Pixels | None]]) -> Iterator[tuple[T, Vectors | None]]:
        """Yield each item with the vector of its prepared pixels, or None if it has none."""

        def embed_batch(batch: list[tuple[T, Pixels | None]]) -> list[tuple[T, Vectors | None]]:
            present = [pixels for _, pixels in batch if pixels is not None]
            vectors = iter(self._runtime.embed(present) if present else ())
            return [(item, None if pixels is None else next(vectors)) for item, pixels in batch]

        batches = chunked(items, self._runtime.batch_size)
        for batch in threaded_map(embed_batch, batches, threads=self._runtime.threads()):
            yield from batch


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
