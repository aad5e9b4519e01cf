"""Joins ONNX graphs, and wraps a scorer's into the file that runs beside a production line."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx.parser
from onnx import compose, helper

from lvad_ops.backbones.onnx_runtime import OPSET
from lvad_ops.defects.detectors.model_file import Header
from lvad_ops.defects.detectors.scorer import FRAME, HEAT, SCORE

# The oldest version of the format that has `OPSET`, so that older runtimes open the file.
_IR_VERSION = 8
_PREAMBLE = f'<ir_version: {_IR_VERSION}, opset_import: ["": {OPSET}]>'

# Pillow resizes across and then down, and rounds after each pass. This gives the same pixels.
_TO_FRAME = """
to_frame (uint8[height, width, 3] image) => (uint8[{height}, {width}, 3] {frame})
<int64[1] first = {{0}}, int64[1] across = {{{width}}}, int64[4] size = {{1, 3, {height}, {width}}},
 float half = {{0.5}}>
{{
    planes = Transpose <perm = [2, 0, 1]> (image)
    batch = Unsqueeze (planes, first)
    pixels = Cast <to = 1> (batch)
    leading = Shape <end = 3> (pixels)
    narrow_size = Concat <axis = 0> (leading, across)
    narrow = Resize <mode = "linear", antialias = 1, exclude_outside = 1>
        (pixels, "", "", narrow_size)
    raised = Add (narrow, half)
    rounded = Floor (raised)
    small = Resize <mode = "linear", antialias = 1, exclude_outside = 1> (rounded, "", "", size)
    small_raised = Add (small, half)
    bytes = Cast <to = 2> (small_raised)
    small_planes = Squeeze (bytes, first)
    {frame} = Transpose <perm = [1, 2, 0]> (small_planes)
}}
"""
_TO_VERDICT = """
to_verdict (uint8[height, width, 3] image, float {score}, float[rows, columns] {heat})
    => (float score, bool flagged, float[height, width] heatmap)
<float threshold = {{{threshold:.9e}}}, float usual = {{{usual:.9e}}},
 float range = {{{range:.9e}}}>
{{
    score = Identity ({score})
    flagged = Greater ({score}, threshold)
    above = Sub ({heat}, usual)
    coarse = Div (above, range)
    size = Shape <end = 2> (image)
    heatmap = Resize <mode = "linear"> (coarse, "", "", size)
}}
"""


def joined(graphs: Sequence[bytes], outputs: Sequence[str]) -> onnx.ModelProto:
    """Join graphs into one, in which each takes the earlier ones' inputs and outputs by name."""
    whole, known, opsets = (
        onnx.GraphProto(name="detector"),
        set[str](),
        dict[str, onnx.OperatorSetIdProto](),
    )
    for number, graph in enumerate(graphs):
        model, prefix = onnx.load_from_string(graph), f"{number}/"
        opsets |= {opset.domain: opset for opset in model.opset_import}
        inputs, results = list(model.graph.input), list(model.graph.output)
        part = compose.add_prefix_graph(model.graph, prefix)
        whole.input.extend(value for value in inputs if value.name not in known)
        whole.output.extend(value for value in results if value.name in outputs)
        whole.node.extend(_copy(value.name, prefix + value.name) for value in inputs)
        whole.node.extend(part.node)
        whole.node.extend(_copy(prefix + value.name, value.name) for value in results)
        whole.initializer.extend(part.initializer)
        known |= {value.name for value in inputs + results}
    used = {node.domain for node in whole.node}
    imports = [opset for domain, opset in opsets.items() if domain in used]
    return helper.make_model(whole, opset_imports=imports, ir_version=_IR_VERSION)


def standalone(scorer: bytes, header: Header) -> bytes:
    """Wrap a scorer's graph, so that it takes an `image` of any size and applies the threshold."""
    width, height = header.frame
    to_frame = _TO_FRAME.format(width=width, height=height, frame=FRAME)
    to_verdict = _TO_VERDICT.format(
        score=SCORE,
        heat=HEAT,
        threshold=header.calibration.threshold,
        usual=header.usual_heat,
        range=header.heat_range,
    )
    before, after = (
        onnx.parser.parse_model(_PREAMBLE + text).SerializeToString()
        for text in (to_frame, to_verdict)
    )
    model = joined([before, scorer, after], ["score", "flagged", "heatmap"])
    model.producer_name = "lvad-ops"
    facts = {"threshold": header.calibration.threshold, "bit_depth": header.bit_depth or 8}
    helper.set_model_props(model, {key: str(value) for key, value in facts.items()})
    return bytes(model.SerializeToString())


def _copy(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])
