"""A restoration whose models are chosen, ready to be carried out piece by piece."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from deflou.core.arrays import Array, Precision, Shape, result_type, seed_of
from deflou.core.errors import InputError
from deflou.core.progress import track
from deflou.evidence.scores import Summary
from deflou.measurement.blurs import PsfsLike, checked_psf, psf_per_band
from deflou.measurement.inputs import is_periodic
from deflou.measurement.pixels import Image, Pixels, is_lazy
from deflou.priors.prior import Posterior
from deflou.psf.prepare import Oversampling
from deflou.restoration.choosing import choose_plans, given_plans
from deflou.restoration.model import Model
from deflou.restoration.model_file import read_model
from deflou.restoration.piece import Layer, Piece, Task
from deflou.restoration.plan import Plan
from deflou.restoration.resolution import Resolution
from deflou.restoration.settings import Settings
from deflou.restoration.source_table import Rows, rows_of
from deflou.restoration.tiling import default_memory, tile_shape, tiles

_PREVIEW = {1: 1 << 20, 2: 1200, 3: 256}  # the most pixels along an axis of a part to look at


@dataclass(frozen=True, eq=False)
class Job:
    """The image, each band's plan, and what was done to the input on the way."""

    image: Image
    plans: tuple[Plan, ...]
    periodic: bool
    notes: tuple[str, ...]
    seed: int
    memory: int
    largest_sides: Shape | None = None
    _solved: dict[int, Posterior] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def prepare(
        cls, image: Image, psf: PsfsLike | None, oversampling: Oversampling, settings: Settings
    ) -> Job:
        """Choose the models, or take those of `settings`."""
        periodic = is_periodic(settings.boundary)
        seed = seed_of(settings.rng)
        resolution = Resolution.of(settings.resolution, image.band_shape)
        notes: list[str] = []
        if settings.model is None:
            given = psf_per_band(psf, image)
            distinct = {id(each): each for each in given}  # bands that share a PSF share its work
            ready = {
                key: checked_psf(each, image.band_shape, oversampling, periodic, notes)
                for key, each in distinct.items()
            }
            plans = choose_plans(image, [ready[id(each)] for each in given], settings, seed)
        elif psf is None:
            model = settings.model
            model = model if isinstance(model, Model) else read_model(Path(model))
            plans = given_plans(image, model, settings, seed)
        else:
            raise InputError("a model has its own PSF; give the model alone")
        plans = [replace(plan, resolution=resolution) for plan in plans]
        notes += _notes_of(plans)
        memory = settings.max_memory or max(default_memory(image.band_shape, p) for p in plans)
        return cls(image, tuple(plans), periodic, tuple(dict.fromkeys(notes)), seed, memory)

    @property
    def model(self) -> Model:
        """The models of all bands."""
        return Model(tuple(plan.model for plan in self.plans))

    def dtype(self, layer: Layer) -> Precision:
        """Return the type of a layer's values."""
        return np.dtype(bool) if layer is Layer.MASK else result_type(self.image.pixels.data.dtype)

    @cached_property
    def sides(self) -> Shape:
        """The shape of a tile without its halo, the same in every band."""
        shape = self.image.band_shape
        plans = {plan.model: plan for plan in self.plans}.values()
        each = [tile_shape(shape, plan, self.memory, self.largest_sides) for plan in plans]
        return tuple(np.min(each, 0).tolist())

    @cached_property
    def tasks(self) -> list[tuple[Task, Pixels]]:
        """Every tile of every band, each with its band."""
        tasks = []
        for number, (band, plan) in enumerate(zip(self.image.bands, self.plans, strict=True)):
            parts = tiles(band.shape, self.sides, plan, self.periodic)
            periodic = self.periodic and len(parts) == 1
            for place, tile in enumerate(parts):
                seed = (self.seed, number, place)
                index = band.index(tile.inner)
                task = Task(plan.within(tile.outer), tile, number, index, periodic, seed)
                tasks.append((task, band))
        return tasks

    def pieces(self, done: Container[int] = (), keep: bool = True) -> Iterator[tuple[int, Piece]]:
        """Yield the numbered pieces not `done`. If `keep`, no tile is ever restored twice."""
        for number in track([n for n in range(len(self.tasks)) if n not in done], "Tiles"):
            task, band = self.tasks[number]
            pixels = band.cut(task.tile.outer)
            piece = Piece(task, pixels, self._solved.get(number), self.image.device)
            yield number, piece
            if keep and piece.posterior is not None:
                self._solved[number] = piece.posterior

    def assemble(self, layer: Layer) -> Array:
        """Return a layer of the whole image."""
        whole = np.empty(self.image.shape, self.dtype(layer))
        for _, piece in self.pieces():
            whole[piece.task.index] = piece.layer(layer)
        return whole

    def samples(self, count: int) -> Array:
        """Draw whole images from the posterior, along a new first axis."""
        whole = np.empty((count, *self.image.shape), self.dtype(Layer.IMAGE))
        for _, piece in self.pieces():
            whole[(slice(None), *piece.task.index)] = piece.samples(count)
        return whole

    def rows(self) -> list[Rows]:
        """Return the point sources of each tile."""
        return [rows_of(piece) for _, piece in self.pieces()]

    def summaries(self) -> list[Summary]:
        """Sum up all comparisons; with several models, the one that decided each."""
        first_users = {plan.model: n for n, plan in reversed(list(enumerate(self.plans)))}
        if len(first_users) == 1:
            return [selection.summary() for selection in self.plans[0].comparisons]
        summaries = []
        for number in sorted(first_users.values()):
            for last in self.plans[number].comparisons[-1:]:
                summaries.append(
                    replace(last, title=f"{last.title} for channel {number}").summary()
                )
        return summaries

    @cached_property
    def central(self) -> Job:
        """The job itself if it is small, or else a part of it to look at."""
        pixels, axes = self.image.pixels, self.image.channel_axes
        largest = _PREVIEW[len(self.image.band_shape)]
        region = []
        for axis, n in enumerate(self.image.shape):
            if axis in axes:  # three colours of the first frame
                region.append(slice(0, min(n, 3 if axis == axes[-1] else 1)))
            else:
                start = max(n - largest, 0) // 2
                region.append(slice(start, min(start + largest, n)))
        sides = tuple(part.stop - part.start for part in region)
        if sides == self.image.shape and not is_lazy(pixels.data):
            return self
        image = replace(self.image, pixels=pixels.cut(tuple(region)).in_memory())
        if any(part.start for part in region):  # the sky's coordinates count from the old corner
            image = replace(image, celestial=None)
        of_band = tuple(part for axis, part in enumerate(region) if axis not in axes)
        plans = tuple(plan.within(of_band) for plan in self.plans[: len(image.bands)])
        return replace(self, image=image, plans=plans, periodic=False)


def _notes_of(plans: list[Plan]) -> list[str]:
    if len(plans) == 1:
        return list(plans[0].notes)
    users = Counter(plan.model for plan in plans)
    fitted = {plan.model: plan for plan in reversed(plans)}.values()
    common = set.intersection(*(set(plan.notes) for plan in fitted)) if len(fitted) > 1 else set()
    notes = []
    for number, plan in enumerate(plans):
        notes += [x if x in common else f"Channel {number}: {x}" for x in plan.notes]
        if (others := users.pop(plan.model, 1) - 1) > 0:
            notes.append(f"Channel {number}: Its model also serves {others} later frame(s).")
    return notes
