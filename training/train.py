"""Train the learned prior of one dimension for a given time. See docs/model-card.md."""

import argparse
import os
import time
from pathlib import Path

import album
import torch
from feed import Problems, batches
from muon import Muon
from network import Network
from objective import TERMS, losses
from problems import Problem
from torch import distributed

_MUON_RATE, _ADAM_RATE = 8e-3, 1e-3
_WARM_UP = 150  # steps


class Trainer:
    """One step of both optimisers, at a rate that can change between replays of a CUDA graph."""

    def __init__(self, network, device):
        self.network = network
        named = dict(network.named_parameters())
        filters = {name: p for name, p in named.items() if "trunk" in name and p.ndim > 2}
        others = [p for name, p in named.items() if name not in filters]
        self.rates = torch.zeros(2, device=device)
        self.muon = Muon(filters.values(), self.rates[0])
        self.adam = torch.optim.Adam(
            others, self.rates[1], (0.9, 0.99), fused=True, capturable=True
        )

    def set_rate(self, share):
        self.rates[0].fill_(share * _MUON_RATE)
        self.rates[1].fill_(share * _ADAM_RATE)

    def step(self, batch):
        self.network.zero_grad()
        loss, terms = losses(self.network, batch)
        loss.backward()
        gradients = [p.grad for p in self.network.parameters()]
        if distributed.is_initialized():
            flat = averaged(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, part in zip(
                gradients, flat.split([x.numel() for x in gradients]), strict=True
            ):
                gradient.copy_(part.view(gradient.shape))
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for gradient in gradients:  # a batch that overflows teaches nothing
            gradient.nan_to_num_(0, 0, 0)
        self.muon.step()
        self.adam.step()
        return terms.mean(1)


def averaged(values):
    """Under torchrun, take the mean over its processes. One for each core is fastest on a CPU."""
    if distributed.is_initialized():
        distributed.all_reduce(values)
        values /= distributed.get_world_size()
    return values


def recorded(step, example):
    """Record `step` as a CUDA graph, which spares the launch of its thousands of small kernels."""
    inputs = Problem(*(x.cuda() for x in example))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        terms = step(inputs)

    def replay(batch):
        for target, values in zip(inputs, batch, strict=True):
            target.copy_(values, non_blocking=True)
        graph.replay()
        return terms

    return replay


def train(output, grid, batch, minutes, photographs, weights, rates, workers, seed):
    deadline = time.monotonic() + 60 * minutes
    rank = int(os.environ.get("RANK", 0))
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    problems = Problems(tuple(grid), batch, photographs and album.load(photographs), seed + rank)
    feed = batches(problems, workers)
    first = next(feed)
    network = Network(len(grid)).to(device)
    if weights:
        network.load_state_dict(torch.load(weights, map_location=device))
    trainer = Trainer(network, device)
    step = recorded(trainer.step, first) if device == "cuda" else trainer.step

    began, history, reported = time.monotonic(), [], 0
    for number, problem_batch in enumerate(feed, 1):
        elapsed = torch.tensor((time.monotonic() - began) / (deadline - began))
        progress = min(float(averaged(elapsed)), 1)
        share = rates[0] + (rates[1] - rates[0]) * progress
        trainer.set_rate(share * min(number / _WARM_UP, 1))
        history.append(step(problem_batch).cpu())
        if int(20 * progress) > reported and rank == 0:
            reported = int(20 * progress)
            table = torch.stack(history)
            means = (f"{n} {x:.3f}" for n, x in zip(TERMS, table.nanmean(0), strict=True))
            failed = int(table.isnan().any(1).sum())
            print(f"{progress:.0%}, step {number}, {failed} failed:", *means, flush=True)
            torch.save(network.state_dict(), output)
            history.clear()
        if progress == 1:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--grid", type=int, nargs="+", required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--photographs", type=Path, help="the file that album.py writes, for 2-D")
    parser.add_argument("--weights", type=Path, help="weights to go on from")
    parser.add_argument("--rates", type=float, nargs=2, default=(1, 0), help="first and last")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    train(**vars(parser.parse_args()))
