"""Nikon's ND2."""

import re
from functools import partial
from pathlib import Path

import nd2
import numpy as np

from deflou.core.arrays import Array, Index
from deflou.core.errors import InputError
from deflou.io.acquisition import Acquisition, Channel, one_each, positive
from deflou.io.image_file import ImageFile
from deflou.io.reordering import in_usual_order
from deflou.io.units import Step, step


def load(path: Path, hdu: int | str | None) -> ImageFile:
    with nd2.ND2File(path) as file:
        if file.attributes.sequenceCount < len(file.loop_indices):  # which nd2 fills with zeros
            raise InputError("some of its frames are missing")
        stored = "".join(name if name in tuple("TCZYXS") else "P" for name in file.sizes)
        data, axes = in_usual_order(path, stored, file.shape, partial(_part, path))
        return ImageFile(
            data,
            axes,
            steps=_steps(file),
            acquisition=_acquisition(file),
            description=file.text_info.get("description", ""),
        )


def _part(path: Path, index: Index) -> Array:
    with nd2.ND2File(path) as file:
        return np.array(file.to_dask(wrapper=False)[index].compute(scheduler="synchronous"))


def _steps(file: nd2.ND2File) -> dict[str, Step]:
    found = {}
    for channel in (file.metadata.channels or [])[:1]:
        volume = channel.volume
        stated = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        found = {letter: step(size, "um") for letter, size, is_known in stated if is_known}
    for loop in file.experiment:
        if loop.type == "TimeLoop":
            found["T"] = step(loop.parameters.periodMs, "ms")
        elif loop.type == "NETimeLoop":  # of several phases, which may differ in their pace
            periods = {phase.periodMs for phase in loop.parameters.periods}
            found["T"] = step(periods.pop(), "ms") if len(periods) == 1 else None
    return {letter: size for letter, size in found.items() if size}


def _acquisition(file: nd2.ND2File) -> Acquisition:
    stated = file.metadata.channels
    if not stated:
        return Acquisition()
    _, *texts = re.split(r"Plane #\d+:", description := file.text_info.get("description", ""))
    if len(texts) != len(stated):
        texts = [description if len(stated) == 1 else ""] * len(stated)
    channels = []
    for each, text in zip(stated, texts, strict=True):
        own = each.channel
        colour = own.color.r, own.color.g, own.color.b
        excitation = _excitation(positive(own.excitationLambdaNm), text)
        channels.append(Channel(own.name, colour, positive(own.emissionLambdaNm), excitation))
    microscope = stated[0].microscope
    return Acquisition(
        positive(microscope.objectiveNumericalAperture),
        positive(microscope.immersionRefractiveIndex),
        one_each(channels, file.sizes.get("C", 1)),
    )


def _excitation(stated: float | None, description: str) -> float | None:
    """A filter of several bands states its first, so the lines that were on have the last word."""
    lines = {float(line) for line in re.findall(r"ExW:\s*(\d+);[^\n]*; On", description)}
    if not lines or stated in lines:
        return stated
    return lines.pop() if len(lines) == 1 else None
