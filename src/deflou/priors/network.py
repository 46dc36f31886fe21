"""Runs the graphs of the learned prior. The training folder defines and exports them."""

import os
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from deflou.core.arrays import Array
from deflou.core.threads import workers

PLANNER_GRID = (64, 64)
_MULTIPLE = 8  # the U-Net halves the image three times
_MEMORY_CHANNELS = 32
_SMALL = 1 << 17  # pixels


@cache
def _session(name: str, threads: int, small: bool = False) -> Any:
    # Unless this is set first, the import sends telemetry, stores an id of the device, and starts
    # a thread that hangs forked children.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller imported it earlier
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = small  # an arena spares page faults, but never shrinks
    # Idle threads would otherwise spin through the Fourier steps between two stages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    graph = files("deflou.priors").joinpath(f"{name}.onnx").read_bytes()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


if hasattr(os, "register_at_fork"):  # a child would wait for ever for a session's threads to end
    os.register_at_fork(before=_session.cache_clear)


def plan(information: Array) -> list[tuple[float, float, float, Array]]:
    """Each stage's unit, its prior's log level and slope, and its offsets.

    `information` is the squared gain over the noise's spectrum, on `PLANNER_GRID`.
    """
    inputs = {"information": np.float32(information[None])}
    units, levels, slopes, offsets = (
        x[0] for x in _session("planner", 1).run(None, inputs)
    )
    return list(zip(np.exp(units).tolist(), levels.tolist(), slopes.tolist(), offsets, strict=True))


def stage(
    estimate: Array, correction: Array, memory: Array | None, offsets: Array
) -> tuple[Array, Array]:
    """The update to the estimate, and the memory for the next stage."""
    pair = np.stack([estimate, correction], dtype=np.float32, casting="same_kind")
    pair = np.pad(pair, [(0, 0), *((0, -n % _MULTIPLE) for n in estimate.shape)], "wrap")[None]
    if memory is None:
        memory = np.zeros((1, _MEMORY_CHANNELS, *(n // 2 for n in pair.shape[2:])), np.float32)
    inputs = {"pair": pair, "memory": memory, "offsets": offsets[None]}
    session = _session("stage", workers(), estimate.size <= _SMALL)
    update, remembered = session.run(None, inputs)
    return update[0, 0, : estimate.shape[0], : estimate.shape[1]], remembered


def error(memory: Array, shape: tuple[int, ...]) -> Array:
    """The standard deviation that the last stage expects of its error, in its unit."""
    (std,) = _session("error", workers()).run(None, {"memory": memory})
    return std[0, 0, : shape[0], : shape[1]]
