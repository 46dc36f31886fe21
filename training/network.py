"""The unrolled network: a planner, and one U-Net shared by the stages between data steps."""

import torch
from problems import RADIUS
from torch import nn
from torch.nn import functional

STAGES = 5
WIDTHS = (32, 64, 96)


class Planner(nn.Module):
    """Sets every stage from the information |h|^2 / N on a 64 x 64 grid of frequencies.

    Per stage it returns the log unit of the U-Net's inputs, the log level and the slope of the
    data step's prior spectrum, and the offsets that tell the U-Net where it stands.
    """

    def __init__(self):
        super().__init__()
        radius = torch.tensor(RADIUS).float().flatten()
        centres = torch.tensor([0.03, 0.08, 0.16, 0.28, 0.45])
        bands = torch.exp(-(((radius[:, None] - centres) / (0.4 * centres)) ** 2))
        self.register_buffer("bands", bands / bands.sum(0))
        self.register_buffer("levels", torch.tensor([0.01, 0.04, 0.15, 0.6])[:, None] ** 2)
        self.register_buffer("typical", 0.004 * (radius**2 + 0.02**2) ** -1.25)
        self.hidden = nn.Linear(21, 64)
        self.out = nn.Linear(64, STAGES * (3 + WIDTHS[0]))
        nn.init.zeros_(self.out.weight)
        start = torch.zeros(STAGES, 3 + WIDTHS[0])
        start[:, 1] = torch.linspace(1.0, -1.0, STAGES)
        start[0, 1:3] = torch.tensor([2.0, 1.0])
        self.out.bias.data = start.flatten()

    def forward(self, information):
        flat = information.flatten(1)
        log_error = 0.5 * (1 / (flat + 1 / self.typical)).mean(1, keepdim=True).log()
        passed = (1 - 1 / (1 + flat[:, None] * self.levels)) @ self.bands
        features = torch.cat([2 * passed.flatten(1) - 1, log_error + 2], 1)
        plan = self.out(torch.tanh(self.hidden(features))).unflatten(1, (STAGES, -1))
        return plan[..., 0] + log_error, plan[..., 1] + 2 * log_error, plan[..., 2], plan[..., 3:]


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.second.weight.data *= 0.3

    def forward(self, x):
        return x + self.second(torch.relu_(self.first(x)))


class Stage(nn.Module):
    """From the estimate and the data step's correction: an update, a log error and a memory."""

    def __init__(self):
        super().__init__()
        a, b, c = WIDTHS
        self.head = nn.Conv2d(8, a, 3, bias=False)
        self.recall = nn.Conv2d(a, a, 1, bias=False)
        self.blocks = nn.ModuleList(Block(width) for width in (a, b, c, b, a))
        self.down = nn.ModuleList(nn.Conv2d(i, o, 2, 2, bias=False) for i, o in ((a, b), (b, c)))
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(i, o, 2, 2, bias=False) for i, o in ((c, b), (b, a))
        )
        self.tail = nn.Conv2d(a, 4, 3, padding=1, bias=False)
        self.tail.weight.data *= 0.05
        self.doubt = nn.Sequential(
            nn.Conv2d(a, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(),
            nn.Conv2d(16, 4, 1),
        )  # fmt: skip

    def forward(self, pair, memory, offsets):
        # Filters that sum to zero over the estimate make the stage blind to a pedestal.
        scene, correction = self.head.weight.split(4, 1)
        filters = torch.cat([scene - scene.mean((1, 2, 3), keepdim=True), correction], 1)
        packed = functional.pixel_unshuffle(functional.pad(pair, (2,) * 4, "replicate"), 2)
        if self.training:
            packed = packed.contiguous(memory_format=torch.channels_last)
        x = functional.conv2d(packed, filters) + self.recall(memory) + offsets[..., None, None]
        # The head stays in float32, because the estimate is large beside the detail that matters.
        with torch.autocast("cpu", enabled=self.training):
            fine = self.blocks[0](x.bfloat16() if self.training else x)
            middle = self.blocks[1](self.down[0](fine))
            coarse = self.blocks[2](self.down[1](middle))
            middle = self.blocks[3](middle + self.up[0](coarse))
            memory = self.blocks[4](fine + self.up[1](middle)).float()
        return functional.pixel_shuffle(self.tail(memory), 2), memory

    def error(self, memory):
        """The standard deviation of the estimate's error, in the stage's unit."""
        return functional.pixel_shuffle(functional.softplus(self.doubt(memory)), 2) + 0.01


class Unrolled(nn.Module):
    def __init__(self):
        super().__init__()
        self.planner, self.stage = Planner(), Stage()
        self.register_buffer("shape", torch.tensor((RADIUS**2 + 0.02**2) / 0.2**2).float().log())

    def forward(self, information, projected, stages=STAGES):
        log_unit, log_level, slope, offsets = self.planner(information)
        batch, side = information.shape[:2]
        estimate = torch.zeros(batch, side, side)
        memory = torch.zeros(batch, WIDTHS[0], side // 2, side // 2)
        memory = memory.contiguous(memory_format=torch.channels_last)
        for k in range(stages):
            unit = log_unit[:, k, None, None].exp()
            precision = (slope[:, k, None, None] * self.shape - log_level[:, k, None, None]).exp()
            misfit = projected - information * torch.fft.rfft2(estimate)
            correction = torch.fft.irfft2(misfit * (information + precision).reciprocal())
            estimate = estimate + correction
            pair = torch.stack([estimate, correction if k else 0 * correction], 1) / unit[:, None]
            update, memory = self.stage(pair, memory, offsets[:, k])
            estimate = estimate + unit * update[:, 0]
        return estimate, unit.detach() * self.stage.error(memory.detach())[:, 0]
