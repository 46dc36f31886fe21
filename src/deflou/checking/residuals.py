"""`check_residual`, and the same check calibrated for a fit."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from deflou.core.arrays import Array, Shape, thinned
from deflou.core.errors import InputError
from deflou.core.grid import frequencies, spectral_mean, whole
from deflou.measurement.inputs import Image, checked_image
from deflou.similarity.residual import SIGNIFICANT, Colour, Finding, ResidualCheck, any_of, examine
from deflou.spectra import as_spectrum

FITTED_SLACK = 0.04  # the share by which a fitted variance may fall short

Part = tuple[
    tuple[Any, ...], list[Finding], Array
]  # an index into the whole, what it holds, its map


def check_residual(
    residual: Any,
    *,
    noise_std: Any = None,
    noise: Any = "white",
    mask: Any = None,
    channel_axis: int | None = None,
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
    channel_axis : int, optional

    Returns
    -------
    ResidualCheck

    Examples
    --------
    >>> residual = np.random.default_rng(0).normal(size=(64, 64))
    >>> residual[20:23, 40:43] += 3
    >>> print(check_residual(residual, noise_std=1).verdict)
    Structure is left in the residual (p < 1e-06): a bright spot at (21, 41), on a scale of 1.5 px.
    """
    return check_image(
        checked_image(residual, mask=mask, std=noise_std, channel_axis=channel_axis), noise
    )


def check_image(image: Image, noise: Any) -> ResidualCheck:
    spectrum = as_spectrum(noise)

    def colour(grid: Shape) -> Array:
        power = spectrum.on(grid)
        return power / spectral_mean(power, grid)

    parts = []
    for band in image.bands:
        values, bad, variance = band.read(whole(band.shape))
        values = values.astype(float) if bad is None else np.where(bad, np.nan, values)
        if np.isnan(values).all():
            raise InputError("the residual has no good pixel with a positive noise_std")
        std = _estimated_std(values, colour) if variance is None else np.sqrt(variance)
        slack = FITTED_SLACK + 4 / values.size**0.5 if variance is None else 0.0
        parts.append(examined(band.index(whole(band.shape)), values / std, colour, slack))
    return combined(image.pixels.data.shape, parts)


def _estimated_std(values: Array, colour: Colour) -> float:
    axis = int(np.argmax(values.shape))
    steps = abs(thinned(np.diff(values, axis=axis)))
    steps = steps[np.isfinite(steps)]
    if not steps.any():
        raise InputError("the noise cannot be estimated from a constant residual; give noise_std")
    kept = steps[steps <= 6 * np.quantile(steps[steps > 0], 0.5)]
    gain = 4 * np.sin(np.pi * frequencies(values.shape)[axis]) ** 2
    share = spectral_mean(gain * colour(values.shape), values.shape)
    return float(kept.max() * np.sqrt(np.mean((kept / kept.max()) ** 2) / share))


def examined(index: tuple[Any, ...], scaled: Array, colour: Colour, slack: float) -> Part:
    """`scaled` is in units of the noise, and NaN at bad pixels."""
    bad = np.isnan(scaled)
    values = np.where(bad, 0, np.clip(scaled, -1e12, 1e12))
    findings, strongest = examine(values, 1 - bad.mean(), colour, slack)
    strongest[bad] = np.nan
    return index, findings, strongest


def combined(shape: Shape, parts: Iterable[Part]) -> ResidualCheck:
    """One check from those of channels and tiles, with positions in the whole array."""
    strongest, findings, count = np.full(shape, np.nan, np.float32), [], 0
    for index, found, part in parts:
        strongest[index], count = part, count + 1
        for finding in found:
            if finding.position is not None:
                inner = iter(finding.position)
                at = tuple(i.start + next(inner) if isinstance(i, slice) else i for i in index)
                finding = replace(finding, position=at)
            findings.append(finding)
    findings.sort(key=lambda finding: finding.p_value)
    findings = [replace(f, p_value=float(any_of(f.p_value, count))) for f in findings]
    kept = tuple(finding for finding in findings if finding.p_value < SIGNIFICANT)
    return ResidualCheck(findings[0].p_value if findings else 1.0, strongest, kept[:20])
