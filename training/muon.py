"""Muon, by Jordan and others: momentum whose update is made nearly orthogonal."""

from collections import defaultdict

import torch
from precision import FAST_FLOAT


class Muon:
    """For convolution filters. Those of one shape are treated together; `rate` is a tensor."""

    def __init__(self, weights, rate):
        self.rate, self.groups = rate, defaultdict(list)
        for weight in weights:
            self.groups[weight.shape].append(weight)
        self.momenta = [
            torch.zeros(len(group), shape[0], shape[1:].numel(), device=rate.device)
            for shape, group in self.groups.items()
        ]

    @torch.no_grad()
    def step(self):
        for group, momentum in zip(self.groups.values(), self.momenta, strict=True):
            gradient = torch.stack([weight.grad for weight in group]).flatten(2)
            momentum.lerp_(gradient, 0.05)
            update = _orthogonalised(gradient.lerp(momentum, 0.95))
            current = torch.stack(group)
            change = self.rate * (update.view(current.shape) + 0.02 * current)
            torch._foreach_sub_(group, list(change))


def _orthogonalised(matrices):
    """Newton-Schulz steps towards unit singular values."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT.contiguous()
    matrices = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(FAST_FLOAT)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices.float()
