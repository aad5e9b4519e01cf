"""The default backbone's bare rate in other runtimes. `torch.compile` needs a C++ compiler."""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization

from benchmarks import tables
from lvad_ops.backbones.backbone import Backbone
from lvad_ops.backbones.hardware import has_bfloat16
from lvad_ops.backbones.inference import BATCH_SIZE
from lvad_ops.backbones.weights import load_model
from lvad_ops.settings import FeatureSettings

BATCHES = 20
FLOAT = "bfloat16" if has_bfloat16(torch.device("cpu")) else "float32"
PIXELS = np.random.default_rng(0).integers(0, 256, (BATCH_SIZE, 224, 224, 3), np.uint8)
INPUT = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 64 - 2


def ours(precision: str):
    backbone = Backbone(FeatureSettings(precision=precision))
    return lambda: backbone._forward(list(PIXELS))


def compiled():
    model = load_model(FeatureSettings().backbone, None)
    model = model.to(getattr(torch, FLOAT), memory_format=torch.channels_last)
    model = torch.compile(model, options={"freezing": True})
    return lambda: model(INPUT.to(getattr(torch, FLOAT)))


def onnx_int8():
    feed = {"x": INPUT.contiguous().numpy()}

    class Examples(quantization.CalibrationDataReader):
        left = iter([feed])

        def get_next(self):
            return next(self.left, None)

    with tempfile.TemporaryDirectory() as scratch:
        plain, int8 = Path(scratch, "plain.onnx"), Path(scratch, "int8.onnx")
        model = load_model(FeatureSettings().backbone, None)
        torch.onnx.export(model, (INPUT,), plain, input_names=["x"], dynamo=False)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            plain, int8, Examples(), per_channel=True, reduce_range=True, activation_type=unsigned
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(int8, options)
    return lambda: session.run(None, feed)


RUNTIMES = {
    "Ours, int8": lambda: ours("int8"),
    f"Ours, {FLOAT}": lambda: ours(FLOAT),
    "ONNX Runtime, int8": onnx_int8,
    f"`torch.compile`, {FLOAT}": compiled,
}


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    tables.header("Runtime", "Setting up, s", "Images/s on one core")
    for name, set_up in RUNTIMES.items():
        start = time.perf_counter()
        (run := set_up())()
        ready = time.perf_counter()
        for _ in range(BATCHES):
            run()
        rate = BATCHES * BATCH_SIZE / (time.perf_counter() - ready)
        tables.row(name, f"{ready - start:.0f}", f"{rate:.0f}")


if __name__ == "__main__":
    main()
