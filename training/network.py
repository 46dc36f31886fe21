"""The network that steers `deflou.solvers.unrolled`: a planner, and one U-Net for each stage."""

from math import prod
from typing import NamedTuple

import torch
from precision import FAST_FLOAT
from torch import nn
from torch.nn import functional

from deflou.priors.blending import Controls, blended, feature_count, features, verdict
from deflou.solvers.unrolled import LAGS, NOISE_RATIOS

FILTERS = 3  # Wiener filters at each stage


class Size(NamedTuple):
    """The number of stages, the U-Net's channels from fine to coarse, and its coarsest layers."""

    stages: int
    widths: tuple[int, int, int]
    depth: int = 1


SIZES = {1: Size(5, (32, 48, 48)), 2: Size(4, (48, 128, 128), depth=2), 3: Size(4, (32, 64, 64))}


def convolution(ndim, inputs, outputs, kernel=3, stride=1, bias=True):
    kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[ndim - 1]
    padding = [side // 2 for side in kernel] if isinstance(kernel, tuple) else kernel // 2
    layer = kind(inputs, outputs, kernel, stride, padding, bias=bias)
    nn.init.kaiming_normal_(layer.weight, a=0.7)
    return layer


def spread_out(packed, factors):
    """Turn channels into pixels: each becomes a box with sides of `factors`."""
    ndim, (batch, _, *sides) = len(factors), packed.shape
    split = packed.movedim(1, -1).reshape(batch, *sides, *factors, -1)
    paired = [axis for i in range(1, ndim + 1) for axis in (i, i + ndim)]
    larger = [side * factor for side, factor in zip(sides, factors, strict=True)]
    return split.permute(0, *paired, -1).reshape(batch, *larger, -1).movedim(-1, 1)


def bounded(values, limit):
    return limit * torch.tanh(values / limit)


def evened(gradient):
    """Cap each problem's gradient near the batch's median, or a few would drown all the others.

    The verdict's cap is looser, as rare problems are what it must learn from.
    """
    parts = gradient.tensor_split([len(Controls._fields)], 1)
    capped = []
    for part, most in zip(parts, (1.5, 6.0), strict=True):
        pixels = part.flatten(2)
        size = (pixels.square().sum((1, 2)) + pixels.sum(2).square().sum(1) / 4).sqrt()
        factor = (most * size.median(0).values / (size + 1e-20)).clamp(max=1)
        capped.append(part * factor.view(-1, *[1] * (part.ndim - 1)))
    return torch.cat(capped, 1)


class Planner(nn.Module):
    """Sets every stage from the resolution that the blur allows, and the image's contrast.

    For each stage it gives the Wiener filters' ratios and slope, the gains of the U-Net's inputs,
    and offsets that tell the U-Net what it is dealing with.
    """

    def __init__(self, ndim, size):
        super().__init__()
        self.stages = size.stages
        self.parts = (FILTERS, 1, feature_count(ndim), size.widths[1])
        described = len(NOISE_RATIOS) * (len(LAGS) ** ndim + 1)
        self.first = nn.Linear(described, 96)
        self.contrast = nn.Linear(1, 96, bias=False)
        self.second = nn.Linear(96, 48)
        self.out = nn.Linear(48, size.stages * sum(self.parts))
        self.out.weight.data *= 0.05
        self.out.bias.data *= 0
        timid_to_bold = torch.tensor([-1.0, -3.0, -5.0])
        self.register_buffer("start", timid_to_bold + torch.linspace(0, 1.5, size.stages)[:, None])
        self.register_buffer("response", torch.tensor([0.4, 0.9, 1.3]))

    def forward(self, resolution, log_contrast):
        hidden = functional.silu(self.first(resolution) + self.contrast(log_contrast / 3))
        hidden = functional.silu(self.second(hidden))
        plan = self.out(hidden).unflatten(1, (self.stages, -1))
        ratios, slope, gains, offsets = plan.split(self.parts, 2)
        log_ratios = self.start - self.response * log_contrast[:, None] + bounded(2 * ratios, 6)
        # Below this ratio, float32 would amplify its own rounding errors.
        ratios = log_ratios.exp() + 1e-6
        return ratios, 0.3 + bounded(slope, 1.2), bounded(gains, 3).exp(), offsets


class Trunk(nn.Module):
    """A U-Net at 1/2, 1/4 and 1/8 of the size; a volume keeps its planes at the first level.

    The middle level's features are handed to the next stage as its memory.
    """

    def __init__(self, ndim, size):
        super().__init__()
        fine, middle, coarse = size.widths
        self.descent = ["to_coarse", *(f"coarse.{number}" for number in range(size.depth))]
        self.halves = (2,) * ndim
        self.first_stride = (1, 2, 2)[-ndim:]
        flat = (1, 3, 3)[-ndim:]
        self.head = convolution(ndim, feature_count(ndim), fine, flat, self.first_stride)
        self.fine_in = convolution(ndim, fine, fine)
        self.to_middle = convolution(ndim, fine, middle, 3, 2)
        self.middle_in = convolution(ndim, middle, middle)
        self.to_coarse = convolution(ndim, middle, coarse, 3, 2)
        self.coarse = nn.ModuleList(convolution(ndim, coarse, coarse) for _ in range(size.depth))
        self.from_coarse = convolution(ndim, coarse, middle * 2**ndim, 1, bias=False)
        self.middle_out = nn.ModuleList(convolution(ndim, middle, middle) for _ in range(2))
        self.from_middle = convolution(ndim, middle, fine * 2**ndim, 1, bias=False)
        self.fine_out = convolution(ndim, fine, fine, flat)
        for layer in (self.from_coarse, self.from_middle, self.middle_out[1]):
            layer.weight.data *= 0.4

    def forward(self, inputs, memory, offsets):
        """Every tensor that `graph.py` turns into bytes passes `watch`, under its name there."""
        watch, layers = self.watch, dict(self.named_modules())

        def linear(x, name):
            return watch(name, layers[name](x))

        def rectified(x, *names):
            for name in names:
                x = watch(name, torch.relu(layers[name](x)))
            return x

        fine = rectified(watch("features", inputs), "head", "fine_in")
        entry = linear(fine, "to_middle")
        if memory is not None:
            entry = watch("with_memory", entry + memory)
        entry = watch("entry", torch.relu(entry + watch("offsets", offsets)))
        middle = rectified(entry, "middle_in")
        coarse = linear(rectified(middle, *self.descent), "from_coarse")
        middle = watch("middle", middle + spread_out(coarse, self.halves))
        memory = watch("memory", middle + linear(rectified(middle, "middle_out.0"), "middle_out.1"))
        fine = watch("fine", fine + spread_out(linear(memory, "from_middle"), self.halves))
        return rectified(fine, "fine_out"), memory

    def watch(self, name, tensor):
        return tensor


class Stage(nn.Module):
    """From the features to the controls, and at the last stage to the verdict too."""

    def __init__(self, ndim, size, last):
        super().__init__()
        self.trunk = Trunk(ndim, size)
        self.outputs = len(Controls._fields) + (4 if last else 0)
        self.tail = convolution(
            ndim, size.widths[0], self.outputs * prod(self.trunk.first_stride), 1
        )
        self.tail.weight.data *= 0.02
        self.tail.bias.data *= 0

    def forward(self, inputs, offsets, memory):
        inputs = torch.stack(inputs, 1)
        if self.training and inputs.ndim > 3:  # convolutions are fastest with the channels last
            layout = torch.channels_last if inputs.ndim == 4 else torch.channels_last_3d
            inputs = inputs.to(FAST_FLOAT, memory_format=layout)
        halved = self.training and torch.bfloat16 == FAST_FLOAT
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=halved):
            fine, memory = self.trunk(inputs, memory, offsets.to(inputs.dtype))
            packed = self.tail(fine)
        outputs = spread_out(packed, self.trunk.first_stride)
        outputs = outputs.to(torch.float32, memory_format=torch.contiguous_format)
        if outputs.requires_grad:
            outputs.register_hook(evened)
        return outputs, memory


