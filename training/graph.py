"""A stage as an ONNX graph in 8-bit integers, which runs up to four times faster than in floats.

Tensors have their channels last, as ONNX Runtime's integer kernels want them. Its convolutions are
declared with the channels first, between transposes that it removes. Each operation is declared in
floats, between conversions: a processor fuses the three into one in integers, and a GPU runs them.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_LARGEST_WEIGHT = 63  # with 7 bits, sums of products cannot overflow on processors without VNNI


class Tensor(NamedTuple):
    """Bytes that stand for ``scale * (byte - zero)``."""

    name: str
    scale: float
    zero: int


class Graph:
    """`ranges` gives the least and the greatest value of each named tensor."""

    def __init__(self, ndim, ranges):
        self.ndim, self.ranges = ndim, ranges
        self.nodes, self.constants = [], []
        self.first = (0, ndim + 1, *range(1, ndim + 1))
        self.last = (0, *range(2, ndim + 2), 1)

    def constant(self, values, dtype):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, kind, *inputs, name=None, **attributes):
        name = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def coding(self, key, name=""):
        """A range that starts at 0 makes the conversion to bytes a ReLU."""
        low, high = self.ranges[key]
        low = min(low, 0)
        scale = max(high - low, 1e-6) / 255
        return Tensor(name, scale, round(-low / scale))

    def terms(self, tensor):
        return self.constant(tensor.scale, np.float32), self.constant(tensor.zero, np.uint8)

    def quantised(self, name, coding, output=None):
        codes = self.node("QuantizeLinear", name, *self.terms(coding), name=output)
        return coding._replace(name=codes)

    def floats(self, tensor):
        return self.node("DequantizeLinear", tensor.name, *self.terms(tensor))

    def transposed(self, tensor, order):
        return tensor._replace(name=self.node("Transpose", tensor.name, perm=order))

    def convolved(self, x, layer, coding, factors=1.0):
        """`factors` multiply the output's channels."""
        weights = layer.weight.detach().numpy()
        steps = abs(weights).reshape(len(weights), -1).max(1) / _LARGEST_WEIGHT + 1e-12
        bias = 0 if layer.bias is None else layer.bias.detach().numpy()

        def stored(codes, dtype, scales):
            zeros = [self.constant(0 * scales, dtype)] if dtype == np.int8 else []
            inputs = self.constant(np.rint(codes), dtype), self.constant(scales, np.float32)
            return self.node("DequantizeLinear", *inputs, *zeros, axis=0)

        result = self.node(
            "Conv",
            self.floats(self.transposed(x, self.first)),
            stored((weights.T / steps).T, np.int8, steps * factors),
            stored(bias / steps / x.scale, np.int32, steps * factors * x.scale),
            strides=layer.stride,
            pads=2 * layer.padding,
        )
        return self.transposed(self.quantised(result, coding), self.last)

    def added(self, a, b, key, name=None):
        total = self.node("Add", self.floats(a), self.floats(b))
        return self.quantised(total, self.coding(key), name)

    def spread_out(self, x, factors, channels):
        """Do as `network.spread_out` does. Along the last axis, that is a mere change of shape."""
        ndim = self.ndim
        split = self.constant([*[0] * (ndim + 1), *factors[:-1], -1], np.int64)
        paired = [axis for i in range(1, ndim) for axis in (i, i + ndim)]
        order = (0, *paired, ndim, 2 * ndim)
        moved = self.node("Transpose", self.node("Reshape", x.name, split), perm=order)
        sides = self.node("Shape", x.name, end=-1)
        larger = self.node("Mul", sides, self.constant([1, *factors], np.int64))
        shape = self.node("Concat", larger, self.constant([channels], np.int64), axis=0)
        return x._replace(name=self.node("Reshape", moved, shape))


def stage_graph(stage, ranges, reaches):
    """Follow `network.Trunk`. `reaches` are the largest absolute values of the outputs."""
    trunk, ndim = stage.trunk, len(stage.trunk.halves)
    graph, layers = Graph(ndim, ranges), dict(trunk.named_modules())

    def through(x, *names):
        for name in names:
            x = graph.convolved(x, layers[name], graph.coding(name))
        return x

    def declared(name, kind, rank):
        return helper.make_tensor_value_info(name, kind, [None] * rank)

    inputs = [declared("features", TensorProto.FLOAT, ndim + 2)]
    inputs.append(declared("offsets", TensorProto.FLOAT, 1))
    shown = graph.transposed(graph.quantised("features", graph.coding("features")), graph.last)
    fine = through(shown, "head", "fine_in")
    entry = through(fine, "to_middle")
    if "recalled" in ranges:
        inputs.append(declared("memory", TensorProto.UINT8, ndim + 2))
        entry = graph.added(entry, graph.coding("recalled", "memory"), "with_memory")
    entry = graph.added(entry, graph.quantised("offsets", graph.coding("offsets")), "entry")
    middle = through(entry, "middle_in")
    coarse = through(middle, *trunk.descent, "from_coarse")
    rising = graph.spread_out(coarse, trunk.halves, trunk.middle_in.out_channels)
    middle = graph.added(middle, rising, "middle")
    memory = graph.added(middle, through(middle, "middle_out.0", "middle_out.1"), "memory", "kept")
    rising = graph.spread_out(through(memory, "from_middle"), trunk.halves, trunk.head.out_channels)
    fine = through(graph.added(fine, rising, "fine"), "fine_out")

    scales = reaches / 127
    factors = np.tile(1 / scales, stage.tail.out_channels // stage.outputs)
    packed = graph.convolved(fine, stage.tail, Tensor("", 1.0, 128), factors)
    codes = graph.spread_out(packed, trunk.first_stride, stage.outputs)
    graph.node("Transpose", codes.name, name="codes", perm=graph.first)
    graph.node("Identity", graph.constant(scales, np.float32), name="scales")
    outputs = [
        declared("codes", TensorProto.UINT8, ndim + 2),
        declared("scales", TensorProto.FLOAT, 1),
        declared("kept", TensorProto.UINT8, ndim + 2),
    ]
    body = helper.make_graph(graph.nodes, "stage", inputs, outputs, graph.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
