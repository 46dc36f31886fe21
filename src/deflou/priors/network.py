"""Runs the graphs of the learned prior. The training folder defines and exports them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from math import log, prod
from types import ModuleType
from typing import TYPE_CHECKING, cast

import numpy as np

from deflou.core.arrays import Array, Region, Shape, beside, host, namespace, on_device
from deflou.core.grid import ALIGNMENT, even_regions, whole
from deflou.core.progress import track
from deflou.core.threads import parallel_map, workers
from deflou.priors.blending import Controls, Verdict, blended, feature_count, features, verdict
from deflou.solvers.unrolled import Proposals, Surroundings

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


# Of the other providers, some are built in without a GPU, and one calls a remote service.
_GPUS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")
_SLAB = 1 << 16  # pixels
_ZERO = 128  # the U-Nets' outputs are bytes, of which this one stands for 0


@cache
def _runtime() -> ModuleType:
    # Unless this is set first, the import sends telemetry, stores an id of the device, and starts
    # a thread that hangs forked children.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller imported it earlier
    # Fresh memory costs more than the convolutions do, so all graphs share one pool of it.
    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    with suppress(RuntimeError):  # the caller may have registered one already
        onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
    return cast(ModuleType, onnxruntime)


@cache
def _session(name: str, threads: int) -> InferenceSession:
    onnxruntime = _runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Idle threads would otherwise spin through the Fourier steps between two stages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    graph = files("deflou.priors").joinpath("weights", f"{name}.onnx").read_bytes()
    gpus = [name for name in _GPUS if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(graph, options, providers=[*gpus, "CPUExecutionProvider"])


if hasattr(os, "register_at_fork"):  # a child would wait for ever for a session's threads to end
    os.register_at_fork(before=_session.cache_clear)


class Steerer:
    """One run of the network, on a grid of this shape. The last stage leaves its `verdict`."""

    verdict: Verdict

    def __init__(self, grid: Shape, contrast: float) -> None:
        self._grid, self._contrast = grid, contrast
        # The U-Nets halve each side three times.
        padded = [side + -side % ALIGNMENT for side in grid]
        if len(grid) == 3:  # and the planes twice
            padded[0] = grid[0] + -grid[0] % 4
        self._features = np.zeros((1, feature_count(len(grid)), *padded), np.float32)
        rows = max(1, _SLAB // prod(grid[1:]))
        self._slabs = list(even_regions(grid, (rows, *grid[1:])))
        self._stage = 0
        self._gains: Sequence[float] = ()
        self._inputs = {"features": self._features}

    def plan(self, resolution: Array) -> Iterator[tuple[Sequence[float], float]]:
        inputs = {
            "resolution": host(resolution).astype(np.float32)[None],
            "log_contrast": np.array([[log(self._contrast)]], np.float32),
        }
        planner = _session(f"{len(self._grid)}d-planner", 1)
        ratios, slopes, gains, offsets = (x[0] for x in planner.run(None, inputs))
        for stage in track(range(len(ratios)), "Restoring"):
            self._stage, self._gains = stage, gains[stage].tolist()
            self._inputs["offsets"] = offsets[stage]
            yield ratios[stage].tolist(), float(slopes[stage, 0])

    def blend(self, proposals: Proposals, surroundings: Surroundings) -> tuple[Array, Array]:
        """Work on slabs that fit in a core's cache, before and after the U-Net."""
        like = proposals.height
        xp, slabs = namespace(like), [whole(self._grid)] if on_device(like) else self._slabs

        def show(slab: Region) -> None:
            inputs = features(*_within(slab, proposals, surroundings), self._gains)
            for channel, values in zip(self._features[0], inputs, strict=True):
                channel[slab] = host(values)

        parallel_map(show, slabs)
        session = _session(f"{len(self._grid)}d-stage{self._stage}", workers())
        codes, scales, self._inputs["memory"] = session.run(None, self._inputs)
        count = len(Controls._fields)
        is_last = len(scales) > count
        change, mobility = xp.empty_like(like), xp.empty_like(like)
        if is_last:
            self.verdict = Verdict(*(xp.empty_like(like) for _ in Verdict._fields))

        def apply(slab: Region) -> None:
            floats = (xp.astype(beside(code[slab], like), xp.float32) for code in codes[0])
            pairs = zip(floats, scales.tolist(), strict=True)
            outputs = [(code - _ZERO) * scale for code, scale in pairs]
            controls = Controls(*outputs[:count])
            change[slab], mobility[slab] = blended(
                controls, *_within(slab, proposals, surroundings)
            )
            if is_last:
                found = verdict(outputs[count:], proposals.mobility[slab], mobility[slab])
                for target, values in zip(self.verdict, found, strict=True):
                    target[slab] = values

        parallel_map(apply, slabs)
        return change, mobility


def _within(
    slab: Region, proposals: Proposals, surroundings: Surroundings
) -> tuple[Proposals, Surroundings]:
    part = Proposals(
        height=proposals.height[slab],
        slopes=[slope[slab] for slope in proposals.slopes],
        local=proposals.local[slab],
        bands=[band[slab] for band in proposals.bands],
        mobility=proposals.mobility[slab],
    )
    return part, Surroundings(*(values[slab] for values in surroundings))
