"""Makes ONNX graphs of torch modules, and quantises their matrix products."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from lvad_ops.backbones.onnx_runtime import OPSET, NotConvertible
from lvad_ops.storage.scratch_folders import ScratchFolder


def trace(
    module: nn.Module,
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
    batched: bool = False,
    folded: bool = True,
) -> bytes:
    """Return the graph of `module` for inputs of these shapes. `batched` frees their first axis.

    Unless `folded`, what follows from constants is left for the runtime, and takes no space.
    """
    file = io.BytesIO()
    with quietly(), torch.no_grad():
        # The newer exporter takes ten times as long, and another dependency.
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "frames"} for name in inputs} if batched else None,
            opset_version=OPSET,
            do_constant_folding=folded,
            dynamo=False,
        )
    return file.getvalue()


def with_int8_products(graph: bytes, scope: str = "") -> bytes:
    """Quantise the products with constant matrices, in the modules whose path has `scope`."""
    # It is imported after `onnx_runtime`, which has turned the library's telemetry off.
    from onnxruntime import quantization

    with ScratchFolder() as scratch, quietly():
        file = Path(scratch, "model.onnx")
        file.write_bytes(graph)
        if not scope:
            quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
        nodes = [node.name for node in onnx.load(file).graph.node if scope and scope in node.name]
        quantization.quantize_dynamic(
            file,
            file,
            op_types_to_quantize=["MatMul", "Gemm"],
            nodes_to_quantize=nodes,
            **int8_weights(),
        )
        return file.read_bytes()


def int8_weights() -> dict[str, object]:
    """The options with which ONNX Runtime's quantisers round weights."""
    from onnxruntime.quantization import QuantType

    # Without VNNI, a processor adds two products in 16 bits, which weights within ±64 fit.
    return {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns of every traced condition, and the quantiser logs every tensor."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def converting(backbone: str, advice: str = "") -> Iterator[None]:
    """Turn a failure into `NotConvertible`. The exporter and the quantiser raise many types."""
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise NotConvertible(f"{backbone} cannot be converted to ONNX: {cause}.{advice}") from error
