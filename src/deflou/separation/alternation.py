"""Separate bands into components, each a Gaussian field plus, if it is compact, sparse sources."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from deflou.core.arrays import Array
from deflou.core.progress import track
from deflou.evidence.scores import Selection
from deflou.priors.light import std_by_light
from deflou.separation.bands import Bands
from deflou.separation.compactness import survey_peaks
from deflou.separation.components import AmidFields, Component, Source, sources_of
from deflou.separation.cross_spectra import Spectra
from deflou.solvers.system import System

_STEPS = (25, 25, 30, 35)  # of the sparse solver, between fits of the spectra
_SURVEYS = 2  # bright sources of one component may hide those of another from the first


@dataclass(frozen=True, eq=False)
class Separated:
    """The components on the grid, up to their means, and the models that gave them."""

    bands: Bands
    mixing: Array
    system: System
    spectra: Spectra
    maps: Array
    components: Sequence[Component]
    selections: Sequence[Selection]
    sources: Array | None

    @cached_property
    def _left(self) -> Array:
        left = self.bands.data - self.bands.operator(self.mixing).forward(self.maps)
        return np.where(self.bands.bad, np.nan, left)

    @cached_property
    def zero_levels(self) -> Array:
        """The mean that the components leave in each band."""
        means: Array = np.nanmean(self._left.reshape(len(self._left), -1), 1, dtype=float)
        return means

    @property
    def residual(self) -> Array:
        """What the components and the zero levels leave; NaN at bad pixels."""
        residual: Array = (self._left.T - self.zero_levels.astype(self._left.dtype)).T
        return residual

    def with_means(self) -> Array:
        """Return the maps on the frame, with the means that best explain the zero levels."""
        weights = self.spectra.noise**-0.5
        levels = self.bands.offsets / self.bands.spreads + self.zero_levels
        means = np.linalg.lstsq(self.mixing * weights[:, None], levels * weights, 1e-6)[0]
        maps: Array = (self.bands.frame.crop(self.maps).T + means).T
        return maps

    def std(self, rng: np.random.Generator) -> Array:
        """Return the Gaussian posterior's, raised by the errors made on a simulated sky."""
        bands, system, frame = self.bands, self.system, self.bands.frame
        std = frame.crop(system.std(rng))
        if self.sources is None:
            return std
        truth = self.sources + system.draw(system.prior, rng)
        noise = bands.noise_std(self.spectra) * rng.standard_normal(bands.data.shape, np.float32)
        data = bands.extend(bands.operator(self.mixing).forward(truth) + noise)
        state = _Progress(data, data)
        for steps in _STEPS:
            state = state.completed(system).advanced(system, self.components, steps)
        assert state.maps is not None
        errors = frame.crop(state.completed(system).components(system) - truth)
        everywhere = np.ones(frame.shape, bool)
        for m, (error, component) in enumerate(zip(errors, self.components, strict=True)):
            error -= error.mean()
            if component.has_sources:
                found = component.sign * frame.crop(state.maps[m])
                own = component.sign * frame.crop(self.sources[m])
                std[m] = np.maximum(std[m], std_by_light(found, error, everywhere, own))
            else:
                unexplained = max(np.mean(error**2 - std[m] ** 2), 0)
                std[m] = np.sqrt(std[m] ** 2 + unexplained)
        return std


@dataclass(frozen=True, eq=False)
class _Progress:
    """The bands on the grid, as seen and as completed, and the sources found so far."""

    data: Array
    filled: Array
    amplitudes: dict[Source, Array] = field(default_factory=dict)
    maps: Array | None = None
    light: Array | float = 0.0

    @property
    def diffuse(self) -> Array:
        """The completed bands less the sources' light."""
        return self.filled - self.light

    def completed(self, system: System) -> _Progress:
        left = system.complete(self.data - self.light, self.diffuse)
        return replace(self, filled=left + self.light)

    def advanced(self, system: System, components: Sequence[Component], steps: int) -> _Progress:
        sources = sources_of(components)
        likelihood = AmidFields(system, sources, self.filled)
        start = None
        if self.amplitudes:
            nothing = np.zeros_like(self.data[0])
            start = np.array([self.amplitudes.get(source, nothing) for source in sources])
        amplitudes = likelihood.solve(start, steps)
        maps = likelihood.maps(amplitudes)
        by_source = dict(zip(sources, amplitudes, strict=True))
        return replace(self, amplitudes=by_source, maps=maps, light=system.blur(maps))

    def components(self, system: System) -> Array:
        fields = system.apply(system.gain, self.diffuse)
        return fields if self.maps is None else fields + self.maps


def separate_bands(
    bands: Bands, mixing: Array, allowed: Sequence[Sequence[str]], rng: np.random.Generator
) -> Separated:
    """Alternate between the sources and the spectra of what they leave."""
    frame, cross = bands.frame, bands.cross

    def refit(state: _Progress, spectra: Spectra, system: System) -> tuple[Spectra, System]:
        left = frame.crop(state.data - state.light)
        if bands.bad.any():  # drawn from their posterior, as in stochastic EM
            drawn = state.diffuse + system.completion_error(rng)
            left = np.where(bands.bad, frame.crop(drawn), left)
        spectra, _ = cross.fit(cross.covariances(left), mixing, spectra)
        return spectra, bands.system(spectra, mixing)

    spectra, _ = cross.fit(cross.covariances(bands.data), mixing)
    system = bands.system(spectra, mixing)
    data = bands.extend(bands.data)
    state = _Progress(data, data).completed(system)
    for _ in range(2 if bands.bad.mean() > 1e-3 else 0):
        spectra, system = refit(state, spectra, system)
        state = state.completed(system)

    components = [Component()] * len(allowed)
    selections: dict[int, Selection] = {}
    for number, steps in enumerate(track(_STEPS, "Separating")):
        undecided = [m for m, component in enumerate(components) if not component.has_sources]
        if number < _SURVEYS and any(list(allowed[m]) != ["diffuse"] for m in undecided):
            found = survey_peaks(system, frame, state.diffuse, allowed)
            for m in undecided:
                components[m], selections[m] = found[m]
        if not any(component.has_sources for component in components):
            break
        state = state.advanced(system, components, steps)
        spectra, system = refit(state, spectra, system)
        state = state.completed(system)
    maps = state.components(system)
    ranked = list(selections.values())
    return Separated(bands, mixing, system, spectra, maps, components, ranked, state.maps)
