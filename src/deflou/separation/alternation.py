"""Separate bands into components, each a Gaussian field plus, if it is compact, sparse sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, log

import numpy as np

from deflou.core.arrays import Array
from deflou.core.progress import track
from deflou.evidence.scores import Selection
from deflou.separation.bands import Bands, powers_of
from deflou.separation.compactness import Sighting, choose_kinds
from deflou.separation.components import KINDS, AmidFields, Component, Source, sources_of
from deflou.separation.power_fit import Spectra
from deflou.solvers.system import System

_STEPS = (25, 25, 30, 35)  # of the sparse solver, between fits of the spectra
_STEPS_IF_KNOWN = (40, 10, 40)  # between completions of the bands, where the spectra are known
_SURVEYS = 2  # bright sources of one component may hide those of another from the first
_FEW_HOLES = 1e-3  # the share of the pixels whose first, smooth guess biases no spectrum
_MOST_DRAWS = 5


@dataclass(frozen=True, eq=False)
class Mixture:
    """What holds in every tile: the scaled mixing, and each component's kind and spectrum.

    `spectra` are those of the fields, and `overall` those of the components with their sources.
    """

    mixing: Array
    components: Sequence[Component]
    selections: Mapping[int, Selection]
    overall: Spectra
    spectra: Spectra

    @property
    def has_sources(self) -> bool:
        """Whether any component has atoms."""
        return any(component.has_sources for component in self.components)

    def solve(self, bands: Bands, data: Array) -> TileFit:
        """Separate `data` that have the pixels and the noise of these bands."""
        # Under the fields alone, a source at an edge or among noisy pixels would pass for noise.
        estimate = TileFit.of(bands, data, bands.system(self.overall, self.mixing))
        if not self.has_sources:
            return estimate
        system = bands.system(self.spectra, self.mixing)
        estimate = replace(estimate, system=system)
        for steps in _STEPS_IF_KNOWN:
            estimate = estimate.advanced(self.components, steps).completed(system)
        return estimate


@dataclass(frozen=True, eq=False)
class TileFit:
    """One tile's data on the grid, as seen and as completed, and the sources found so far."""

    bands: Bands
    system: System
    data: Array
    filled: Array
    amplitudes: dict[Source, Array] = field(default_factory=dict)
    sources: Array | None = None
    light: Array | float = 0.0

    @classmethod
    def of(cls, bands: Bands, data: Array, system: System) -> TileFit:
        """Begin without sources."""
        extended = bands.extend(data)
        return cls(bands, system, extended, extended).completed(system)

    @property
    def diffuse(self) -> Array:
        """The completed bands less the sources' light."""
        return self.filled - self.light

    @property
    def maps(self) -> Array:
        """The system's components on the grid, up to their means."""
        maps = self.system.apply(self.system.gain, self.diffuse)
        if self.sources is not None:
            maps[: len(self.sources)] += self.sources
        return maps

    def completed(self, system: System) -> TileFit:
        """Fill the margins and the holes again, under this system."""
        left = system.complete(self.data - self.light, self.diffuse)
        return replace(self, system=system, filled=left + self.light)

    def advanced(self, components: Sequence[Component], steps: int) -> TileFit:
        """Take more steps of the sparse solver."""
        sources = sources_of(components)
        likelihood = AmidFields(self.system, sources, self.filled)
        start = None
        if self.amplitudes:
            nothing = np.zeros_like(self.data[0])
            start = np.array([self.amplitudes.get(source, nothing) for source in sources])
        amplitudes = likelihood.solve(start, steps)
        maps = likelihood.maps(amplitudes, len(components))
        by_source = dict(zip(sources, amplitudes, strict=True))
        assert self.system.mixing is not None
        light = replace(self.system, mixing=self.system.mixing[:, : len(maps)]).blur(maps)
        return replace(self, amplitudes=by_source, sources=maps, light=light)

    @property
    def noisy(self) -> Array:
        """The bands less the sources' light, with all their noise wherever it can be trusted."""
        trust = np.array([self.bands.frame.pad(x.trust) for x in self.bands.fitted])
        trust[:, *self.bands.frame.region][self.bands.bad] = 0
        noisy: Array = self.diffuse + trust * (self.data - self.filled)
        return noisy

    def without_sources(self, rng: np.random.Generator) -> Array:
        """Return what the sources leave on the frame; holes are drawn, as in stochastic EM."""
        frame, bad = self.bands.frame, self.bands.bad
        left = frame.crop(self.data - self.light)
        if not bad.any():
            return left
        drawn = self.diffuse + self.system.completion_error(rng)
        return np.where(bad, frame.crop(drawn), left)


def fit_mixture(
    sample: Sequence[Bands],
    mixing: Array,
    allowed: Sequence[Sequence[str]],
    rng: np.random.Generator,
) -> tuple[Mixture, list[TileFit]]:
    """Alternate between the sources in some tiles of one shape, and the spectra of what is left."""
    frame = sample[0].frame
    missing = float(np.mean([tile.missing for tile in sample]))
    # A fit keeps the share `missing` of the last one's error; these many leave a tenth of it.
    draws = min(ceil(log(0.1) / log(np.clip(missing, _FEW_HOLES, 0.9))), _MOST_DRAWS)
    components = [Component()] * len(allowed)
    named_points = {m for m, kinds in enumerate(allowed) if list(kinds) == ["point"]}

    def fitted(data: Sequence[Array], sources: Sequence[Array], start: Spectra | None) -> Spectra:
        found = {m for m, component in enumerate(components) if component.kind == "point"}
        of_points = sorted(named_points | found)
        return replace(powers_of(sample, data, sources), of_points=of_points).fit(mixing, start)

    def refit(estimates: list[TileFit], spectra: Spectra) -> tuple[list[TileFit], Spectra]:
        sources = [frame.crop(x.sources) for x in estimates if x.sources is not None]
        for _ in range(draws):
            spectra = fitted([x.without_sources(rng) for x in estimates], sources, spectra)
            estimates = [x.completed(x.bands.system(spectra, mixing)) for x in estimates]
        return estimates, spectra

    spectra = fitted([tile.data for tile in sample], (), None)
    estimates = [TileFit.of(tile, tile.data, tile.system(spectra, mixing)) for tile in sample]
    if missing > _FEW_HOLES:
        estimates, spectra = refit(*refit(estimates, spectra))
    overall = spectra

    selections: dict[int, Selection] = {}
    for number, steps in enumerate(track(_STEPS, "Fitting the components")):
        undecided = [m for m, component in enumerate(components) if not component.has_sources]
        if number < _SURVEYS and any(_has_atoms(allowed[m]) for m in undecided):
            sightings = [Sighting.of(x.system, frame, x.diffuse, len(allowed)) for x in estimates]
            found = choose_kinds(sightings, allowed)
            for m in filter(found.__contains__, undecided):
                components[m], selections[m] = found[m]
        if not any(component.has_sources for component in components):
            break
        estimates = [x.advanced(components, steps) for x in estimates]
        estimates, spectra = refit(estimates, spectra)
    return Mixture(mixing, components, selections, overall, spectra), estimates


def _has_atoms(kinds: Sequence[str]) -> bool:
    return any(KINDS[kind] for kind in kinds)
