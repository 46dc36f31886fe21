"""A restoration whose models are chosen, ready to be carried out piece by piece."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from deflou.calibration.survey import Patch
from deflou.core.arrays import Array, Seed, result_type, seed_of
from deflou.core.progress import track
from deflou.measurement.blurs import checked_psf, psf_per_band
from deflou.measurement.inputs import Image, Pixels, is_lazy, is_periodic
from deflou.restoration.piece import Piece
from deflou.restoration.plan import Candidates, Plan
from deflou.restoration.tiling import DEFAULT_MEMORY, Tile, tile_shape, tiles

_RACED = 3  # frames of a series on which the priors compete
_PREVIEW = {1: 1 << 20, 2: 1200, 3: 256}


@dataclass(frozen=True, eq=False)
class Task:
    """One tile of one band. Its seed makes random results independent of the order of work."""

    band: Pixels
    plan: Plan
    tile: Tile
    periodic: bool
    seed: tuple[int, ...]

    @property
    def index(self) -> tuple[Any, ...]:
        """Where the result goes in the whole array."""
        return self.band.index(self.tile.inner)

    def run(self, device: Any = None) -> Piece:
        return Piece.of(self.plan, Patch.read(self.band, self.tile.outer), self.periodic, device)

    def layer(self, piece: Piece, name: str, draw: int = 0) -> Array:
        """The kept part of what the piece's method of this name gives."""
        random = [np.random.default_rng([*self.seed, draw])] if name in ("std", "sample") else []
        return getattr(piece, name)(*random)[self.tile.kept]


@dataclass(frozen=True, eq=False)
class Job:
    """The image, each band's plan, and what was done to the input on the way."""

    image: Image
    plans: tuple[Plan, ...]
    periodic: bool
    notes: tuple[str, ...]
    seed: int
    memory: int
    largest_sides: tuple[int, ...] | None = None
    _kept: dict[int, Piece] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls,
        image: Image,
        psf: Any,
        *,
        prior: Any = "auto",
        noise: Any = "auto",
        data_term: str = "quadratic",
        boundary: str = "unknown",
        psf_oversampling: Any = 1,
        max_memory: int | None = None,
        rng: Seed = 0,
    ) -> "Job":
        bands, periodic = image.bands, is_periodic(boundary)
        candidates = Candidates.named(prior, noise, data_term, len(bands[0].shape))
        seed, given = seed_of(rng), psf_per_band(psf, image)
        notes: list[str] = []
        # Bands that share a PSF share its preparation.
        distinct = {id(each): each for each in given}
        ready = {
            key: checked_psf(each, bands[0].shape, psf_oversampling, periodic, notes)
            for key, each in distinct.items()
        }
        plans = _plans(image, [ready[id(each)] for each in given], candidates, periodic, seed)
        for number, plan in enumerate(plans):
            notes += [f"Channel {number}: {x}" if len(bands) > 1 else x for x in plan.notes]
        return cls(
            image,
            tuple(plans),
            periodic,
            tuple(dict.fromkeys(notes)),
            seed,
            max_memory or DEFAULT_MEMORY,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.image.pixels.data.shape)

    def dtype(self, layer: str) -> np.dtype:
        return np.dtype(bool) if layer == "mask" else result_type(self.image.pixels.data.dtype)

    @property
    def sides(self) -> tuple[int, ...]:
        """The shape of a tile without its halo, the same in every band."""
        shape = self.image.bands[0].shape
        return tuple(
            np.min(
                [tile_shape(shape, plan, self.memory, self.largest_sides) for plan in self.plans], 0
            ).tolist()
        )

    def tasks(self) -> list[Task]:
        sides, tasks = self.sides, []
        for number, (band, plan) in enumerate(zip(self.image.bands, self.plans, strict=True)):
            parts = tiles(band.shape, sides, plan, self.periodic)
            periodic = self.periodic and len(parts) == 1
            tasks += [
                Task(band, plan, tile, periodic, (self.seed, number, i))
                for i, tile in enumerate(parts)
            ]
        return tasks

    def pieces(self, done: Container[int] = ()) -> Iterator[tuple[int, Task, Piece]]:
        """Carry out the tasks not `done`. The pieces are kept if they fit in memory."""
        tasks = self.tasks()
        keep = (
            4 * self.plans[0].prior.floats_per_pixel * np.prod(self.shape, dtype=float)
            < 2 * self.memory
        )
        for number in track([n for n in range(len(tasks)) if n not in done], "Tiles"):
            piece = self._kept.get(number) or tasks[number].run(self.image.device)
            if keep:
                self._kept[number] = piece
            yield number, tasks[number], piece

    def summaries(self) -> list[dict[str, Any]]:
        """Of all comparisons; with several channels, of the one that decided each."""
        if len(self.plans) == 1:
            return [selection.summary() for selection in self.plans[0].comparisons]
        last = ((n, plan.comparisons[-1]) for n, plan in enumerate(self.plans) if plan.comparisons)
        return [x.summary() | {"title": f"{x.title} for channel {n}"} for n, x in last]

    def central(self) -> "Job":
        """The job itself if it is small, or else a part of it to look at."""
        pixels, axes = self.image.pixels, self.image.channel_axes
        ndim = len(self.shape) - len(axes)
        limits = [
            (3 if a == axes[-1] else 1) if a in axes else _PREVIEW[ndim]
            for a in range(len(self.shape))
        ]
        if not is_lazy(pixels.data) and all(
            n <= m for n, m in zip(self.shape, limits, strict=True)
        ):
            return self
        starts = [
            0 if a in axes else max(n - m, 0) // 2
            for a, (n, m) in enumerate(zip(self.shape, limits, strict=True))
        ]
        region = tuple(
            slice(s, min(s + m, n)) for s, m, n in zip(starts, limits, self.shape, strict=True)
        )
        data, mask, uncertainty = (None if x is None else np.asarray(x) for x in pixels.cut(region))
        image = replace(self.image, pixels=Pixels(data, mask, uncertainty, pixels.exponent))
        return replace(
            self, image=image, plans=self.plans[: len(image.bands)], periodic=False, _kept={}
        )

    def assemble(self, layer: str, draw: int = 0) -> Array:
        whole = np.empty(self.shape, self.dtype(layer))
        for _, task, piece in self.pieces():
            whole[task.index] = task.layer(piece, layer, draw)
        return whole


def _plans(
    image: Image, psfs: list[Any], candidates: Candidates, periodic: bool, seed: int
) -> list[Plan]:
    """In a long series with one PSF, a prior that wins on a few frames is taken for the others."""
    bands, shape, plans = image.bands, image.channel_shape, dict[int, Plan]()
    series = defaultdict(list)
    for number, psf in enumerate(psfs):
        series[id(psf), number % shape[-1] if len(shape) > 1 else 0].append(number)
    raced: dict[int, list[int]] = {}
    for frames in series.values():
        spread = [frames[i * (len(frames) - 1) // (_RACED - 1)] for i in range(_RACED)]
        raced |= {n: spread if len(frames) > 2 * _RACED and n not in spread else [] for n in frames}
    for number in track(sorted(raced, key=lambda n: len(raced[n])), "Choosing the model"):
        winners = [plans[n].prior.portable() for n in raced[number]]
        agreed = len({winner.name for winner in winners}) == 1 and all(
            plans[n].model for n in raced[number]
        )
        own = replace(candidates, priors=(winners[_RACED // 2],)) if agreed else candidates
        plans[number] = Plan.fit(
            bands[number], psfs[number], own, periodic, np.random.default_rng(seed)
        )
    return [plans[number] for number in range(len(bands))]
