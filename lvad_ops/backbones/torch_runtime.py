"""Runs a backbone with torch: on a GPU, in bfloat16, or where it cannot be converted."""

from __future__ import annotations

import hashlib

import numpy as np
import torch
from torch import nn

from lvad_ops.backbones.devices import explaining_gpu_faults
from lvad_ops.backbones.hardware import has_bfloat16
from lvad_ops.backbones.inference import BATCH_SIZE, Input, preprocessing
from lvad_ops.backbones.joined import as_member
from lvad_ops.backbones.members import Member
from lvad_ops.backbones.runtime import About, Vectors
from lvad_ops.backbones.weights import load_model
from lvad_ops.errors import InputError
from lvad_ops.images.frames import Pixels
from lvad_ops.settings import FeatureSettings, Precision

_GPU_BATCH_SIZE = 64


class TorchRuntime:
    def __init__(self, settings: FeatureSettings, device: str) -> None:
        self._device = torch.device(device)
        self.batch_size = BATCH_SIZE if device == "cpu" else _GPU_BATCH_SIZE
        with explaining_gpu_faults():
            is_native = has_bfloat16(self._device)
            is_wanted = settings.precision == "bfloat16" or (
                settings.precision == "auto" and is_native and device != "cpu"
            )
            embedder, self.about = load_embedder(settings, "bfloat16" if is_wanted else "float32")
            # Emulating bfloat16 is slow, and float32 gives the same features to three digits.
            self._in_bfloat16 = is_wanted and is_native
            self._embedder = embedder.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # A GPU that cannot compute must fail now, before a cache is claimed for its precision.
        self.embed([np.zeros((self.about.side, self.about.side, 3), np.uint8)])

    def threads(self) -> int:
        return 1

    def embed(self, frames: list[Pixels]) -> Vectors:
        # Kernels, and so the last bits of a vector, depend on the batch's shape: keep it fixed.
        padded = np.zeros((self.batch_size, *frames[0].shape), np.uint8)
        padded[: len(frames)] = frames
        with (
            explaining_gpu_faults(),
            torch.inference_mode(),
            torch.autocast(self._device.type, torch.bfloat16, self._in_bfloat16),
        ):
            return np.asarray(self._embedder(padded)[: len(frames)].float().cpu().numpy())


def load_embedder(settings: FeatureSettings, precision: Precision) -> tuple[nn.Module, About]:
    """Load a backbone on the processor, as a module from uint8 frames to their features."""
    model = load_model(settings.backbone, settings.weights)
    config = preprocessing(model)
    about = About(
        weights_digest=weights_digest(model),
        precision=precision,
        side=settings.image_size or config["input_size"][-1],
        interpolation=config["interpolation"],
    )
    try:
        if about.side != config["input_size"][-1] and hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(about.side, about.side))  # type: ignore[operator]
        network = as_member(model) if isinstance(settings, Member) else model
        embedder = nn.Sequential(Input(model), network).eval().requires_grad_(False)
        embedder(np.zeros((1, about.side, about.side, 3), np.uint8))
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"{settings.backbone} cannot take {about.side} px: {error}") from error
    return embedder, about


def weights_digest(model: nn.Module) -> str:
    """A SHA-256 of the names and values of a model's tensors."""
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()
