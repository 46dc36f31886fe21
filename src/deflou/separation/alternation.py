"""Separate bands into components, each a Gaussian field plus, if it is compact, sparse sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array
from deflou.core.gains import transfer
from deflou.core.grid import Frame, origins
from deflou.core.progress import track
from deflou.evidence.scores import Selection
from deflou.measurement.observation import Observation, margins
from deflou.priors.nonnegative import std_by_light
from deflou.priors.stationary import split_noise
from deflou.separation.compactness import survey_peaks
from deflou.separation.components import KINDS, Atoms, Component
from deflou.separation.cross_spectra import CrossSpectra, Spectra
from deflou.solvers.system import System

_STEPS = (25, 25, 30, 35)  # of the sparse solver, between fits of the spectra
_SURVEYS = 2  # bright sources of one component may hide those of another from the first


class Bands:
    """Observations of one shape, each of about unit spread, on one grid."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.observations, first = observations, observations[0]
        shape, widest = first.data.shape, np.max([margins(o.psf) for o in observations], 0)
        self.frame = (
            Frame(shape, shape) if first.periodic else Frame.around(shape, tuple(widest.tolist()))
        )
        self.data, grid = np.array([o.data for o in observations]), self.frame.grid
        self.transfer = np.array([transfer(o.psf, grid, self.data.dtype) for o in observations])
        self.cross = CrossSpectra(shape, grid, self.transfer, first.periodic)
        #: Each band's noise variance over its mean.
        self.maps = [
            1.0 if o.variance is None else o.variance / o.variance.mean() for o in observations
        ]
        self.bad = np.array(
            [np.zeros(shape, bool) if o.bad is None else o.bad for o in observations]
        )

    def extend(self, data: Array) -> Array:
        return np.array([self.frame.extend(band) for band in data])

    def noise_std(self, spectra: Spectra) -> Array:
        stds = (np.sqrt(v * x) for v, x in zip(spectra.noise, self.maps, strict=True))
        return np.array([np.broadcast_to(x, self.frame.shape) for x in stds], self.data.dtype)

    def system(self, spectra: Spectra, mixing: Array) -> System:
        """Each band has a zero level of its own, so zero frequency says nothing."""
        grid, dtype = self.frame.grid, self.data.dtype
        white, origin = np.ones(self.transfer.shape[1:], dtype), origins(len(grid))
        parts = zip(spectra.noise.tolist(), self.maps, self.observations, strict=True)
        noises, excesses = zip(
            *(split_noise(white, v * x, self.frame, o.bad) for v, x, o in parts), strict=True
        )
        noise, excess = np.array(noises, dtype), None
        if any(x is not None for x in excesses):
            excess = np.array([np.zeros(grid, dtype) if x is None else x for x in excesses])
        prior = spectra.on(grid, dtype)
        noise[origin] *= 1e10
        prior[origin] *= 1e-6
        return System(grid, self.transfer, noise, prior, excess, mixing)


@dataclass(frozen=True, eq=False)
class Separated:
    """The components on the grid, up to their means, and the models that gave them."""

    bands: Bands
    system: System
    spectra: Spectra
    maps: Array
    components: Sequence[Component]
    selections: Sequence[Selection]
    sources: Array | None

    @cached_property
    def residual(self) -> Array:
        """Less each band's zero level; NaN at bad pixels."""
        left = self.bands.data - self.bands.frame.crop(self.system.blur(self.maps))
        left[self.bands.bad] = np.nan
        return left - np.nanmean(left, tuple(range(1, left.ndim)), keepdims=True)

    def std(self, rng: np.random.Generator) -> Array:
        """The Gaussian posterior's, raised by the errors made on a simulated copy of the sky."""
        frame, system, bands = self.bands.frame, self.system, self.bands
        std = frame.crop(system.std(rng))
        if self.sources is None:
            return std
        truth = self.sources + system.draw(system.prior, rng)
        noise = bands.noise_std(self.spectra) * rng.standard_normal(bands.data.shape, np.float32)
        data = bands.extend(frame.crop(system.blur(truth)) + noise)
        state = _Sources(data, data)
        for steps in _STEPS:
            state = state.complete(system).advanced(system, self.components, steps)
        errors = frame.crop(state.complete(system).components(system) - truth)
        for m, (error, component) in enumerate(zip(errors, self.components, strict=True)):
            error -= error.mean()
            if KINDS[component.kind]:
                assert state.maps is not None
                found, own = (component.sign * frame.crop(x[m]) for x in (state.maps, self.sources))
                std[m] = np.maximum(
                    std[m], std_by_light(found, error, np.ones(frame.shape, bool), own)
                )
            else:
                std[m] = np.sqrt(std[m] ** 2 + max(np.mean(error**2 - std[m] ** 2), 0))
        return std


