"""Write the package's graphs: python training/export.py WEIGHTS NDIM [ALBUM]."""

import sys
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path

import album
import numpy as np
import onnx
import torch
from feed import Problems
from graph import stage_graph
from network import Network
from objective import losses

FOLDER = Path(__file__).resolve().parents[1] / "src" / "deflou" / "priors" / "weights"
GRIDS = {1: (512,), 2: (96, 96), 3: (24, 56, 56)}
_PROBLEMS = 200  # on which the ranges of the bytes are set
_COVERED = 0.97  # the share of those problems in which nothing exceeds its range


def measured_ranges(network, photographs):
    """Return, for each stage, the range of each tensor and the reach of each output."""
    extremes = [defaultdict(list) for _ in network.stages]

    def watch(found, name, tensor):
        found[name].append([float(tensor.min()), float(tensor.max())])
        return tensor

    def watch_outputs(found, module, inputs, outputs):
        found["outputs"].append(outputs[0][0].flatten(1).abs().amax(1).numpy())

    for stage, found in zip(network.stages, extremes, strict=True):
        stage.trunk.watch = partial(watch, found)
        stage.register_forward_hook(partial(watch_outputs, found))
    with torch.no_grad():
        for batch in islice(Problems(GRIDS[network.ndim], 1, photographs, seed=1), _PROBLEMS):
            losses(network, batch)
    recalled = {}
    for found in extremes:
        reaches = np.quantile(found.pop("outputs"), _COVERED, axis=0)
        ranges = {}
        for name, pairs in found.items():
            lows, highs = np.transpose(pairs)
            ranges[name] = np.quantile(lows, 1 - _COVERED), np.quantile(highs, _COVERED)
        yield ranges | recalled, reaches
        recalled = {"recalled": ranges["memory"]}


def export(weights, ndim, photographs=None):
    network = Network(int(ndim)).eval()
    network.load_state_dict(torch.load(weights, map_location="cpu"))
    FOLDER.mkdir(exist_ok=True)
    example = torch.zeros(1, network.planner.first.in_features), torch.zeros(1, 1)
    path, names = FOLDER / f"{ndim}d-planner.onnx", ["resolution", "log_contrast"]
    torch.onnx.export(network.planner, example, path, input_names=names, dynamo=False)
    measured = measured_ranges(network, photographs and album.load(photographs))
    for number, (stage, found) in enumerate(zip(network.stages, measured, strict=True)):
        onnx.save(stage_graph(stage, *found), FOLDER / f"{ndim}d-stage{number}.onnx")


if __name__ == "__main__":
    export(*sys.argv[1:])
