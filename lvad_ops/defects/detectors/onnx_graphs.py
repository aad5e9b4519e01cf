"""Joins ONNX graphs, and wraps a scorer's into the file that runs beside a production line."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx.parser
from onnx import compose, helper

from lvad_ops.backbones.onnx_runtime import OPSET
from lvad_ops.defects.detectors.model_file import Header
from lvad_ops.defects.detectors.scorer import FRAME, HEAT, SCORE
from lvad_ops.images.frames import Size

# The oldest version of the format that has `OPSET`, so that older runtimes open the file.
_IR_VERSION = 8
_PREAMBLE = f'<ir_version: {_IR_VERSION}, opset_import: ["": {OPSET}]>'

# One pass of Pillow's bilinear resize, with its 22-bit weights. ONNX's own Resize rounds a few
# pixels the other way, and in int8 that moves a score by several percent.
# This swaps the first two axes, and resizes the new first one.
_RESIZE = """
resize (uint8[height, width, 3] {source}) => (uint8[{length}, ?, 3] {result})
<double length = {{{length}.0}}, double zero = {{0.0}}, double half = {{0.5}}, double one = {{1.0}},
 double unit = {{4194304.0}}, int32 whole_unit = {{4194304}}, int32 half_unit = {{2097152}},
 int64[1] first = {{0}}, int64[1] second = {{1}}, int64[2] last_two = {{2, 3}}>
{{
    lines = Transpose <perm = [1, 0, 2]> ({source})
    shape = Shape <end = 1> (lines)
    whole_count = Squeeze (shape)
    count = Cast <to = 11> (whole_count)
    scale = Div (count, length)
    support = Max (scale, one)
    numbers = Range (zero, length, one)
    middles = Add (numbers, half)
    centres = Mul (middles, scale)
    starts = Sub (centres, support)
    first_taps = Floor (starts)
    span = Sum (support, support, one)
    offsets = Range (zero, span, one)
    offset_column = Unsqueeze (offsets, second)
    taps = Add (offset_column, first_taps)
    last = Sub (count, one)
    raised = Max (taps, zero)
    inside = Min (raised, last)
    is_inside = Equal (taps, inside)
    from_centre = Sub (taps, centres)
    between = Add (from_centre, half)
    distances = Abs (between)
    shares = Div (distances, support)
    slopes = Sub (one, shares)
    triangle = Max (slopes, zero)
    counted = Cast <to = 11> (is_inside)
    weights = Mul (triangle, counted)
    totals = ReduceSum (weights, first)
    normalised = Div (weights, totals)
    scaled = Mul (normalised, unit)
    rounded = Add (scaled, half)
    fixed = Cast <to = 6> (rounded)
    factors = Unsqueeze (fixed, last_two)
    places = Cast <to = 7> (inside)
    tapped = Gather (lines, places)
    samples = Cast <to = 6> (tapped)
    products = Mul (samples, factors)
    sums = ReduceSum <keepdims = 0> (products, first)
    nearest = Add (sums, half_unit)
    levels = Div (nearest, whole_unit)
    {result} = Cast <to = 2> (levels)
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
    to_verdict = _TO_VERDICT.format(
        score=SCORE,
        heat=HEAT,
        threshold=header.calibration.threshold,
        usual=header.usual_heat,
        range=header.heat_range,
    )
    outputs = ["score", "flagged", "heatmap"]
    model = joined([*to_frame_graphs(header.frame), scorer, _parsed(to_verdict)], outputs)
    model.producer_name = "lvad-ops"
    facts = {"threshold": header.calibration.threshold, "bit_depth": header.bit_depth or 8}
    helper.set_model_props(model, {key: str(value) for key, value in facts.items()})
    return bytes(model.SerializeToString())


def to_frame_graphs(size: Size) -> list[bytes]:
    """Return the graphs from `image` to `FRAME`, which has the pixels that `to_frame` gives."""
    passes = (("image", "narrowed", size[0]), ("narrowed", FRAME, size[1]))
    return [
        _parsed(_RESIZE.format(source=source, result=result, length=length))
        for source, result, length in passes
    ]


def _parsed(graph: str) -> bytes:
    return bytes(onnx.parser.parse_model(_PREAMBLE + graph).SerializeToString())


def _copy(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])
