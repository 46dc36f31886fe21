"""Combine the exposures in several files, or in one cube, into one file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from deflou.combination.combining import Exposures
from deflou.core.errors import InputError, require_count
from deflou.core.grid import whole
from deflou.io import ImageFile
from deflou.io.units import Step
from deflou.measurement.blurs import PsfLike, psf_per_band
from deflou.measurement.pixels import Image
from deflou.pipeline.beams import fwhm_in_pixels
from deflou.pipeline.opened import Opened
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.provenance import short_name
from deflou.pipeline.restore_files import Restorer, Targets
from deflou.pipeline.sources import Sources
from deflou.restoration.settings import Settings


@dataclass(frozen=True)
class FileCombiner:
    """How to combine; `sources` has an entry for each file, and `shifts` for each frame."""

    sources: Sequence[Sources]
    settings: Settings
    shifts: Sequence[Sequence[float]] | None = None
    upsample: int = 1
    resolution: str | None = None

    def run(self, names: Sequence[str], targets: Targets, outputs: Outputs) -> Outcome:
        """Combine the files `names`."""
        companions = [name for each in self.sources for name in each.names]
        outputs.claim(targets.paths, [*names, *companions])
        require_count("--upsample", self.upsample)
        restorer = Restorer(self.sources[0], self.settings)
        opened, images, labels = [], [], []
        psfs: list[PsfLike | None] = []
        for name, sources in zip(names, self.sources, strict=True):
            with sources.naming(name):
                opened.append(each := _frames_in(name, sources, len(names)))
                psfs += psf_per_band(each.psf(), each.image)
            frames = _split(each.image)
            images += frames
            label = short_name(name)
            labels += [
                f"{label}, frame {n}" if len(frames) > 1 else label for n in range(len(frames))
            ]
        first = replace(
            opened[0], file=_as_one_frame(opened[0].file, self.upsample), image=images[0]
        )
        restorer.require(targets, outputs, first)
        factors = {float(factor) for each in opened for factor in np.ravel(each.oversampling)}
        if len(factors) > 1:
            raise InputError("the PSFs differ in their pixel sizes; bring them to one")
        fwhm = None if self.resolution is None else fwhm_in_pixels(self.resolution, first)
        settings = replace(self.settings, resolution=fwhm)
        exposures = Exposures(images, labels)
        job = exposures.job(
            cast(list[PsfLike], psfs), factors.pop(), self.shifts, self.upsample, settings
        )
        notes = [*dict.fromkeys(note for each in opened for note in each.notes), *job.notes]
        outcome = restorer.deliver(
            names[0], first, job, Outcome(notes, job.summaries()), targets, outputs
        )
        sides = " x ".join(map(str, job.image.band_shape))
        outcome.headline = f"Combined {len(images)} frames into {sides} pixels."
        return outcome


def _frames_in(name: str, sources: Sources, files: int) -> Opened:
    """A file on its own is a cube of frames."""
    if files == 1 and sources.channel_axis is None:
        sources = replace(sources, channel_axis=[0])
    opened = sources.open(name)
    if "S" in opened.file.axes or opened.file.encoding is not None:
        raise InputError("only frames of one colour, in linear light, can be combined")
    if len(opened.image.band_shape) != 2 or (files > 1 and opened.image.channel_axes):
        raise InputError(
            f"it has the shape {opened.image.shape}; name several 2-D images, or one cube of them"
        )
    return opened


def _split(image: Image) -> list[Image]:
    """The frames of a cube share its coordinates, which therefore say nothing of their shifts."""
    if not image.channel_axes:
        return [image]
    frames = [Image(band.cut(whole(band.shape)), ()) for band in image.bands]
    return [replace(frames[0], celestial=image.celestial), *frames[1:]]


def _as_one_frame(file: ImageFile, upsample: int) -> ImageFile:
    """Return the calibration of the result."""
    shape = tuple(upsample * n for n in file.data.shape[-2:])
    steps = {x: Step(s.size / upsample, s.unit) for x, s in file.steps.items() if x in "YX"}
    inward = {x: (step.size - file.steps[x].size) / 2 for x, step in steps.items()}
    origin = {x: at + inward.get(x, 0) for x, at in file.origin.items() if x in "YX"}
    data = np.broadcast_to(np.zeros((), file.data.dtype), shape)
    result = replace(file, data=data, axes="YX", steps=steps, origin=origin, beams=(), display={})
    if file.header is None:
        return result
    from deflou.io.fits_header import of_one_band, on_finer_pixels  # astropy is slow to import

    header = file.header if file.data.ndim == 2 else of_one_band(file.header, 2)
    if upsample > 1 and (file.beam or file.beams):
        raise InputError("a map with a beam is well sampled, and keeps its pixels: omit --upsample")
    return replace(result, header=on_finer_pixels(header, upsample) if upsample > 1 else header)