class Network(nn.Module):
    def __init__(self, ndim):
        super().__init__()
        size = SIZES[ndim]
        self.ndim = ndim
        self.planner = Planner(ndim, size)
        lasts = [number == size.stages - 1 for number in range(size.stages)]
        self.stages = nn.ModuleList(Stage(ndim, size, last) for last in lasts)


class Run:
    """One pass of a `Network` over a batch, as `unroll` wants it."""

    def __init__(self, network, log_contrast):
        self.network, self.log_contrast = network, log_contrast
        self.memory, self.estimates = None, []

    def plan(self, resolution):
        ratios, slopes, self.gains, self.offsets = self.network.planner(
            resolution, self.log_contrast
        )
        each_pixel = (..., *[None] * self.network.ndim)
        for ratio, slope in zip(ratios.unbind(1), slopes.unbind(1), strict=True):
            yield ratio[each_pixel].unbind(1), slope[:, 0][each_pixel]

    def blend(self, proposals, surroundings):
        number, each_pixel = len(self.estimates), (..., *[None] * self.network.ndim)
        inputs = features(proposals, surroundings, self.gains[:, number][each_pixel].unbind(1))
        offsets = self.offsets[:, number][each_pixel]
        outputs, self.memory = self.network.stages[number](list(inputs), offsets, self.memory)
        outputs, count = outputs.unbind(1), len(Controls._fields)
        change, mobility = blended(Controls(*outputs[:count]), proposals, surroundings)
        if outputs[count:]:
            self.verdict = verdict(outputs[count:], proposals.mobility, mobility)
        self.coverage = surroundings.coverage
        self.estimates.append(proposals.height + change)
        return change, mobility
