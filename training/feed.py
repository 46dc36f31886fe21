"""Batches of fresh problems, made by worker processes."""

import queue
import random
import threading
from collections import deque

import numpy as np
import torch
from problems import Problem, problem
from scenery import random_scene

_POOL = 48  # scenes that a worker holds
_USES = {1: 8, 2: 6, 3: 4}  # problems made from a scene, on average


class Problems(torch.utils.data.IterableDataset):
    def __init__(self, grid, batch, album, seed):
        self.grid, self.batch, self.album, self.seed = grid, batch, album, seed

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        rng = np.random.default_rng([self.seed, worker.id if worker else 0])
        larger = {1: 2048, 2: 160, 3: 72}[len(self.grid)]
        shape = (
            (self.grid[0] + 4, larger, larger)
            if len(self.grid) == 3
            else (larger,) * len(self.grid)
        )
        scenes = deque(maxlen=_POOL)
        while True:
            problems = []
            for _ in range(self.batch):
                if not scenes or rng.random() * _USES[len(shape)] < 1:
                    scenes.append(random_scene(shape, self.album, rng))
                problems.append(problem(scenes[rng.integers(len(scenes))], self.grid, rng))
            yield Problem(*map(_stacked, zip(*problems, strict=True)))


def _stacked(values):
    stack = np.stack(values)
    return torch.from_numpy(stack.astype(np.float32) if stack.dtype == float else stack)


def batches(problems, workers):
    """Yield batches for ever. If the workers fall behind, a recent batch is used again."""
    if not workers:
        yield from problems
    loader = torch.utils.data.DataLoader(problems, None, num_workers=workers, pin_memory=True)
    source = iter(loader)
    recent = deque([next(source)], 200)
    yield recent[0]  # no other thread may touch the GPU while its first step is recorded
    fresh = queue.Queue(4)

    def fetch():
        for batch in source:
            fresh.put(batch)

    threading.Thread(target=fetch, daemon=True).start()
    while True:
        try:
            recent.append(fresh.get(block=len(recent) < 20))
            yield recent[-1]
        except queue.Empty:
            yield random.choice(recent)
