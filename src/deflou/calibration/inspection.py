"""Read through a band, block by block, and find its defects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deflou.calibration.defects import Defects, Marks
from deflou.calibration.fills import Fills, filled
from deflou.calibration.noise_fit import NoiseCandidates, fit_noise
from deflou.calibration.outliers import abrupt_ends, find_outliers
from deflou.calibration.patches import Patch, Units
from deflou.calibration.probes import Sharpness
from deflou.calibration.saturation import Top, bleed_trails, plateau_level
from deflou.core.arrays import Array, Region, either, thinned
from deflou.core.grid import even_regions
from deflou.core.masks import grown, if_any, in_plane
from deflou.measurement.blurs import CheckedPsf
from deflou.measurement.noise import Noise
from deflou.measurement.pixels import Pixels, Values
from deflou.psf import Gaussian, Grid
from deflou.spectra import White

_BLOCKS = {1: (1 << 22,), 2: (2048, 2048), 3: (48, 320, 320)}
_SHARPEST = Gaussian(1.5)  # stands in for a PSF that is still to be found
_NOISES = NoiseCandidates((White(),), (False, True))


def find_defects(band: Pixels, psf: CheckedPsf) -> Defects:
    """Find the outliers, the saturation level and the fill value."""
    known = psf.sharpest if isinstance(psf, Grid) else psf
    if not isinstance(known, np.ndarray):
        known = _SHARPEST.array(band.shape)
    sharpness = Sharpness(known)
    top, fills, level = Top(), Fills(), np.inf
    outliers = []
    for block in _blocks(band, sharpness):
        fills.add(block.values)
        marks = block.outliers()
        outliers.append(block.places(marks))
        rest = replace(block.values, bad=either(block.values.bad, marks))
        if block.values.may_saturate and (rest.bad is None or not rest.bad.all()):
            top = top.joined(Top.of(rest))
            level = min(level, plateau_level(_with_gaps(rest.data, rest.bad), known, block.std))
    if top.is_saturation(band.data.dtype) and (level == np.inf or top.counts[0][1] > 3):
        level = top.level
    saturation = None if level == np.inf else level
    defects = Defects(saturation, fills.value(level), Marks.of(band.shape, outliers))
    if saturation is None and band.saturation is None:
        return defects
    return _with_saturation_counted(band, defects, sharpness)


def _with_saturation_counted(band: Pixels, defects: Defects, sharpness: Sharpness) -> Defects:
    """Read the band again, now that its level is known. Bleed trails join the outliers."""
    places, count = [defects.outliers.places], 0
    for block in _blocks(band, sharpness):
        own = defects.cut(block.region)
        saturated = own.saturated(block.values)
        if saturated is not None:
            trails = block.trails(saturated)
            places.append(block.places(trails))
            unbounded = either(trails, own.outliers.mask())
            clipped = saturated if unbounded is None else saturated & ~unbounded
            count += int(np.count_nonzero(clipped))
    return replace(defects, outliers=Marks.of(band.shape, places), clipped=count)


@dataclass(frozen=True, eq=False)
class _Block:
    region: Region
    values: Values
    sharpness: Sharpness

    def outliers(self) -> Array | None:
        """Mark them, but not the solid regions of one value, which may be fills."""
        marks = if_any(find_outliers(self._image, self.sharpness, self._noise_at))
        if marks is None:
            return None
        lowest = float(self.values.data[marks].min())
        return if_any(marks & ~filled(self.values, lowest))

    def trails(self, saturated: Array) -> Array | None:
        rim = saturated & grown(~saturated, in_plane(3, saturated.ndim))
        abrupt = abrupt_ends(self._image, saturated, rim, self.sharpness, self._noise_at)
        return if_any(bleed_trails(saturated, abrupt) & ~np.isnan(self._image))

    def std(self, level: float) -> float:
        """Return the noise's typical standard deviation at a raw value."""
        noise, stated = self._noise, self.values.variance
        relative = 1.0 if stated is None else np.nanmedian(thinned(stated))
        return float(np.sqrt(noise.variance * relative + noise.gain * max(level - noise.base, 0)))

    def places(self, marks: Array | None) -> Array:
        """Return the coordinates in the band of the marked pixels."""
        if marks is None:
            return np.empty((0, len(self.region)), int)
        places: Array = np.argwhere(marks) + [part.start for part in self.region]
        return places

    @cached_property
    def _image(self) -> Array:
        return _with_gaps(self.values.flattened, self.values.bad)

    @cached_property
    def _noise(self) -> Noise:
        """Fitted with the suspects left in: if they are single photons, the gain then says so."""
        patch = Patch(self.values, self.values.bad)
        units = Units.of([patch])
        if not units.scale:
            return Noise(np.inf)
        observation = units.observe(patch, self.sharpness.psf, periodic=False)
        return units.outward(fit_noise([observation], _NOISES).noise)

    def _noise_at(self, places: Array, levels: Array) -> Array:
        """Return the standard deviation, but at least one photon, with a row for each place."""
        noise, values = self._noise, self.values

        def at_places(whole: Array | None, default: float) -> Array | float:
            return default if whole is None else whole[tuple(places.T)][:, None]

        exposure = at_places(values.exposure, 1.0)
        light = np.maximum(exposure * levels + at_places(values.background, 0.0) - noise.base, 0)
        variance = noise.variance * at_places(values.variance, 1.0) + noise.gain * light
        std: Array = np.maximum(np.sqrt(variance), noise.gain) / exposure
        return std


def _with_gaps(data: Array, bad: Array | None) -> Array:
    """Return floats, with NaN at the bad pixels."""
    floats = data.astype(np.result_type(data.dtype, np.float32), copy=False)
    return floats if bad is None else np.where(bad, np.nan, floats)


def _blocks(band: Pixels, sharpness: Sharpness) -> Iterator[_Block]:
    for region in even_regions(band.shape, _BLOCKS[len(band.shape)]):
        values = band.read(region)
        if values.bad is None or not values.bad.all():
            yield _Block(region, values, sharpness)
