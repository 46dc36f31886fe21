"""Complete the saturated or masked core of a bright source from its wings.

Such a core may hold a hundred times the light that is seen, and no solver that starts from the data
gets there in few steps. So a source is fitted to the pixels about the hole. If it explains them, it
stands in for the hole's; any other hole is left as it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from deflou.calibration.wings import Wings
from deflou.core.arrays import Array, thinned
from deflou.core.masks import if_any, with_neighbours
from deflou.measurement.observation import Observation

_BRIGHT = 12.0  # noise deviations by which a hole's rim must stand above its surroundings
_SURROUNDINGS = 15  # the side of the box that counts as those
_WIDEST_BODY = 40  # pixels; a star's hole may be as wide as the PSF
_WINGS = 6  # pixels beyond the hole that are fitted, at least
_PSF_ERROR = 0.03  # the share of its light by which the rim is not trusted
_CLUTTER = 0.05  # of the rim's height; amid more light of other shapes, the prior does better
# The share of the rim's light by which a source may miss it. A body that misses it has the wrong
# edge, and so the wrong height. Real stars miss it by their PSF's speckles, and may do so in
# proportion to the share of their core that is hidden, which a solver would lose.
_STAR_MISS, _BODY_MISS = 0.5, 0.15
#: The error of a completed core's light, as stars and bodies show it if clipped on purpose.
CORE_ERROR = 0.2


def with_cores(observation: Observation) -> Observation:
    """Return the observation in which the hidden cores of bright sources count as seen."""
    if observation.bad is None or observation.psf.size == 1:
        return observation
    middles = ~with_neighbours(~observation.bad)
    if not middles.any():
        return observation
    data, bad = observation.data.copy(), observation.bad.copy()
    noise = _noise_of(data, bad)
    bright = middles & (data - ndimage.uniform_filter(data, _SURROUNDINGS) > _BRIGHT * noise)
    labels, _ = ndimage.label(middles)
    boxes = ndimage.find_objects(labels)
    for number in np.unique(labels[bright]):
        box = boxes[number - 1]
        hole = _Hole.of(observation, np.pad(labels[box] == number, 1), box, noise)
        light = None if hole is None else hole.light()
        if hole is not None and light is not None:
            data[hole.region][hole.core] = light[hole.core]
            bad[hole.region][hole.core] = False
    clipped = None if observation.clipped is None else if_any(observation.clipped & bad)
    return replace(observation, data=data, bad=if_any(bad), clipped=clipped)


@dataclass(frozen=True, eq=False)
class _Hole:
    """A region about a hole. `depth` is the radius of the largest ball in it, at `centre`."""

    region: tuple[slice, ...]
    seen: Observation
    centre: Array
    depth: float
    noise: float

    @classmethod
    def of(
        cls, observation: Observation, middle: Array, box: tuple[slice, ...], noise: float
    ) -> _Hole | None:
        """Return ``None`` for a hole that is too wide to say anything of its middle."""
        if min(middle.shape[-2:]) > max(*observation.psf.shape, _WIDEST_BODY):
            return None
        distance = ndimage.distance_transform_edt(middle)
        depth = float(distance.max()) + 1
        corner = np.array([side.start - 1 for side in box])
        centre = corner + np.argwhere(distance > depth - 1.7).mean(0)
        radius = depth + max(depth, _WINGS)
        region = tuple(slice(max(int(at - radius), 0), int(at + radius) + 2) for at in centre)
        start = [side.start for side in region]
        return cls(region, observation[region], centre - start, depth, noise)

    @cached_property
    def core(self) -> Array:
        """The bad pixels near the centre; a trail that leaves it stays a hole."""
        offsets = np.indices(self.seen.data.shape).T - self.centre
        core: Array = self._bad & (1.5 * self.depth + 1 > np.linalg.norm(offsets, axis=-1).T)
        return core

    def light(self) -> Array | None:
        """Return the fitted source on its background, if it explains the pixels about the hole."""
        if not self._stands_out():
            return None
        data, clipped = self.seen.data, self.seen.clipped
        # A PSF is known less well, for its light, the fainter its wings are.
        error = np.sqrt(self.noise**2 + _PSF_ERROR**2 * self._height * abs(self._above))
        psf, inside = self.seen.psf_at(self.centre), ndimage.distance_transform_edt(self.core)
        wings = Wings(data.astype(float), ~self._bad, error, psf, inside, self.centre)
        star, body = wings.star(), wings.body()
        is_body = body.beats(star)
        light = body.light if is_body else star.light
        tolerance = _BODY_MISS if is_body else _STAR_MISS * self._hidden_share(light)
        if not self._is_explained(light, tolerance):
            return None
        if clipped is None:
            return None if is_body else light  # nothing bounds a masked body, even from below
        if 2 * np.sum((light < data)[clipped & self.core]) > np.sum(clipped & self.core):
            return None
        return np.where(clipped, np.maximum(light, data), light)

    def _stands_out(self) -> bool:
        """Say whether the rim is so far above the noise and the clutter that a fit may succeed."""
        if not 2 * self._rim.ndim <= self._rim.sum() <= np.sum(~self._bad) / 4:
            return False
        clutter = np.quantile(self._above[~self._bad], 0.4)
        return bool(self._height > max(_BRIGHT * self.noise, clutter / (3 * _CLUTTER)))

    def _hidden_share(self, light: Array) -> float:
        """Return the share of the core's light that lies above the rim's height."""
        core = np.mean((light - self.seen.data + self._above)[self.core])
        return float(1 - self._height / max(core, self._height))

    def _is_explained(self, light: Array, tolerance: float) -> bool:
        miss = abs(light - self.seen.data)
        return bool(
            self.core.flat[light.argmax()]
            and np.median(miss[~self._bad]) < _CLUTTER * self._height + self.noise / 2
            and miss[self._rim].sum() < tolerance * self._above[self._rim].sum()
        )

    @cached_property
    def _rim(self) -> Array:
        return np.asarray(with_neighbours(self.core) & ~self._bad)

    @cached_property
    def _above(self) -> Array:
        """The data over the level of the region's darker parts."""
        return np.asarray(self.seen.data - np.quantile(self.seen.data[~self._bad], 0.2))

    @cached_property
    def _height(self) -> float:
        """That of the rim's bright parts; a diffraction ring may darken the rest."""
        return float(np.quantile(self._above[self._rim], 0.9))

    @property
    def _bad(self) -> Array:
        assert self.seen.bad is not None
        return self.seen.bad


def _noise_of(data: Array, bad: Array) -> float:
    steps = abs(thinned(np.diff(data))[thinned(~(bad[..., 1:] | bad[..., :-1]))])
    return float(np.median(steps[steps > 0])) if steps.any() else np.inf
