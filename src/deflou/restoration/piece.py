"""One tile, restored under a plan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import islice, repeat

import numpy as np

from deflou.calibration.cores import CORE_ERROR, with_cores
from deflou.calibration.patches import Patch
from deflou.checking.data_term import refined
from deflou.core.arrays import Array, Index, Precision, either, host, result_type, thinned
from deflou.core.errors import InputError
from deflou.core.masks import if_any
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.observation import beyond_reach
from deflou.measurement.operators import Operator
from deflou.measurement.pixels import Pixels
from deflou.points.bright import without_bright_points
from deflou.points.records import Points
from deflou.priors.prior import Posterior
from deflou.restoration.plan import Plan, likelihoods
from deflou.restoration.tiling import Tile


class Layer(Enum):
    """The arrays of a restoration."""

    IMAGE = "image"
    STD = "std"
    RESIDUAL = "residual"
    NOISE_STD = "noise_std"
    MASK = "mask"

    @property
    def needs_posterior(self) -> bool:
        """Whether the tile must be restored first."""
        return self not in (Layer.NOISE_STD, Layer.MASK)


@dataclass(frozen=True, eq=False)
class Task:
    """One tile of one band, without its pixels.

    `band` is its number, and `index` is where the result goes in the whole array. The `seed` makes
    random results independent of the order of work.
    """

    plan: Plan
    tile: Tile
    band: int
    index: Index
    periodic: bool
    seed: tuple[int, ...]


class Piece:
    """A task with its pixels. Its arrays are those of the tile's kept part, in the data's unit."""

    def __init__(
        self,
        task: Task,
        pixels: Pixels,
        posterior: Posterior | None = None,
        device: Array | None = None,
    ) -> None:
        self.task, self.plan = task, task.plan
        self.patch = Patch.of(pixels.read(), task.plan.defects)
        #: What the prior found, once `solve` has run or if it was known.
        self.posterior = posterior
        self._device = device

    @property
    def likelihood(self) -> Likelihood | None:
        """That of the light which the prior restores: all of it, or what the `points` leave."""
        return self._layers[0]

    @property
    def points(self) -> Points | None:
        """The bright point sources, if the prior leaves any."""
        return self._layers[1]

    @cached_property
    def _layers(self) -> tuple[Likelihood | None, Points | None]:
        if self.whole_likelihood is None or not self.plan.prior.leaves_points:
            return self.whole_likelihood, None
        rest, points = without_bright_points(self.whole_likelihood)
        return rest, points if len(points) else None

    @cached_property
    def whole_likelihood(self) -> Likelihood | None:
        """``None`` if there is nothing to restore: the band is constant, or no pixel is good."""
        plan = self.plan
        if plan.noise is None or not self.patch.good_share:
            return None
        observation = plan.units.observe(self.patch, plan.model.psf, self.task.periodic)
        observation = replace(observation, device=self._device, grid=plan.grid)
        return likelihoods([with_cores(observation)], plan.noise)[0]

    @cached_property
    def completed(self) -> Array | None:
        """The hidden cores that were completed from their wings, if there are any."""
        bad, likelihood = self.patch.bad, self.whole_likelihood
        if bad is None or likelihood is None:
            return None
        return if_any(bad if likelihood.bad is None else bad & ~likelihood.bad)

    def solve(self) -> tuple[Operator, Likelihood, Posterior] | None:
        """Restore the tile, unless that is done or there is nothing to restore."""
        if self.likelihood is None:
            return None
        operator, likelihood = self.likelihood.observation.operator, self.likelihood
        if self.posterior is None:
            rng = self.rng(0)
            found = self.plan.prior.posterior(operator, likelihood, rng)
            scene = host(found.scene)
            if scene.shape != operator.frame.grid:
                raise InputError(
                    f"the {self.plan.prior} prior gave a scene of shape {scene.shape}, "
                    f"not on the operator's grid {operator.frame.grid}"
                )
            if not np.isfinite(scene).all():
                raise InputError(f"the {self.plan.prior} prior gave NaN or infinite values")
            if (field := self.plan.field_of_term) is not None:
                scene = refined(self.plan.data_term, operator, likelihood, field, scene, rng)
            self.posterior = replace(found, scene=scene)
        return operator, likelihood, self.posterior

    def layer(self, layer: Layer) -> Array:
        """Return one of the arrays."""
        makers: dict[Layer, Callable[[], Array]] = {
            Layer.IMAGE: self._image,
            Layer.STD: self._std,
            Layer.RESIDUAL: self._residual,
            Layer.NOISE_STD: self._noise_std,
            Layer.MASK: self._mask,
        }
        return makers[layer]()[self.task.tile.kept]

    def samples(self, count: int) -> Array:
        """Draw from the posterior, along a new first axis."""
        solved = self.solve()
        errors: Iterator[Array | float] = repeat(0.0)
        if solved is not None:
            errors = self.plan.prior.errors(*solved, self.rng(2))
        draws, rng = [], self.rng(4)
        for error in islice(errors, count):
            points = self.points and self.points.drawn(rng)
            draws.append(self._drawn(error, points)[self.task.tile.kept])
        return np.array(draws)

    def rng(self, purpose: int) -> np.random.Generator:
        """Return the tile's own generator for one purpose."""
        return np.random.default_rng([*self.task.seed, purpose])

    @property
    def _dtype(self) -> Precision:
        return result_type(self.patch.data.dtype)

    @cached_property
    def _unknown(self) -> Array | None:
        """The pixels that get no estimate: filled ones, and those of wide holes."""
        holes = self.patch.bad if self.whole_likelihood is None else self.whole_likelihood.bad
        if holes is None:
            return None
        wide = beyond_reach(holes, self.plan.model.psf)
        if (outliers := self.plan.defects.outliers.mask()) is not None:
            wide &= ~outliers  # they were found beside good pixels, even at a hole's rim
        return either(wide, self.patch.filled)

    def _image(self) -> Array:
        return self._drawn(0.0, self.points)

    def _drawn(self, error: Array | float, points: Points | None) -> Array:
        patch, unknown = self.patch, self._unknown
        image = self._estimate(error, points)
        if unknown is not None and patch.saturated is not None:
            bounded = unknown & patch.saturated  # there is no estimate, but the bound holds
            image[bounded] = np.maximum(image[bounded], patch.data[bounded])
            unknown = unknown & ~bounded
        if unknown is not None:
            image[unknown] = np.nan
        if patch.filled is not None:
            np.copyto(image, patch.data, "unsafe", where=patch.filled)
        return image

    def _estimate(self, error: Array | float, points: Points | None) -> Array:
        patch, offset = self.patch, self.plan.units.offset
        if self.solve() is None:
            lost = self._mask() if patch.saturated is None else self._mask() & ~patch.saturated
            return np.where(lost, offset, patch.data).astype(self._dtype)
        image = self._outward(self._light(error, points))
        image += offset
        return image

    def _light(self, error: Array | float, points: Points | None) -> Array:
        """Return the restored scene at the plan's resolution, in the plan's units."""
        assert self.likelihood is not None and self.posterior is not None
        resolution, periodic = self.plan.resolution, self.task.periodic
        crop = self.likelihood.observation.operator.frame.crop
        scene = resolution.of_light(crop(self.posterior.scene + error), periodic)
        if points is not None:
            scene = scene + resolution.of_points(points, scene.shape, periodic)
        return scene

    def _std(self) -> Array:
        solved = self.solve()
        if solved is None:
            return self._outward(0.0, self._unknown)
        prior, resolution, periodic = self.plan.prior, self.plan.resolution, self.task.periodic
        crop = solved[0].frame.crop
        std = crop(prior.std(*solved, self.rng(1)))
        if resolution.fwhm:
            errors = map(crop, prior.errors(*solved, self.rng(2)))
            std = np.sqrt(resolution.variance_of_light(std, errors, periodic))
        if self.points is not None:
            std = np.sqrt(std**2 + resolution.variance_of_points(self.points, std.shape, periodic))
        if self.completed is not None:
            light = self._light(0.0, self.points) - np.median(thinned(solved[1].data))
            std = np.hypot(std, CORE_ERROR * self.completed * light)
        return self._outward(std, self._unknown)

    def _residual(self) -> Array:
        solved = self.solve()
        if solved is None:
            return self._outward(0.0, self.patch.bad)
        operator, likelihood, posterior = solved
        residual = likelihood.residual(operator.forward(posterior.scene))
        return self._outward(residual * self._exposure, self.patch.bad)

    def _noise_std(self) -> Array:
        variance = 0.0 if self.whole_likelihood is None else self.whole_likelihood.fixed_variance
        return self._outward(np.sqrt(variance) * self._exposure)

    @property
    def _exposure(self) -> Array | float:
        likelihood = self.whole_likelihood
        relative = 1.0 if likelihood is None else likelihood.observation.exposure
        return relative * self.plan.units.exposure

    def _mask(self) -> Array:
        return np.zeros(self.patch.data.shape, bool) if self.patch.bad is None else self.patch.bad

    def _outward(self, values: Array | float, unknown: Array | None = None) -> Array:
        """Scale values from the plan's units to the data's, with NaN where they are unknown."""
        result = np.empty(self.patch.data.shape, self._dtype)
        np.multiply(values, self.plan.units.scale, out=result, dtype=self._dtype)
        if unknown is not None:
            result[unknown] = np.nan
        return result
