"""Converts a timm model to ONNX, and quantises it. The result takes uint8 frames."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

import onnx
import torch
from PIL import Image
from torch import nn

from lvad_ops.backbones.graphs import converting, int8_weights, quietly, trace, with_int8_products
from lvad_ops.backbones.inference import Input
from lvad_ops.backbones.onnx_runtime import ABOUT, INPUT, NotConvertible, OnnxRuntime, TooLossy
from lvad_ops.backbones.runtime import About
from lvad_ops.backbones.torch_runtime import load_embedder
from lvad_ops.images.frames import Pixels
from lvad_ops.settings import FeatureSettings
from lvad_ops.storage.scratch_folders import ScratchFolder

# The lowest accepted cosine between the converted model's features and torch's.
MIN_AGREEMENT = {"float32": 0.999, "int8": 0.97}
# Public-domain photos that ship with scikit-image. These set int8's ranges. The user's own images
# must not, or a vector would depend on which others had been seen first.
_CALIBRATION = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png"),
    *("coffee.png", "coins.png", "rocket.jpg", "text.png"),
)
_PROBE = "ihc.png"


def convert(settings: FeatureSettings) -> bytes:
    """Return the ONNX file of a backbone, once it is seen to give torch's features."""
    embedder, about = load_embedder(settings, "int8" if settings.precision == "int8" else "float32")
    probe = _photo(_PROBE, about)
    expected = embedder(torch.tensor(probe[None]))
    is_cnn = _count(embedder, nn.Conv2d) > _count(embedder, nn.Linear)
    # With fixed ranges, a frame's integers do not depend on the others in its batch.
    takes_batches = is_cnn and about.precision == "int8"
    _widen_constants(embedder, about.side)
    with converting(settings.backbone):
        graph = trace(embedder, {INPUT: torch.tensor(probe[None])}, ["features"], takes_batches)
        if about.precision == "int8":
            graph = _with_int8_convolutions(graph, about) if is_cnn else with_int8_products(graph)
        model = onnx.load_from_string(graph)
        onnx.helper.set_model_props(model, {ABOUT: about.model_dump_json()})
        data: bytes = model.SerializeToString()
        actual = torch.from_numpy(OnnxRuntime(data).embed([probe]))
    if torch.cosine_similarity(expected, actual).item() >= MIN_AGREEMENT[about.precision]:
        return data
    if about.precision == "int8":
        raise TooLossy(f"{settings.backbone} loses too much in int8. Choose another precision.")
    raise NotConvertible(f"{settings.backbone} gives other features in ONNX Runtime.")


def _count(model: nn.Module, kind: type[nn.Module]) -> int:
    return sum(isinstance(module, kind) for module in model.modules())


def _widen_constants(embedder: nn.Module, side: int) -> None:
    """ONNX Runtime takes a twentieth of a CNN's time to spread three means over a frame."""
    for layer in embedder.modules():
        if isinstance(layer, Input):
            layer.mean, layer.std = (t.repeat(1, side, side) for t in (layer.mean, layer.std))


def _with_int8_convolutions(graph: bytes, about: About) -> bytes:
    """Quantise a CNN's convolutions by fixed ranges."""
    # It is imported after `onnx_runtime`, which has turned the library's telemetry off.
    from onnxruntime import quantization

    class Photos(quantization.CalibrationDataReader):  # type: ignore[misc]
        frames = ({INPUT: _photo(name, about)[None]} for name in _CALIBRATION)

        def get_next(self) -> dict[str, Pixels] | None:
            return next(self.frames, None)

    with ScratchFolder() as scratch, quietly():
        file = Path(scratch, "model.onnx")
        file.write_bytes(graph)
        quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
        quantization.quantize_static(
            file,
            file,
            Photos(),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            **int8_weights(),
        )
        return file.read_bytes()


def _photo(name: str, about: About) -> Pixels:
    return about.frame_of(Image.open(str(files("skimage") / "data" / name)).convert("RGB"))
