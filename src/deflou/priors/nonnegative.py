"""Priors for light that adds to a dark background: stars, galaxies, spots and fluorescence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import numpy as np
from scipy import ndimage

from deflou.core.arrays import Array, thinned
from deflou.core.gains import transfer
from deflou.core.grid import filtered
from deflou.core.progress import track
from deflou.measurement.observation import Observation
from deflou.priors.atom_fit import AtomFit, Settings, smoothed_quantile
from deflou.priors.prior import Posterior, Prior
from deflou.priors.stationary import Model

_UNDETECTED = 4e-4  # faint sources per pixel, times their squared significance
_STOPS = (4, 7, 10, 14, 19, 25, 32, 40, 50, 63, 80, 100)  # where fluorescence may stop


@dataclass(frozen=True)
class _NonNegativePrior(Prior):
    """The scene is a smooth background plus Gaussian atoms with non-negative amplitudes."""

    widths: ClassVar[tuple[float, ...]]
    threshold: ClassVar[float]
    sky_width: ClassVar[float | None]  # pixels over which the sky is smooth; None if constant
    non_negative = True
    steps: int
    background: float | None = None

    def objection(self, ndim: int, dark: bool, model: Model) -> str | None:
        return None if dark else "the image has no dark background"

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        scene = self._solve(observation, model)
        return Posterior(scene, lambda rng: self._std(observation, model, scene, rng))

    def _fit(self, observation: Observation, model: Model) -> AtomFit:
        settings = Settings(self.widths, self.threshold, self.sky_width, self.background)
        return AtomFit(observation, model, settings)

    def _solve(self, observation: Observation, model: Model) -> Array:
        fit = self._fit(observation, model)
        for _ in zip(track(range(self.steps), "Restoring"), fit.steps(), strict=False):
            pass
        if self.sky_width:
            fit.level_sky(observation, self.sky_width)
        return fit.scene()

    def _std(
        self, observation: Observation, model: Model, scene: Array, rng: np.random.Generator
    ) -> Array:
        """Observe a known scene like this one, restore it, and relate the error to the light."""
        frame = observation.frame
        truth = self._plausible(scene)
        blurred = frame.crop(
            filtered(truth, transfer(observation.psf, frame.grid, scene.dtype), frame.grid)
        )
        again = replace(observation, data=blurred + model.draw_noise(observation, rng))
        found = self._solve(again, model)
        seen = np.ones(frame.shape, bool) if observation.bad is None else ~observation.bad
        std = std_by_light(frame.crop(found), frame.crop(found - truth), seen, scene)
        if self.threshold:  # the copy lacks the sources that were too faint to find
            faintest = model.noise.typical_variance(observation) / np.sum(observation.psf**2)
            std = np.sqrt(std**2 + _UNDETECTED * faintest)
        # Where the pixels around were not seen, the light itself is in doubt.
        gain = transfer(abs(observation.psf) / abs(observation.psf).sum(), frame.grid)
        covered = np.clip(filtered(frame.pad(seen.astype(float)), gain.conj(), frame.grid), 0.01, 1)
        return (std / covered).astype(scene.dtype)

    def _plausible(self, scene: Array) -> Array:
        """The estimate is easier to restore than the truth was: give it the detail it lacks."""
        light = np.maximum(scene - np.quantile(thinned(scene), 0.05), 0)

        def local(values: Array) -> Array:
            return ndimage.gaussian_filter(values, 1.5, mode="wrap") + 1e-3 * light.mean() + 1e-30

        smooth = local(light)
        sharp = light * (light / smooth) ** 2
        sharp *= smooth / local(sharp)
        return ndimage.shift(scene + sharp - light, 0.25, order=1, mode="grid-wrap")


def std_by_light(found: Array, error: Array, seen: Array, scene: Array) -> Array:
    """The errors made on the `seen` pixels of `found`, carried over to like pixels of `scene`."""
    light, squares = _light(found)[seen], error[seen] ** 2
    # Groups of pixels double in size from the brightest down, as the bright ones are rare.
    order, cuts = np.argsort(-light), 24 * 1.6 ** np.arange(64)
    groups = [g for g in np.split(order, cuts[cuts < 0.7 * len(order)].astype(int))[::-1] if len(g)]
    levels, variances = np.array([(light[g].mean(), squares[g].mean()) for g in groups]).T
    stds, here = np.sqrt(np.maximum.accumulate(variances)), _light(scene)
    return np.interp(here, levels, stds) * np.maximum(here / (levels[-1] + 1e-30), 1)


def _light(scene: Array) -> Array:
    smooth = ndimage.gaussian_filter(scene, 1.0, mode="wrap")
    return np.maximum(smooth - np.quantile(thinned(smooth), 0.2), 0)


@dataclass(frozen=True)
class SparsePrior(_NonNegativePrior):
    """Few points and blobs, each standing well above the noise."""

    name = "sparse"
    floats_per_pixel = 50
    widths = (0.0, 1.5, 4.0, 10.0)
    threshold = 3.5
    sky_width = 32.0
    steps: int = 80


@dataclass(frozen=True)
class FluorescencePrior(_NonNegativePrior):
    """Any non-negative density that is smooth from pixel to pixel; stopping early regularises."""

    name = "fluorescence"
    floats_per_pixel = 22
    widths = (0.7,)
    threshold = 0.0
    sky_width = None
    steps: int = 0

    @property
    def settled(self) -> bool:
        return self.steps > 0

    def wins_ties(self, model: Model) -> bool:
        """Beads predict filaments well, and misrepresent them. But this prior does not doubt the
        PSF, and where that is wrong its score includes fitting the error."""
        return not model.noise.psf_error

    def portable(self) -> Prior:
        return replace(self, background=None)

    def suited_to(self, tiles: Sequence[Observation]) -> Prior:
        """A crop that is full of haze would take that for its background."""
        return replace(self, background=smoothed_quantile(tiles, 0.02))

    def variants(self, observation: Observation, model: Model) -> Iterator[tuple[Prior, Array]]:
        if self.settled:
            yield from super().variants(observation, model)
            return
        fit = self._fit(observation, model)
        for steps, _ in enumerate(islice(fit.steps(), _STOPS[-1]), 1):
            if steps in _STOPS:
                yield replace(self, steps=steps), fit.scene()

    def __str__(self) -> str:
        return f"{self.name} ({self.steps} steps)" if self.settled else self.name
