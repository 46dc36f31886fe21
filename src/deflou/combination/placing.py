"""Where a frame lies on the first one, and how its sky and its scale of flux differ."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft, ndimage, signal

from deflou.combination.shots import Shot
from deflou.core.arrays import Array, Shape, thinned
from deflou.core.errors import InputError

if TYPE_CHECKING:
    from astropy.wcs import WCS

_SEARCHED = 1024  # the side to which larger frames are binned for the first search
_SAMPLE = 30_000  # pixels on which frames are matched
_LEAST_OVERLAP = 0.05  # of the smaller frame
_MATCH = 0.6  # the correlation of two frames' detail, noise aside, from which they show one scene
_CHANCE = 5.0  # standard deviations of a correlation that noise may reach
_TURNED = 0.8  # the share of the misfit that a turn must leave at most, to be believed
_STEPS = 12
_PSF_ERROR = 0.03


@dataclass(frozen=True, eq=False)
class Placement:
    """The point p of the first frame lies at ``p + shift + turn @ (p - middle)`` in this one.

    There, its `light` is ``scale`` times the first's, plus the plane ``sky @ (1, *(p - middle))``.
    """

    middle: Array
    shift: Array = field(default_factory=lambda: np.zeros(2))
    turn: Array = field(default_factory=lambda: np.zeros((2, 2)))
    scale: float = 1.0
    sky: Array = field(default_factory=lambda: np.zeros(3))

    def moved(self, places: Array) -> Array:
        """Return where points of the first frame lie in this one, for a row of coordinates each."""
        return np.asarray(places + self.shift + (places - self.middle) @ self.turn.T)

    def sky_at(self, places: Array) -> Array:
        """Return the excess of the sky at points of the first frame."""
        return np.asarray(self.sky[0] + (places - self.middle) @ self.sky[1:])

    @property
    def description(self) -> str:
        """The turn, in words."""
        (a, b), (c, d) = np.eye(2) + self.turn
        if a * d < b * c:
            return "mirrored"
        angle, size = np.degrees(np.arctan2(c - b, a + d)), np.sqrt(a * d - b * c)
        return f"rotated by {angle:.2f} degrees and scaled by {size:.4f}"


def middle_of(shape: Shape) -> Array:
    """Return the coordinates of a frame's centre."""
    return np.asarray((np.array(shape) - 1) / 2)


def by_coordinates(first: WCS, other: WCS, shape: Shape) -> Placement:
    """Return the placement that the frames' coordinates state; `shape` is the first's."""
    middle = middle_of(shape)
    offsets = (np.indices((3, 3)).reshape(2, -1).T - 1) * middle
    y, x = (middle + offsets).T
    places = np.array(other.world_to_pixel(first.pixel_to_world(x, y)))[::-1].T
    if not np.isfinite(places).all():
        raise InputError("by its coordinates, it does not overlap the first")
    terms = np.c_[np.ones(len(offsets)), offsets]
    fit = np.linalg.lstsq(terms, places - middle - offsets)[0]
    return Placement(middle, fit[0], fit[1:].T)


def placed(first: Shot, other: Shot, known: Placement | None, is_exact: bool) -> Placement:
    """Find or refine the geometry, unless it `is_exact`, and then fit the sky and the scale."""
    pair = _Pair.of(first, other)
    placement = known or Placement(middle_of(first.light.shape), pair.search())
    places = pair.common(placement)
    if len(places) * pair.stride**2 < _LEAST_OVERLAP * min(first.light.size, other.light.size):
        raise InputError("it does not overlap the first, or too little to be matched with it")
    if not is_exact:
        refined = pair.refined(placement)
        if pair.agree(refined):
            placement = refined
        elif known is None:
            raise InputError(
                "no shift matches it to the first: the two may not overlap, be rotated or scaled, "
                "or show too little; give the shifts if you know them"
            )
    return pair.levelled(placement)


@dataclass(frozen=True, eq=False)
class _View:
    """A frame blurred by the other's PSF, so that both have one; `std` is its noise."""

    light: Array
    seen: Array
    std: float
    #: The number of pixels over which the noise is alike.
    grain: float

    @classmethod
    def of(cls, shot: Shot, other: Shot) -> _View:
        kernel = ndimage.gaussian_filter(np.pad(other.kernel(), 2), 0.7).astype(np.float32)
        radii = np.array(kernel.shape) // 2
        light = signal.oaconvolve(np.pad(shot.light, np.c_[radii, radii], "edge"), kernel, "valid")
        share = float(np.sum(kernel**2))
        std = (share / shot.typical_weight) ** 0.5
        holes = shot.holes.astype(np.float32)
        seen = signal.oaconvolve(holes, kernel, "same") < 0.1
        if holes.any():  # the light of a saturated core is only a guess
            hidden = signal.oaconvolve(holes * abs(shot.light), kernel, "same")
            seen &= hidden < std + 0.02 * abs(light)
        return cls(light, seen, std, 1 / share)

    def detail(self, binning: int = 1) -> Array:
        """Return what stands out from its surroundings, stretched so that faint things count."""
        side = 4 * int(self.grain**0.5) + 1
        excess = (self.light - ndimage.uniform_filter(self.light, side)) / self.std
        detail = np.arcsinh(excess / 3) * self.seen
        return np.asarray(ndimage.uniform_filter(detail, binning)[::binning, ::binning])


