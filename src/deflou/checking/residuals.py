"""`check_residual`, and the parts from which the check of a fit is made."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deflou.core.arrays import Array, Index, Shape, thinned
from deflou.core.errors import InputError
from deflou.core.grid import frequencies, spectral_mean, whole
from deflou.measurement.inputs import ChannelAxis, ImageLike, checked_image
from deflou.measurement.pixels import Image
from deflou.similarity.residual import SIGNIFICANT, Colour, Finding, ResidualCheck, any_of, examine
from deflou.spectra import Spectrum, as_spectrum

FITTED_SLACK = 0.04  # the share by which a fitted variance may fall short
_MOST_FINDINGS = 20


class Part(NamedTuple):
    """A channel or a tile: where it lies in the whole, what it holds, and its map."""

    where: Index
    findings: list[Finding]
    strongest: Array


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
    Structure is left in the residual (p < 1e-06): a bright spot at (21, 41), on a scale of 1.5 px.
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
        values = (
            read.data.astype(float) if read.bad is None else np.where(read.bad, np.nan, read.data)
        )
        if np.isnan(values).all():
            raise InputError("the residual has no good pixel with a positive noise_std")
        if variance is None:
            scaled = values / _estimated_std(values, colour)
            slack = FITTED_SLACK + 4 / values.size**0.5
        else:
            scaled, slack = values / np.sqrt(variance), 0.0
        parts.append(examined(band.index(whole(band.shape)), scaled, colour, slack))
    return combined(image.shape, parts)


def examined(where: Index, scaled: Array, colour: Colour, slack: float) -> Part:
    """Examine a residual that is in units of the noise, and NaN at bad pixels."""
    bad = np.isnan(scaled)
    values = np.where(bad, 0, np.clip(scaled, -1e12, 1e12))
    findings, strongest = examine(values, 1 - bad.mean(), colour, slack)
    strongest[bad] = np.nan
    return Part(where, findings, strongest)


def combined(shape: Shape, parts: Iterable[Part]) -> ResidualCheck:
    """Make one check from those of channels and tiles, with positions in the whole array."""
    strongest = np.full(shape, np.nan, np.float32)
    findings: list[Finding] = []
    count = 0
    for part in parts:
        strongest[part.where] = part.strongest
        findings += [_placed(finding, part.where) for finding in part.findings]
        count += 1
    findings.sort(key=lambda finding: finding.p_value)
    findings = [replace(f, p_value=float(any_of(f.p_value, count))) for f in findings]
    kept = tuple(finding for finding in findings if finding.p_value < SIGNIFICANT)
    return ResidualCheck(findings[0].p_value if findings else 1.0, strongest, kept[:_MOST_FINDINGS])


def _placed(finding: Finding, where: Index) -> Finding:
    if finding.position is None:
        return finding
    inner = iter(finding.position)
    position = tuple(i.start + next(inner) if isinstance(i, slice) else i for i in where)
    return replace(finding, position=position)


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