@dataclass(frozen=True, eq=False)
class _Sources:
    """The bands on the grid, as seen and as completed, and the sources found so far."""

    data: Array
    filled: Array
    amplitudes: dict[tuple[int, float], Array] | None = None
    maps: Array | None = None
    light: Array | float = 0.0

    def complete(self, system: System) -> "_Sources":
        left = system.complete(self.data - self.light, self.filled - self.light)
        return replace(self, filled=left + self.light)

    def advanced(self, system: System, components: Sequence[Component], steps: int) -> "_Sources":
        atoms, start = Atoms.of(system, components), None
        keys = list(zip(atoms.used[atoms.owner].tolist(), atoms.widths, strict=True))
        if self.amplitudes is not None:
            start = np.array([self.amplitudes.get(key, 0 * self.data[0]) for key in keys])
        amplitudes = atoms.solve(self.filled, start, steps)
        maps = atoms.maps(amplitudes)
        return _Sources(
            self.data,
            self.filled,
            dict(zip(keys, amplitudes, strict=True)),
            maps,
            system.blur(maps),
        )

    def components(self, system: System) -> Array:
        fields = system.apply(system.gain, self.filled - self.light)
        return fields if self.maps is None else fields + self.maps


def separate_bands(
    bands: Bands, mixing: Array, allowed: Sequence[Sequence[str]], rng: np.random.Generator
) -> Separated:
    """Alternate between the sources and the spectra of what they leave."""
    frame, cross = bands.frame, bands.cross

    def refit(state: _Sources, spectra: Spectra, system: System) -> Spectra:
        left = bands.data - (0 if state.maps is None else frame.crop(state.light))
        if bands.bad.any():  # drawn from their posterior, as in stochastic EM
            drawn = state.filled - state.light + system.completion_error(rng)
            left = np.where(bands.bad, frame.crop(drawn), left)
        return cross.fit(cross.covariances(left), mixing, spectra)[0]

    spectra = cross.fit(cross.covariances(bands.data), mixing)[0]
    data = bands.extend(bands.data)
    system, state = bands.system(spectra, mixing), _Sources(data, data)
    for _ in range(2 if bands.bad.mean() > 1e-3 else 0):
        spectra = refit(state := state.complete(system), spectra, system)
        system = bands.system(spectra, mixing)
    state, components = state.complete(system), [Component()] * len(allowed)
    selections: dict[int, Selection] = {}
    for number, steps in enumerate(track(_STEPS, "Separating")):
        undecided = [m for m, c in enumerate(components) if not KINDS[c.kind]]
        if number < _SURVEYS and any(list(allowed[m]) != ["diffuse"] for m in undecided):
            found = survey_peaks(system, frame, state.filled - state.light, allowed)
            for m in undecided:
                selections[m], components[m] = found[m], found[m].best.prior
        if not any(KINDS[c.kind] for c in components):
            break
        state = state.advanced(system, components, steps)
        spectra = refit(state, spectra, system)
        system = bands.system(spectra, mixing)
        state = state.complete(system)
    maps = state.components(system)
    return Separated(bands, system, spectra, maps, components, [*selections.values()], state.maps)