@dataclass(frozen=True, eq=False)
class _Pair:
    first: _View
    other: _View

    @classmethod
    def of(cls, first: Shot, other: Shot) -> _Pair:
        return cls(_View.of(first, other), _View.of(other, first))

    @property
    def stride(self) -> int:
        return int(np.ceil((self.first.light.size / (8 * _SAMPLE)) ** 0.5))

    def search(self) -> Array:
        """Return the shift at which the frames' detail correlates most significantly."""
        binning = -(-max(*self.first.light.shape, *self.other.light.shape) // _SEARCHED)
        one, two = self.first.detail(binning), self.other.detail(binning)
        grid = [fft.next_fast_len(n, real=True) for n in np.add(one.shape, two.shape)]

        def correlation(a: Array, b: Array) -> Array:
            return np.asarray(fft.irfft2(fft.rfft2(a, grid).conj() * fft.rfft2(b, grid), grid))

        overlap = correlation(np.ones_like(one), np.ones_like(two))
        enough = overlap > _LEAST_OVERLAP * min(one.size, two.size)
        score = enough * correlation(one, two) / np.sqrt(np.maximum(overlap, 1))
        lag = np.array(np.unravel_index(score.argmax(), score.shape))
        return np.asarray(binning * np.where(lag < two.shape, lag, lag - grid), float)

    def common(self, placement: Placement) -> Array:
        """Return an even sample of the first frame's pixels that both frames see."""
        places = self.stride * np.argwhere(self.first.seen[:: self.stride, :: self.stride])
        there = np.rint(placement.moved(places)).astype(int)
        inside = ((there >= 0) & (there < self.other.seen.shape)).all(1)
        return np.asarray(places[inside][self.other.seen[tuple(there[inside].T)]])

    def refined(self, start: Placement) -> Placement:
        """Fit the shift, and a turn too if the frames call for one."""
        places = self.common(start)
        slopes = np.hypot(*np.gradient(self.first.light))[tuple(places.T)]
        places = places[np.argsort(-slopes)[:_SAMPLE]]
        shifted, misfit = self._fitted(start, places, may_turn=False)
        turned, least = self._fitted(shifted, places, may_turn=True)
        return turned if least < _TURNED * misfit else shifted

    def _fitted(self, start: Placement, places: Array, may_turn: bool) -> tuple[Placement, float]:
        """Take Gauss-Newton steps, in which a star that varies or a trail counts for little."""
        placement, offsets = start, places - start.middle
        own = self.first.light[tuple(places.T)].astype(float)
        spline = ndimage.spline_filter(self.other.light, output=np.float32, mode="nearest")
        slopes = np.transpose([slope[tuple(places.T)] for slope in np.gradient(self.first.light)])
        terms = [own, np.ones(len(own)), *slopes.T]
        if may_turn:
            terms += [slope * along for slope in slopes.T for along in offsets.T]
        design = np.transpose(terms)
        # One bright star, whose misfit is its PSF's, must not decide.
        weight = trust = 1 / np.hypot(1, _PSF_ERROR * own / self.first.std)
        for _ in range(_STEPS):
            there = placement.moved(places).T
            seen = ndimage.map_coordinates(spline, there, prefilter=False, mode="nearest")
            fit = np.linalg.lstsq(design * weight[:, None], seen * weight)[0]
            residual = seen - design @ fit
            slack = 3 * np.hypot(self.other.std, fit[0] * self.first.std) + 0.1 * abs(fit[0] * own)
            weight = trust / np.hypot(1, residual / slack)
            step = -fit[2:] / max(fit[0], 1e-30)
            step /= max(1, abs(step[:2]).max() / self.first.grain**0.5)
            turn = placement.turn + (step[2:].reshape(2, 2) if may_turn else 0)
            placement = replace(placement, shift=placement.shift + step[:2], turn=turn)
            if abs(step[:2]).max() + abs(step[2:]).sum() * start.middle.max() < 0.003:
                break
        return placement, float(np.sum((weight * residual) ** 2))

    def agree(self, placement: Placement) -> bool:
        """Say whether the two show one scene there, beyond chance."""
        places = self.common(placement)
        if len(places) < 16:
            return False
        one = self.first.detail()[tuple(places.T)]
        two = ndimage.map_coordinates(self.other.detail(), placement.moved(places).T, order=1)
        grains = len(places) / max(self.first.grain / self.stride**2, 1)
        shared = np.mean(one * two)
        powers = np.mean(np.square([one, two]), 1)
        beyond_noise = np.maximum(powers - 1 / 9, 0)
        is_sure = shared > _CHANCE * np.sqrt(powers.prod() / max(grains, 4 * _CHANCE**2))
        return bool(is_sure and shared > _MATCH * np.sqrt(beyond_noise.prod()))

    def levelled(self, placement: Placement) -> Placement:
        """Fit the scale by Deming's regression, as both frames are noisy, and then the sky."""
        places = self.common(placement)
        one = self.first.light[tuple(places.T)].astype(float)
        two = ndimage.map_coordinates(self.other.light, placement.moved(places).T, mode="nearest")
        plane = np.c_[np.ones(len(places)), places - placement.middle]
        stds = np.array([self.first.std, self.other.std])
        kept, scale = np.ones(len(places), bool), 1.0
        for _ in range(4):
            both = np.c_[one, two][kept] / stds
            both -= plane[kept] @ np.linalg.lstsq(plane[kept], both)[0]
            (across, along), directions = np.linalg.eigh(both.T @ both)
            grains = kept.sum() / max(self.first.grain / self.stride**2, 1)
            slope = directions[1, 1] / directions[0, 1] if directions[0, 1] else 0.0
            if slope > 0 and along - across > _CHANCE * 2 * across / grains**0.5:
                scale = float(slope * stds[1] / stds[0])
            sky = np.linalg.lstsq(plane[kept], (two - scale * one)[kept])[0]
            misfit = abs(two - scale * one - plane @ sky)
            kept = misfit <= 6 * np.median(thinned(misfit)) + 0.2 * scale * abs(one)
        return replace(placement, scale=scale, sky=sky)
