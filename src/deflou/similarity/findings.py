"""What the check of a residual reports."""

from dataclasses import dataclass

from deflou.core.arrays import Array
from deflou.core.notebook import Shown


@dataclass(frozen=True)
class Finding:
    """One piece of structure. What is not known of it is ``None``.

    Attributes
    ----------
    kind : str
    scale : float
        Its width, in pixels.
    position : tuple of int
        Its index in the array. Diffuse structure has none.
    p_value : float
        It allows for every place and scale that was searched.
    axes : tuple of str
        The names of the position's axes.
    sky : tuple of float
        Its right ascension and declination, in degrees of the ICRS.
    over_noise, over_light : float
        The residual's root mean square there, over that of the noise, and over the peak of the
        light nearby, above the background.
    cause : str
        The likeliest one, as a guess from the finding's size and surroundings.
    """

    kind: str
    scale: float
    position: tuple[int, ...] | None
    p_value: float
    axes: tuple[str, ...] = ()
    sky: tuple[float, float] | None = None
    over_noise: float | None = None
    over_light: float | None = None
    cause: str | None = None

    def __str__(self) -> str:
        if self.position is None and not self.scale:
            return "more variance than the noise has"
        text = f"{self.kind}{self._place}, on a scale of {self.scale:g} px"
        if self.over_noise is not None:
            text += f", of {_rounded(self.over_noise)} times the noise"
        if self.over_light is not None:
            text += f" and {_rounded(100 * self.over_light)}% of the light there"
        return text

    @property
    def _place(self) -> str:
        if self.position is None:
            return ""
        pairs = zip(self.axes, self.position, strict=False)
        place = " at " + ", ".join(f"{axis}={at}" for axis, at in pairs)
        return place if self.sky is None else place + " (RA {:.6f}, Dec {:+.6f})".format(*self.sky)


@dataclass(frozen=True, eq=False)
class ResidualCheck(Shown):
    """What a residual holds besides noise.

    Attributes
    ----------
    p_value : float
        The chance that noise alone would look at least this structured.
    map : ndarray
        At each pixel, the strongest response of any scale, in standard deviations, with its sign.
    findings : tuple of Finding
        Those below 5%, the most significant first.
    over_noise : float
        The root mean square of the whole residual over the noise; about 1, or less, in a good fit.
    """

    p_value: float
    map: Array
    findings: tuple[Finding, ...]
    over_noise: float

    @property
    def verdict(self) -> str:
        """The result in plain words."""
        if not self.findings:
            return f"The residual is consistent with noise (p = {self.p_value:.2g})."
        chance = "p < 1e-06" if self.p_value < 1e-6 else f"p = {self.p_value:.2g}"
        first = self.findings[0]
        sentences = [
            f"Structure is left in the residual ({chance}): {first}.",
            f"Overall, the residual is {self.over_noise:.2f} times the noise.",
        ]
        if first.cause:
            sentences.append(f"The likely cause is {first.cause}.")
        return " ".join(sentences)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
