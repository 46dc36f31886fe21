"""One image and one PSF that hold all that several frames say of a scene.

For frames that are well sampled and complete, this is Zackay and Ofek's "proper" coadd, whose noise
is white. Aliases, holes and edges would spoil it. So a scene is first fitted through the exact
operators; that scene enters the coadd through its PSF, and only the residuals are coadded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from deflou.combination.placing import Placement
from deflou.combination.shots import Shot
from deflou.core.arrays import Array, Region, Shape
from deflou.core.filling import smooth_fill
from deflou.core.gains import common_psf, transfer
from deflou.core.grid import Frame, even_regions, filtered, inverse
from deflou.core.masks import with_neighbours
from deflou.core.threads import tracked_map, workers
from deflou.measurement.observation import reach
from deflou.measurement.operators import SampledBlurs
from deflou.solvers.conjugate import conjugate_gradients

#: The side of a tile, in the frames' pixels. Within one, each frame has one shift.
TILE = 256
_SETTLED = 1e-3  # chi-square per pixel that a step of the fit must gain
_RIDGES = (1e-5, 0.03)  # the least and the most, as the squared gain from which a mode is fitted
_OUTLYING = 6.0  # standard deviations by which light in one frame alone stands out
_MISMATCH = 0.2  # the share of the light by which frames may differ, as their PSFs are not exact
_COVERED = 0.02  # the share of the weight below which a pixel is unseen


@dataclass(frozen=True, eq=False)
class Coadd:
    """The image and its noise's variance, NaN where no frame saw; and how much was left out."""

    image: Array
    variance: Array
    psf: Array
    outliers: int


def coadded(shots: Sequence[Shot], placements: Sequence[Placement], upsample: int) -> Coadd:
    """Coadd on the first frame's field, in its unit."""
    weights = np.array(
        [shot.typical_weight * at.scale**2 for shot, at in zip(shots, placements, strict=True)]
    )
    psf = common_psf([shot.kernel(upsample) for shot in shots], weights / weights.sum())
    halo = 8 + max(max(reach(shot.kernel(), 0.03)) for shot in shots)
    shape = shots[0].light.shape
    image, coverage = np.empty((2, *np.multiply(shape, upsample)), np.float32)

    def fill(region: Region) -> int:
        """Coadd one tile, and count the pixels that were left out of it."""
        tile = _Stack.of(shots, placements, weights, region, halo, upsample)
        scene, outliers = tile.fitted(), 0
        if len(shots) > 2 and (strays := tile.strays(scene)).any():
            outliers = int(strays[:, *tile.kept].sum())
            tile.weight[strays] = 0
            scene = tile.fitted()
        fine, kept = _finer(region, upsample), _finer(tile.kept, upsample)
        image[fine], coverage[fine] = tile.coadd(scene, psf)[kept], tile.coverage[kept]
        return outliers

    regions = even_regions(shape, (TILE, TILE))
    outliers = sum(tracked_map(fill, regions, "Coadding", 4 * workers()))
    coverage[coverage < _COVERED] = image[coverage < _COVERED] = np.nan
    variance = upsample**2 / weights.sum() / coverage.astype(float)
    return Coadd(image.astype(float) + shots[0].sky, variance, psf, outliers)


def _finer(region: Region, upsample: int) -> Region:
    return tuple(slice(upsample * part.start, upsample * part.stop) for part in region)


