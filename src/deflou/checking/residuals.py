"""`check_residual`, and the parts from which the check of a fit is made."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, Index, Region, Shape, thinned
from deflou.core.errors import InputError
from deflou.core.grid import frequencies, spectral_mean, whole
from deflou.measurement.celestial import sky_coordinates
from deflou.measurement.inputs import ChannelAxis, ImageLike, checked_image
from deflou.measurement.pixels import Image
from deflou.similarity.findings import Finding, ResidualCheck
from deflou.similarity.residual import Colour, any_of, examine
from deflou.spectra import Spectrum, as_spectrum

FITTED_SLACK = 0.04  # the share by which a fitted variance may fall short
_SIGNIFICANT = 0.05
_MOST_FINDINGS = 20


class Part(NamedTuple):
    """A channel or a tile: where it lies in the whole, what it holds, its map, and its sums."""

    where: Index
    findings: list[Finding]
    strongest: Array | None
    squares: float
    pixels: int


def check_residual(
    residual: ImageLike,
    *,
    noise_std: ImageLike | None = None,
    noise: Spectrum | str = "white",
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = None,
) -> ResidualCheck:
    """Look for faint structure in what should be Gaussian noise of mean zero.

    Parameters
    ----------
    residual : array
        In 1-D, 2-D or 3-D. NaN and masked pixels are left out.
    noise_std : float or array, optional
        The noise's standard deviation, at all pixels or at each. By default it is estimated from
        the differences between neighbours.
    noise : str or Spectrum
        The shape of the noise's spectrum, with all its parameters.
    mask : array of bool, optional
        True at bad pixels.
    channel_axis : int, optional
        The axis of colours or bands, which are checked one by one.

    Returns
    -------
    ResidualCheck

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> residual = np.random.default_rng(0).normal(size=(64, 64))
    >>> residual[20:23, 40:43] += 3
    >>> print(check_residual(residual, noise_std=1).verdict)
    Structure is left in the residual (p < 1e-06): a bright spot at y=21, x=41, ...
    """
    image = checked_image(residual, mask=mask, std=noise_std, channel_axis=channel_axis)
    return check_image(image, noise)


def check_image(image: Image, noise: Spectrum | str) -> ResidualCheck:
    """Check a residual whose uncertainty, if it has one, is that of its noise."""
    spectrum = as_spectrum(noise)

    def colour(grid: Shape) -> Array:
        power = spectrum.on(grid)
        return power / spectral_mean(power, grid)

    parts = []
    for band in image.bands:
        read = band.read()
        variance = read.variance
        values = read.data.astype(float)
        if read.bad is not None:
            values[read.bad] = np.nan
        if np.isnan(values).all():
            raise InputError("the residual has no good pixel with a positive noise_std")
        if variance is None:
            scaled = values / _estimated_std(values, colour)
            slack = FITTED_SLACK + 4 / values.size**0.5
        else:
            scaled, slack = values / np.sqrt(variance), 0.0
        parts.append(examined(band.index(whole(band.shape)), scaled, colour, slack))
    return combined(parts, image.shape, image)


def examined(
    where: Index, scaled: Array, colour: Colour, slack: float, quick: bool = False
) -> Part:
    """Examine a residual that is in units of the noise, and NaN at bad pixels."""
    bad = np.isnan(scaled)
    values = np.where(bad, 0, np.clip(scaled, -1e12, 1e12))
    findings, strongest = examine(values, 1 - bad.mean(), colour, slack, quick)
    strongest[bad] = np.nan
    findings = [_sized(finding, scaled) for finding in findings]
    squares = float(np.sum(values**2, dtype=float))
    return Part(where, findings, None if quick else strongest, squares, int(np.sum(~bad)))


def around(finding: Finding) -> Region:
    """Return the pixels of a finding that has a position."""
    assert finding.position is not None
    reach = int(finding.scale)
    return tuple(slice(max(at - reach, 0), at + reach + 1) for at in finding.position)


def combined(parts: Iterable[Part], shape: Shape, image: Image | None = None) -> ResidualCheck:
    """Make one check from those of channels and tiles, with a map of this `shape`.

    Positions are those in the whole array, and `image` knows its axes and its sky.
    """
    strongest = np.full(shape, np.nan, np.float32)
    findings: list[Finding] = []
    count, squares, pixels = 0, 0.0, 0
    for part in parts:
        if part.strongest is not None:
            strongest[part.where] = part.strongest
        findings += [_placed(finding, part.where) for finding in part.findings]
        count, squares, pixels = count + 1, squares + part.squares, pixels + part.pixels
    findings = [replace(f, p_value=float(any_of(f.p_value, count))) for f in findings]
    findings.sort(key=_rank)
    kept = [finding for finding in findings if finding.p_value < _SIGNIFICANT][:_MOST_FINDINGS]
    return ResidualCheck(
        p_value=min((finding.p_value for finding in findings), default=1.0),
        map=strongest,
        findings=tuple(_named(finding, image) for finding in kept),
        over_noise=(squares / pixels) ** 0.5 if pixels else 0.0,
    )


def _rank(finding: Finding) -> tuple[float, float]:
    """Where the chances are too small to differ, the largest comes first."""
    return finding.p_value, -(finding.over_noise or 0)


def _sized(finding: Finding, scaled: Array) -> Finding:
    if finding.position is None:
        return finding
    values = scaled[around(finding)]
    values = values[~np.isnan(values)]
    size = float(np.sqrt(np.mean(values.astype(float) ** 2))) if len(values) else None
    return replace(finding, over_noise=size)


def _placed(finding: Finding, where: Index) -> Finding:
    if finding.position is None:
        return finding
    inner = iter(finding.position)
    position = tuple(i.start + next(inner) if isinstance(i, slice) else i for i in where)
    return replace(finding, position=position)


def _named(finding: Finding, image: Image | None) -> Finding:
    if finding.position is None:
        return finding
    count = len(finding.position)
    channels = () if image is None else image.channel_axes
    letters = iter("zyx"[len(channels) - count :])
    names = dict.fromkeys(channels, "frame") | dict.fromkeys(channels[-1:], "channel")
    axes = tuple(names.get(axis) or next(letters) for axis in range(count))
    if image is None or image.celestial is None:
        return replace(finding, axes=axes)
    ra, dec = map(float, sky_coordinates(image.celestial, *finding.position[-2:]))
    return replace(finding, axes=axes, sky=None if np.isnan(ra) else (ra, dec))


def _estimated_std(values: Array, colour: Colour) -> float:
    """Estimate the noise from the steps between neighbours, without the outliers among them."""
    axis = int(np.argmax(values.shape))
    steps = abs(thinned(np.diff(values, axis=axis)))
    steps = steps[np.isfinite(steps)]
    if not steps.any():
        raise InputError("the noise cannot be estimated from a constant residual; give noise_std")
    kept = steps[steps <= 6 * np.median(steps[steps > 0])]
    gain = 4 * np.sin(np.pi * frequencies(values.shape)[axis]) ** 2
    share = spectral_mean(gain * colour(values.shape), values.shape)
    largest = kept.max()  # dividing by it keeps the squares within range in any unit
    return float(largest * np.sqrt(np.mean((kept / largest) ** 2) / share))
