"""Complete ``widefield`` and ``confocal`` from what the image's file says of the microscope."""

from collections.abc import Sequence
from dataclasses import dataclass

from deflou.core.arrays import Shape
from deflou.core.errors import InputError
from deflou.core.parameters import parse
from deflou.io import ImageFile
from deflou.io.acquisition import Channel
from deflou.io.units import Step
from deflou.psf import FAMILIES

_NAMES = ("widefield", "confocal")
_MEANINGS = {
    "na": "numerical aperture",
    "wavelength": "emission wavelength",
    "pixel": "pixel size",
    "step": "distance between planes",
    "index": "immersion medium",
}
#: Below these, a length was plainly not given in nanometres.
_LEAST = {"wavelength": 100, "excitation": 100, "pixel": 5, "step": 10}
_ONLY_IN_OIL = 1.35  # the aperture that no other common medium reaches
_SQUARE = 0.005  # the share by which a square pixel's sides may differ


def is_microscope(psf: object) -> bool:
    """Say whether this PSF is a microscope's formula."""
    return isinstance(psf, str) and psf.lower().partition(":")[0].strip() in _NAMES


@dataclass(frozen=True, eq=False)
class Microscope:
    """A file, with the letters and the lengths of the axes of one of its bands."""

    file: ImageFile
    axes: str
    shape: Shape

    def completed(self, text: str, number: int) -> tuple[str, ImageFile | str]:
        """Return the whole formula for a channel, and its PSF. What the text gives has priority."""
        name, _, arguments = text.lower().replace(" ", "").partition(":")
        given = dict(each.partition("=")[::2] for each in arguments.split(",") if each)
        needed = ["na", "wavelength", "pixel", *(["step"] if self._has_depth else [])]
        if set(needed) <= set(given):
            return text, text
        _require_nanometres(given)
        channels = self.file.acquisition.channels
        channel = channels[number] if channels else Channel()
        stated = self._stated(channel, name == "confocal")
        values = {key: f"{value:.6g}" for key, value in stated.items() if value} | given
        if self._has_depth and (stated["na"] or 0) < _ONLY_IN_OIL and "na" not in given:
            needed.append("index")
        if missing := [key for key in needed if key not in values]:
            raise InputError(self._complaint(name, missing, number, channel))
        formula = f"{name}:" + ",".join(f"{key}={value}" for key, value in values.items())
        is_usual = self.axes in ("YX", "ZYX") and ("pixel" in given or self._has_square_pixels)
        return formula, formula if is_usual else self._sampled(formula)

    @property
    def _has_depth(self) -> bool:
        return "Z" in self.axes

    @property
    def _has_square_pixels(self) -> bool:
        sides = self._lateral_sides
        return max(sides) < (1 + _SQUARE) * min(sides)

    @property
    def _lateral_sides(self) -> list[float]:
        sizes = (self._nanometres(letter) for letter in "YX" if letter in self.axes)
        return [size for size in sizes if size]

    def _nanometres(self, letter: str) -> float | None:
        step = self.file.steps.get(letter)
        return 1000 * step.size if step and step.unit == "um" else None

    def _stated(self, channel: Channel, confocal: bool) -> dict[str, float | None]:
        stated = {
            "na": self.file.acquisition.na,
            "wavelength": channel.emission,
            "pixel": min(self._lateral_sides, default=None),
            "step": self._nanometres("Z") if self._has_depth else None,
            "index": self.file.acquisition.index,
        }
        if confocal:
            stated |= {"pinhole": channel.pinhole, "excitation": channel.excitation}
        return stated

    def _complaint(self, name: str, missing: Sequence[str], number: int, channel: Channel) -> str:
        what = " or ".join(_MEANINGS[key] for key in missing)
        formula = f"{name}:" + ",".join(f"{key}=..." for key in missing)
        advice = f"give --psf {formula}, with lengths in nanometres"
        if "wavelength" in missing and self.file.length("C") > 1:
            what += f" for channel {number}" + (f" ({channel.name})" if channel.name else "")
            advice += "; repeat --psf for each channel, with none for one that has no such PSF"
        return f"the file states no {what}: {advice}"

    def _sampled(self, formula: str) -> ImageFile:
        """Compute the PSF on square pixels of the finer side, to be binned as a file's is."""
        family = parse(formula, FAMILIES, "a PSF family")
        lengths = dict(zip(self.axes, self.shape, strict=True))
        letters = "ZYX" if self._has_depth else "YX"
        values = family.array(tuple(lengths.get(letter, max(self.shape)) for letter in letters))
        for axis, letter in reversed(list(enumerate(letters))):
            if letter not in self.axes:  # a section through the focus
                values = values.take(values.shape[axis] // 2, axis)
        pixel = Step((family.parameters["pixel"] or 0) / 1000, "um")
        return ImageFile(values / values.sum(), self.axes, steps=dict.fromkeys("YX", pixel))


def _require_nanometres(given: dict[str, str]) -> None:
    for key, least in _LEAST.items():
        if given.get(key, "").replace(".", "", 1).isdecimal() and float(given[key]) < least:
            raise InputError(
                f"beside the file's own values, {key} must be in nanometres, got {given[key]}"
            )