@dataclass(frozen=True, eq=False)
class _Stack:
    """All frames about one tile, to a whole pixel, in the first's unit. Margins have no weight.

    Weights are over their typical sum, and `std` is the noise that this sum stands for.
    """

    operator: SampledBlurs
    light: Array
    weight: Array
    photon: Array
    std: float
    kept: Region

    @classmethod
    def of(
        cls,
        shots: Sequence[Shot],
        placements: Sequence[Placement],
        weights: Array,
        region: Region,
        halo: int,
        upsample: int,
    ) -> _Stack:
        start, stop = np.transpose([(part.start, part.stop) for part in region])
        sides = stop - start + 2 * halo
        grid = tuple(fft.next_fast_len(n + 2 * halo, real=True) for n in sides)
        light, weight = np.zeros((2, len(shots), *grid), np.float32)
        places = np.moveaxis(np.indices(grid), 0, -1) + start - halo
        middle, kernels = (start + stop - 1) / 2, []
        for number, (shot, at) in enumerate(zip(shots, placements, strict=True)):
            shift = at.moved(middle) - middle
            whole = np.rint(shift).astype(int)
            there, here = _overlap(start - halo + whole, sides, shot.light.shape)
            light[number][here] = (shot.light[there] - at.sky_at(places[here])) / at.scale
            weight[number][here] = shot.weight[there] * (at.scale**2 / weights.sum())
            kernels.append(shot.kernel(upsample, (upsample - 1) / 2 - upsample * (shift - whole)))
        frame = Frame(grid, tuple(upsample * n for n in grid))
        operator = SampledBlurs(kernels, weights / weights.sum(), frame)
        photon = [shot.photon / at.scale for shot, at in zip(shots, placements, strict=True)]
        kept = tuple(slice(halo, halo + n) for n in (stop - start).tolist())
        return cls(
            operator, light, weight, np.reshape(photon, (-1, 1, 1)), weights.sum() ** -0.5, kept
        )

    @property
    def coverage(self) -> Array:
        """The share of the typical weight that each fine pixel has."""
        return self._enlarged(self.weight.sum(0))

    @cached_property
    def _power(self) -> Array:
        return self.operator.circulant(self.operator.frame.grid, self.light.dtype) ** 2

    def fitted(self) -> Array:
        """Return a scene that explains the frames to their noise, the brightest star too."""
        operator, grid, total = self.operator, self.operator.frame.grid, self.weight.sum(0)
        if not total.any():
            return np.zeros(grid, np.float32)
        mean = np.sum(self.weight * self.light, 0) / np.maximum(total, 1e-20)
        guess = self._enlarged(smooth_fill(mean, total == 0))
        guess = filtered(guess, self._power, grid)
        ridge = float(np.clip(3 * (self.std / (np.ptp(mean) + self.std)) ** 2, *_RIDGES))
        weight, inverse_gain = self.weight * operator.upsample**2, 1 / (self._power + ridge)
        change, _ = conjugate_gradients(
            lambda x: operator.adjoint(weight * operator.forward(x)) + ridge * x,
            operator.adjoint(weight * (self.light - operator.forward(guess))),
            lambda x: filtered(x, inverse_gain, grid),
            _SETTLED * self.std**2 * guess.size,
        )
        return np.asarray(guess + change)

    def strays(self, scene: Array) -> Array:
        """Mark the light that one frame alone has: cosmic rays, satellites and ghosts."""
        expected = self.operator.forward(scene)
        light = np.maximum(expected, 0)
        variance = self.std**2 / np.maximum(self.weight, 1e-20) + self.photon * light
        excess = self.light - expected - _OUTLYING * np.sqrt(variance) - _MISMATCH * light
        strays = (excess > 0) & (excess == excess.max(0)) & (np.count_nonzero(self.weight, 0) > 2)
        return np.asarray(with_neighbours(strays) & (self.weight > 0))

    def coadd(self, scene: Array, psf: Array) -> Array:
        """Return the scene through the `psf`, and the residuals' coadd with it."""
        operator, grid = self.operator, self.operator.frame.grid
        residual = self.weight * operator.upsample**2 * (self.light - operator.forward(scene))
        whitened = inverse(operator.to_modes(residual) / np.sqrt(self._power + 1e-20), grid)
        seen = filtered(scene, transfer(psf, grid, scene.dtype), grid)
        return np.asarray(seen + whitened / np.maximum(self.coverage, _COVERED))

    def _enlarged(self, coarse: Array) -> Array:
        return coarse.repeat(self.operator.upsample, 0).repeat(self.operator.upsample, 1)


def _overlap(corner: Array, sides: Array, shape: Shape) -> tuple[Region, Region]:
    """Return what a window shares with a frame, as a region of the frame and of the window."""
    low, high = (np.clip(x, 0, shape) for x in (corner, corner + sides))
    there = tuple(map(slice, low, high, strict=True))
    first = np.maximum(low - corner, 0)
    return there, tuple(map(slice, first, first + high - low, strict=True))
