"""Complete the saturated or masked core of a bright source from its wings.

Such a core may hold a hundred times the light that is seen, and no solver that starts from the data
gets there in few steps. So stars, or a body, are fitted to the pixels about the hole. If they
explain them, they stand in for the hole's; any other hole is left as it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from deflou.calibration.wings import Explanation, Wings
from deflou.core.arrays import Array, thinned
from deflou.core.masks import if_any, with_neighbours
from deflou.measurement.observation import Observation

_BRIGHT = 12.0  # noise deviations by which a hole's rim must stand above its surroundings
_SURROUNDINGS = 15  # the side of the box that counts as those
_WIDEST_BODY = 40  # pixels; a star's hole may be as wide as the PSF
_TRAIL = 2.5  # the depth of a core from which a bleed trail is clearly thinner
_MOST_STARS = 4  # that share a hole
_WINGS = 6  # pixels beyond the hole that are fitted, at least
_PSF_ERROR = 0.03  # the share of its light by which the rim is not trusted
_CLUTTER = 0.05  # of the rim's height; amid more light of other shapes, the prior does better
_BODY_MISS = 0.15  # of the rim's light; a body that misses it by more has the wrong edge and height
_STEEPER = 0.3  # of the rim's height; real stars' fits fall off faster than the data by 0.1 or so
_LIKE_FIT = 3.0  # nats; chance alone parts two fits by less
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
        # The box ends at the frame's edge, beyond which the hole may go on.
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in boxes[number - 1])
        middle, corner = labels[box] == number, np.array([side.start for side in box])
        if (found := _completed(observation, middle, corner, noise)) is not None:
            hole, light = found
            data[hole.region][hole.core] = light[hole.core]
            bad[hole.region][hole.core] = False
    clipped = None if observation.clipped is None else if_any(observation.clipped & bad)
    return replace(observation, data=data, bad=if_any(bad), clipped=clipped)


def _completed(
    observation: Observation, middle: Array, corner: Array, noise: float
) -> tuple[_Hole, Array] | None:
    """Return a hole with its light. `middle` marks its inner pixels, in a box at `corner`."""
    if min(middle.shape[-2:]) > max(*observation.psf.shape, _WIDEST_BODY):
        return None
    distance = ndimage.distance_transform_edt(middle)
    depth = float(distance.max()) + 1
    centre = corner + np.argwhere(distance > depth - 1.7).mean(0)
    # A trail that leaves the core stays a hole.
    thick = middle
    if distance.max() > _TRAIL:
        thick = ndimage.binary_dilation(ndimage.binary_erosion(middle, border_value=1))
    inner = corner + np.argwhere(thick)
    reach = 1.5 * depth + 1
    lone = _Hole.of(observation, centre[None], reach, depth + max(depth, _WINGS), noise)
    if middle.ndim == 1:
        return None if (light := lone.light_of_lines()) is None else (lone, light)
    farthest = np.linalg.norm(inner - centre, axis=1).max()
    light = lone.light_of_one()
    is_settled = light is not None and lone.is_point and farthest < reach
    if not is_settled and farthest < 2 * _MOST_STARS * depth:
        shared = _Hole.of(observation, inner, 1.5, _WINGS, noise)
        most = _MOST_STARS if farthest > depth else 2  # a ring of stars could mimic any round body
        if (lights := shared.light_of_several(most)) is not None:
            return shared, lights
    return None if light is None else (lone, light)


@dataclass(frozen=True, eq=False)
class _Hole:
    """A region about a hole, whose `core` is to be completed."""

    region: tuple[slice, ...]
    seen: Observation
    core: Array
    centre: Array
    noise: float

    @classmethod
    def of(
        cls, observation: Observation, places: Array, reach: float, radius: float, noise: float
    ) -> _Hole:
        """The core lies within `reach` of some of the `places`, and the region within `radius`."""
        from scipy.spatial import KDTree  # which takes a while to import

        ends = zip(places.min(0) - radius, places.max(0) + radius, strict=True)
        region = tuple(slice(max(int(low), 0), int(high) + 2) for low, high in ends)
        seen, places = observation[region], places - [side.start for side in region]
        assert seen.bad is not None
        core = seen.bad.copy()
        core[seen.bad] = KDTree(places).query(np.argwhere(seen.bad))[0] < reach
        return cls(region, seen, core, places.mean(0), noise)

    @cached_property
    def is_star(self) -> bool:
        """Whether a star explains the pixels about the hole as well as a body does."""
        return self._stands_out and not self._body.beats(self._star)

    @property
    def is_point(self) -> bool:
        """Whether that star fits the rim, and needed no widening, which a close pair would."""
        point = self._wings.point
        return self.is_star and self._star is point and self._wings.fits_rim(point)

    def light_of_one(self) -> Array | None:
        """Return the fitted source on its background, if it explains the pixels about the hole."""
        if not self._stands_out:
            return None
        return self._of_stars(self._star.light) if self.is_star else self._of_body()

    def light_of_several(self, most: int) -> Array | None:
        """Do the same for stars whose cores have merged, if one source clearly does worse."""
        if not self._stands_out:
            return None
        best = simplest = self._star if self.is_star else self._body
        for count in range(2, most + 1):
            stars = self._wings.stars(count)
            if stars.beats(best) and not best.beats(stars):
                best = stars
            elif best is not simplest:
                break
        # Several stars fit a flat galaxy or a speckled star better too, but not closely.
        if best is simplest or self._misses_rim(best.light) > _BODY_MISS:
            return None
        return self._of_stars(best.light)

    def light_of_lines(self) -> Array | None:
        """Do the same for a signal. Unless one sharp line fits, take the least light that does.

        Its hole has no outline, and its sides may fit a wide line as well as a far fainter pair.
        """
        if not self._stands_out:
            return None
        rivals = [self._wings.point, self._star, self._body, self._wings.stars(2)]
        bar = min(each.misfits[0] for each in rivals) + _LIKE_FIT
        fitting = [each for each in rivals if each.misfits[0] < bar]
        if fitting[0] is self._wings.point:
            return self._of_stars(fitting[0].light)
        faintest = min(fitting, key=lambda each: each.light[self.core].sum())
        return self._of_body() if faintest is self._body else self._of_stars(faintest.light)

    @cached_property
    def _wings(self) -> Wings:
        # A PSF is known less well, for its light, the fainter its wings are.
        error = np.sqrt(self.noise**2 + _PSF_ERROR**2 * self._height * abs(self._above))
        psf, inside = self.seen.psf_at(self.centre), ndimage.distance_transform_edt(self.core)
        return Wings(self.seen.data.astype(float), ~self._bad, error, psf, inside, self.centre)

    @cached_property
    def _star(self) -> Explanation:
        return self._wings.star()

    @cached_property
    def _body(self) -> Explanation:
        return self._wings.body()

    def _of_stars(self, light: Array) -> Array | None:
        """Real stars have speckles, and may miss their rim by the share that would be lost."""
        if self._is_too_steep(light):
            return None  # a broad summit, which stars on a flat background fit only by a spike
        core = np.mean((light - self.seen.data + self._above)[self.core])
        hidden = 1 - self._height / max(core, self._height)
        if not self._plateau.any():  # nothing then shows that it is bright, so the bar is higher
            return light if self._misses_rim(light) < hidden / 2 and self._is_alone(light) else None
        return self._raised(light) if self._misses_rim(light) < hidden else None

    def _of_body(self) -> Array | None:
        if not self._plateau.any():
            return None  # nothing bounds a masked body, even from below
        light = self._body.light
        is_high_enough = np.mean((light < self.seen.data)[self._plateau]) <= 0.5
        is_close = self._misses_rim(light) < _BODY_MISS and self._is_alone(light)
        return self._raised(light) if is_high_enough and is_close else None

    def _raised(self, light: Array) -> Array:
        return np.where(self._plateau, np.maximum(light, self.seen.data), light)

    @cached_property
    def _plateau(self) -> Array:
        """The clipped pixels of the core."""
        clipped = self.seen.clipped
        return np.zeros_like(self.core) if clipped is None else clipped & self.core

    @cached_property
    def _stands_out(self) -> bool:
        """Say whether the rim is so far above the noise and the clutter that a fit may succeed."""
        if not 2 * self._rim.ndim <= self._rim.sum() <= np.sum(~self._bad) / 4:
            return False
        clutter = np.quantile(self._above[~self._bad], 0.4)
        return bool(self._height > max(_BRIGHT * self.noise, clutter / (3 * _CLUTTER)))

    def _misses_rim(self, light: Array) -> float:
        """Return by what share of its light; a source that peaks outside the core misses it all."""
        miss, rim = abs(light - self.seen.data)[self._rim].sum(), self._above[self._rim].sum()
        return float(miss / rim) if self.core.flat[light.argmax()] and rim > 0 else 1.0

    def _is_too_steep(self, light: Array) -> bool:
        """Say whether it falls much further than the data, from the rim to the ring about that."""
        near, excess = with_neighbours(self.core), light - self.seen.data
        ring = with_neighbours(near) & ~near & ~self._bad
        fall = excess[self._rim].mean() - excess[ring].mean() if ring.any() else 0.0
        return bool(fall > _STEEPER * self._height)

    def _is_alone(self, light: Array) -> bool:
        miss = np.median(abs(light - self.seen.data)[~self._bad])
        return bool(miss < _CLUTTER * self._height + self.noise / 2)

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
