"""Read the package's graphs back, to train on: python training/shipped.py WEIGHTS NDIM."""

import sys

import numpy as np
import onnx
import torch
from export import FOLDER
from network import Network


def _constants(graph):
    return {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}


def _read_planner(planner, graph):
    constants = _constants(graph)
    for name, parameter in planner.named_parameters():
        # A product without a bias is stored transposed, under a name of the exporter's.
        products = (x.T for key, x in constants.items() if "MatMul" in key)
        parameter.data = torch.tensor(constants[name] if name in constants else next(products))


def _read_stage(stage, graph):
    """The graph's convolutions come in the order of the stage's layers."""
    constants = _constants(graph)
    layers = [layer for layer in stage.modules() if hasattr(layer, "weight")]
    makers = {node.output[0]: node for node in graph.node}

    def stored(name):
        codes, steps = (constants[x] for x in makers[name].input[:2])
        return (codes.T * steps).T

    scales = constants[makers["scales"].input[0]]
    nodes = [node for node in graph.node if node.op_type == "Conv"]
    for layer, node in zip(layers, nodes, strict=True):
        weight, bias = map(stored, node.input[1:])
        factors = np.tile(scales, len(bias) // len(scales)) if layer is stage.tail else 1
        layer.weight.data = torch.tensor((weight.T * factors).T, dtype=torch.float32)
        if layer.bias is not None:
            layer.bias.data = torch.tensor(bias * factors, dtype=torch.float32)


def save_shipped(weights, ndim):
    network = Network(int(ndim))
    _read_planner(network.planner, onnx.load(FOLDER / f"{ndim}d-planner.onnx").graph)
    for number, stage in enumerate(network.stages):
        _read_stage(stage, onnx.load(FOLDER / f"{ndim}d-stage{number}.onnx").graph)
    torch.save(network.state_dict(), weights)


if __name__ == "__main__":
    save_shipped(*sys.argv[1:])
