"""Turns images into feature vectors, as fast as the machine allows."""

from __future__ import annotations

import copy
import hashlib
import logging
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

from lvad_ops.backbones.fusion import fuse
from lvad_ops.backbones.hardware import best_device, has_bfloat16, has_onednn, torch_threads
from lvad_ops.backbones.inference import BATCH_SIZE, Input, in_batches, preprocessing
from lvad_ops.backbones.quantization import quantize
from lvad_ops.backbones.resnet import load_cached_resnet
from lvad_ops.errors import InputError
from lvad_ops.images.frames import Pixels
from lvad_ops.settings import FeatureSettings, Precision

log = logging.getLogger(__name__)

T = TypeVar("T")
Vectors = NDArray[np.float32]

# The lowest accepted cosine between the optimised model's features and the plain model's.
MIN_AGREEMENT = {"float32": 0.999, "bfloat16": 0.999, "int8": 0.98}
# Published weights whose AUROC is measured to hold in int8, so that "auto" may choose it.
INT8_BACKBONES = ("resnet50.tv_in1k", "resnet18.tv_in1k")
# Public-domain photos that ship with scikit-image. They calibrate int8's activation ranges.
_EXAMPLES = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png"),
    *("coffee.png", "coins.png", "rocket.jpg", "text.png"),
)
_BATCH_SIZE = {"cpu": BATCH_SIZE, "cuda": 64}


class Backbone:
    """A pretrained model with the preprocessing that its weights expect, on whole frames."""

    def __init__(self, settings: FeatureSettings) -> None:
        model = _load(settings)
        self.weights_digest = weights_digest(model)
        config = preprocessing(model)
        self.side: int = settings.image_size or config["input_size"][-1]
        self._resample = Image.Resampling[config["interpolation"].upper()]
        if self.side != config["input_size"][-1] and hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(self.side, self.side))  # type: ignore[operator]

        self._device = best_device()
        self._batch_size = _BATCH_SIZE[self._device.type]
        self._input = Input(model).to(self._device)
        self._tune(model, settings)

    def prepare(self, image: Image.Image) -> Pixels:
        """Resize an image to the model's input, of shape (side, side, 3), without cropping."""
        return np.asarray(image.resize((self.side, self.side), self._resample))

    def embed(self, items: Iterable[tuple[T, Pixels | None]]) -> Iterator[tuple[T, Vectors | None]]:
        """Yield each item with the vector of its prepared pixels, or None if it has none."""

        def embed_batch(batch: list[tuple[T, Pixels | None]]) -> list[tuple[T, Vectors | None]]:
            present = [pixels for _, pixels in batch if pixels is not None]
            vectors = iter(self._forward(present) if present else ())
            return [(item, None if pixels is None else next(vectors)) for item, pixels in batch]

        for batch in in_batches(embed_batch, items, self._batch_size):
            yield from batch

    def _forward(self, pixels: list[Pixels]) -> Vectors:
        # Kernels, and so the last bits of a vector, depend on the batch's shape: keep it fixed.
        padded = np.zeros((self._batch_size, *pixels[0].shape), np.uint8)
        padded[: len(pixels)] = pixels
        with torch.inference_mode():
            batch = self._input(padded)
            features = self._model(batch.bfloat16() if self.precision == "bfloat16" else batch)
            return np.asarray(features[: len(pixels)].float().cpu().numpy())

    def _tune(self, model: nn.Module, settings: FeatureSettings) -> None:
        """Take the fastest form of the model that still gives its features on a probe image."""
        noise = np.random.default_rng(0).integers(0, 256, (24, 24, 3), dtype=np.uint8)
        probe = self.prepare(Image.fromarray(noise))
        try:
            expected = model.to(self._device)(self._input(probe[None])).cpu()
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"{settings.backbone} cannot take {self.side} px: {error}") from error

        for precision in self._precisions(settings):
            self.precision: Precision = precision
            try:
                self._model = self._converted(copy.deepcopy(model))
                with torch_threads(1):
                    actual = torch.from_numpy(self._forward([probe]))
            except RuntimeError as error:
                # Other precisions can still run unfused.
                if settings.precision == "int8":
                    raise
                log.info("The fused %s model does not run: %s", precision, error)
                continue
            if torch.cosine_similarity(expected, actual).item() >= MIN_AGREEMENT[precision]:
                return
        if self.precision == "int8":
            raise InputError(
                f"{settings.backbone} loses too much in int8. Choose another precision."
            )
        log.info("%s runs unfused, as fusing changes its features.", settings.backbone)
        self._model = model.to(getattr(torch, self.precision))

    def _precisions(self, settings: FeatureSettings) -> list[Precision]:
        """The precisions to try on this device, fastest first."""
        native: dict[Precision, bool] = {
            "int8": has_onednn(self._device),
            "bfloat16": has_bfloat16(self._device),
            "float32": True,
        }
        if settings.precision == "auto":
            native["int8"] &= settings.backbone in INT8_BACKBONES and settings.weights is None
            return [precision for precision in native if native[precision]]
        if not native[settings.precision]:
            log.warning("%s is emulated here, so float32 would be faster.", settings.precision)
        return [settings.precision]

    def _converted(self, model: nn.Module) -> nn.Module:
        if self.precision != "int8":
            return fuse(model, self._device, getattr(torch, self.precision))
        folder = files("skimage") / "data"
        photos = (Image.open(str(folder / name)).convert("RGB") for name in _EXAMPLES)
        return quantize(model, self._input(np.stack([self.prepare(photo) for photo in photos])))


def _load(settings: FeatureSettings) -> nn.Module:
    if settings.weights is None and (resnet := load_cached_resnet(settings.backbone)):
        return resnet
    # This imports timm, which takes seconds.
    from lvad_ops.backbones.weights import load_model

    return load_model(settings.backbone, settings.weights)


def weights_digest(model: nn.Module) -> str:
    """A SHA-256 of the names and values of a model's tensors."""
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()
