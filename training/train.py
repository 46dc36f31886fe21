"""Train the learned prior of one dimension for a given time. See docs/model-card.md."""

import argparse
import time
from pathlib import Path

import album
import torch
from feed import Problems, batches
from muon import Muon
from network import Network
from objective import TERMS, losses
from problems import Problem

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
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for gradient in gradients:  # a batch that overflows teaches nothing
            gradient.nan_to_num_(0, 0, 0)
        self.muon.step()
        self.adam.step()
        return terms.mean(1)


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


def train(network, options, rank):
    """Take steps until the time is up. The process of rank 0 reports, and saves the weights."""
    deadline = time.monotonic() + 60 * options.minutes
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    photographs = options.photographs and album.load(options.photographs)
    problems = Problems(tuple(options.grid), options.batch, photographs, options.seed + rank)
    feed = batches(problems, options.workers)
    first = next(feed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    trainer = Trainer(network.to(device), device)
    step = recorded(trainer.step, first) if device == "cuda" else trainer.step

    first_rate, last_rate = options.rates
    began, history, reported = time.monotonic(), [], 0
    for number, batch in enumerate(feed, 1):
        progress = min((time.monotonic() - began) / (deadline - began), 1)
        share = first_rate + (last_rate - first_rate) * progress
        trainer.set_rate(share * min(number / _WARM_UP, 1))
        history.append(step(batch).clone())
        if int(20 * progress) > reported and rank == 0:
            reported = int(20 * progress)
            report(progress, number, torch.stack(history))
            torch.save(network.state_dict(), options.output)
            history.clear()
        if progress == 1:
            return


def report(progress, number, history):
    means = (f"{name} {x:.3f}" for name, x in zip(TERMS, history.nanmean(0), strict=True))
    failed = int(history.isnan().any(1).sum())
    print(f"{progress:.0%}, step {number}, {failed} failed:", *means, flush=True)


def main(options):
    """Several processes update the same weights without waiting for each other, as in Hogwild."""
    if options.processes > 1:
        torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    network = Network(len(options.grid))
    if options.weights:
        network.load_state_dict(torch.load(options.weights, map_location="cpu"))
    network.share_memory()
    for rank in range(1, options.processes):
        torch.multiprocessing.Process(target=train, args=(network, options, rank)).start()
    train(network, options, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--grid", type=int, nargs="+", required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--photographs", type=Path, help="the file that album.py writes, for 2-D")
    parser.add_argument("--weights", type=Path, help="weights to go on from")
    parser.add_argument("--rates", type=float, nargs=2, default=(1, 0), help="first and last")
    parser.add_argument("--processes", type=int, default=1, help="on a CPU, one for each core")
    parser.add_argument("--workers", type=int, default=0, help="that make problems, for a GPU")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
