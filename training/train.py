"""Train the learned prior: python training/train.py CHECKPOINT [--steps N]. Resumes if it can."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from network import STAGES, Unrolled
from problems import problem
from scenes import scene_bank

BATCH = 10
SEED = 0
SHORT_STEPS = 2500  # the first steps run three stages only, which is cheaper


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal, for convolution filters."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 0.05)
            update = weight.grad.lerp(momentum, 0.95).flatten(1)
            update = update / (update.norm() + 1e-12)
            for _ in range(5):  # Newton-Schulz steps towards unit singular values
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            weight.mul_(1 - 0.02 * group["lr"]).sub_(update.view(weight.shape), alpha=group["lr"])


def batch(bank, step):
    rng = np.random.default_rng([SEED, step])
    parts = zip(*(problem(bank, rng) for _ in range(BATCH)), strict=True)
    kinds = (torch.float32, torch.float32, torch.complex64)
    return [torch.tensor(np.stack(p), dtype=kind) for p, kind in zip(parts, kinds, strict=True)]


def train(checkpoint, steps):
    torch.manual_seed(SEED)
    torch.set_flush_denormal(True)
    bank = scene_bank(np.random.default_rng(SEED))
    model = Unrolled().to(memory_format=torch.channels_last)
    inner = ("stage.blocks", "stage.down", "stage.up", "stage.recall")
    filters = {n: p for n, p in model.named_parameters() if n.startswith(inner) and p.ndim == 4}
    others = [p for n, p in model.named_parameters() if n not in filters]
    rates = (6e-3, 1.5e-3)
    optimisers = [Muon(filters.values(), rates[0]), torch.optim.Adam(others, rates[1], (0.9, 0.99))]
    parts, first = [model, *optimisers], 0
    if checkpoint.exists():
        first, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    losses, start = [], time.monotonic()
    for step in range(first, steps):
        truth, information, projected = batch(bank, step)
        estimate, std = model(information, projected, STAGES if step >= SHORT_STEPS else 3)
        squared = (estimate - truth) ** 2
        # The floor keeps nearly flat patches, whose error is tiny, from ruling the log.
        loss = (squared.mean((1, 2)) + 0.15 * (1 / (information + 30)).mean((1, 2))).log().mean()
        calibration = (std.log() + 0.5 * squared.detach() / std**2).mean()
        model.zero_grad()
        (loss + 0.1 * calibration).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimiser, rate in zip(optimisers, rates, strict=True):
            fraction = min((step + 1) / 100, 1, (steps - step) / (0.7 * steps))
            optimiser.param_groups[0]["lr"] = rate * fraction
            optimiser.step()
        losses.append(loss.item())
        if (step + 1) % 250 == 0 or step + 1 == steps:
            torch.save((step + 1, [part.state_dict() for part in parts]), checkpoint)
            seconds = time.monotonic() - start
            print(
                f"step {step + 1}: loss {np.mean(losses[-250:]):.4f}, {seconds:.0f} s", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=28_000)
    train(**vars(parser.parse_args()))
