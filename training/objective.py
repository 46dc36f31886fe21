"""Restore a batch of problems with `deflou.solvers.unrolled`, and score the result."""

from math import pi, sqrt

import torch
from network import Run

from deflou.core.grid import Frame, filtered
from deflou.measurement.likelihoods import SURE
from deflou.measurement.operators import Operator
from deflou.priors.learned import STANDING_VOTE
from deflou.solvers.unrolled import unroll

TERMS = ("linear", "stretched", "smoothed", "early", "std", "width")
_SHARES = (0.4, 0.4, 0.2, 0.1, 0.1, 0.08)


class BatchBlur(Operator):
    """Periodic convolutions, one for each problem. Real edges are pixels without trust."""

    def __init__(self, grid, gain, absolute):
        self.frame, self.gain, self.absolute = Frame(grid, grid), gain, absolute
        self.conjugate = gain.conj().resolve_conj()

    def forward(self, scene):
        return filtered(scene, self.gain, self.frame.grid)

    def adjoint(self, data):
        return filtered(data, self.conjugate, self.frame.grid)

    def to_modes(self, data):
        return torch.fft.rfftn(data, self.frame.grid) * self.conjugate

    def circulant(self, grid, dtype):
        return self.gain

    def magnitude(self):
        return BatchBlur(self.frame.grid, self.absolute, self.absolute)


class BatchLikelihood:
    """What `unroll` asks of a likelihood, for a batch of problems."""

    def __init__(self, batch):
        self.batch, self.data, self.clipped = batch, batch.data, batch.clipped
        self.seen = batch.trust > 0
        self.trust = batch.trust * ~batch.clipped
        self.photon, self.base = (per_pixel(x, batch.data) for x in (batch.photon, batch.base))
        self.least_variance = per_pixel(batch.dark.flatten(1).amin(1), batch.data)

    def variance(self, expected):
        return self.batch.dark + self.photon * (expected.detach() - self.base).relu()

    def weight(self, expected):
        variance = self.variance(expected)
        holds = self.clipped & (expected > self.data + SURE * variance.sqrt())
        return (self.seen & ~holds) / variance

    def residual(self, expected):
        residual = self.data - expected
        std = self.variance(expected).sqrt()
        bound = (residual / std).clamp(-6, 30)  # beyond which the ratio's slope is lost
        ratio = sqrt(2 / pi) / torch.special.erfcx(bound / sqrt(2))
        return torch.where(self.clipped, torch.maximum(std * ratio, residual), residual)

    def colour(self, grid):
        return self.batch.colour


def per_pixel(numbers, like):
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


def losses(network, batch):
    """Return the loss, and its terms for each problem.

    Errors count by their logs, as decibels do, so that easy and hard problems matter alike.
    """
    truth, grid = batch.truth, tuple(batch.truth.shape[1:])
    floor, knee = per_pixel(batch.floor, truth), per_pixel(batch.knee, truth)
    run = Run(network, batch.log_contrast[:, None])
    scene = unroll(BatchBlur(grid, batch.gain, batch.magnitude), BatchLikelihood(batch), floor, run)
    # Deep in a hole, and at the frame's edge, nothing can be known; that must not drown the rest.
    weight = batch.kept * (0.02 + run.coverage.clamp(0, 1) ** 2)
    weight = weight / per_pixel(weight.flatten(1).sum(1), truth)

    def mean(values):
        return (weight * values).flatten(1).sum(1)

    def log_error(error):
        return (mean(error**2) + 0.05**2).log()

    def stretched_error(estimate):
        return knee * ((estimate / knee).asinh() - (truth / knee).asinh())

    error = scene - truth
    early = [log_error(stretched_error(x + floor)) for x in run.estimates[1:-1]]
    std, vote, counted = run.verdict
    pulls = (error.detach() / std) ** 2
    counted = batch.kept * counted
    excess = (counted * vote).flatten(1).sum(1) / (counted.flatten(1).sum(1) + STANDING_VOTE)
    terms = [
        log_error(error),
        log_error(stretched_error(scene)),
        log_error(_smoothed(error)),
        sum(early) / len(early),
        mean(std.log() + 50 * (pulls / 100).log1p()),
        ((excess - batch.excess_width) / 0.1) ** 2,
    ]
    total = sum(share * term.mean() for share, term in zip(_SHARES, terms, strict=True))
    return total, torch.stack(terms).detach()


def _smoothed(values):
    """To a FWHM of about 2 pixels, where flux and position count, and not a pixel's share."""
    for axis in range(1, values.ndim):
        values = 0.42 * values + 0.29 * (values.roll(1, axis) + values.roll(-1, axis))
    return values
