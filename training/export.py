"""Write the package's ONNX graphs from a checkpoint: python training/export.py CHECKPOINT."""

import sys
from pathlib import Path

import torch
from network import WIDTHS, Unrolled
from torch import nn

FOLDER = Path(__file__).resolve().parents[1] / "src" / "deflou" / "models"


class Error(nn.Module):
    def __init__(self, stage):
        super().__init__()
        self.stage = stage

    def forward(self, memory):
        return self.stage.error(memory)


def write(name, module, inputs):
    sized = {
        key: {2: f"{key}_rows", 3: f"{key}_columns"} for key, x in inputs.items() if x.ndim == 4
    }
    path, example = FOLDER / f"{name}.onnx", tuple(inputs.values())
    torch.onnx.export(
        module, example, path, input_names=[*inputs], dynamic_axes=sized, dynamo=False
    )


def export(checkpoint):
    model = Unrolled().eval()
    model.load_state_dict(torch.load(checkpoint)[1][0])
    memory = torch.zeros(1, WIDTHS[0], 32, 32)
    write("planner", model.planner, {"information": torch.ones(1, 64, 33)})
    write(
        "stage",
        model.stage,
        {"pair": torch.zeros(1, 2, 64, 64), "memory": memory, "offsets": torch.zeros(1, WIDTHS[0])},
    )
    write("error", Error(model.stage).eval(), {"memory": memory})


if __name__ == "__main__":
    export(sys.argv[1])
