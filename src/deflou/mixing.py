"""How bright each component of the microwave sky is in each band. Frequencies are in GHz."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from deflou.core.arrays import Array, real_array
from deflou.core.choices import BandUnit
from deflou.core.errors import InputError, require_choice
from deflou.core.parameters import Family, parse

T_CMB = 2.7255  # kelvin
_KELVIN_PER_GHZ = 0.04799243073  # Planck's constant over Boltzmann's


def cmb_intensity(frequencies: Array) -> Array:
    """Return the intensity, in MJy/sr, of a change of 1 K in the CMB's temperature."""
    x = _KELVIN_PER_GHZ * frequencies / T_CMB
    return _rayleigh_jeans(frequencies) * (x / 2 / np.sinh(x / 2)) ** 2


def _rayleigh_jeans(frequencies: Array) -> Array:
    intensity: Array = 0.030723583 * frequencies**2
    return intensity


#: The intensity, in MJy/sr, of one of each unit in which bands may be given.
UNITS: dict[BandUnit, Callable[[Array], Array]] = {
    "K_CMB": cmb_intensity,
    "K_RJ": _rayleigh_jeans,
    "MJy/sr": np.ones_like,
}


@dataclass(frozen=True)
class Law(Family):
    """The base of all emission laws. Pass ``None`` for a parameter to have it fitted."""

    linear = ("beta", "index")
    #: Whether the component's map is its value in a reference band, or has a unit of its own.
    relative: ClassVar[bool] = True

    def __call__(self, frequencies: Array) -> Array:
        """Return the intensity in MJy/sr, up to a factor if `relative`."""
        raise NotImplementedError


class CMB(Law):
    """The cosmic microwave background; its map is a thermodynamic temperature."""

    relative = False

    def __call__(self, frequencies: Array) -> Array:
        return cmb_intensity(frequencies)


class SZ(Law):
    """The thermal Sunyaev-Zeldovich effect; its map is the Compton parameter times `T_CMB`."""

    relative = False

    def __call__(self, frequencies: Array) -> Array:
        x = _KELVIN_PER_GHZ * frequencies / T_CMB
        return cmb_intensity(frequencies) * (x / np.tanh(x / 2) - 4)


@dataclass(frozen=True)
class Dust(Law):
    """A modified black body, ``frequency^beta B(frequency, temperature)``, in kelvin."""

    beta: float | None = 1.6
    temperature: float | None = 19.6
    ranges = {"beta": (0.0, 3.5), "temperature": (4.0, 80.0)}

    def __call__(self, frequencies: Array) -> Array:
        assert self.beta is not None and self.temperature
        quanta = np.expm1(_KELVIN_PER_GHZ * frequencies / self.temperature)
        return frequencies ** (3 + self.beta) / quanta


@dataclass(frozen=True)
class PowerLaw(Law):
    """An intensity of ``frequency^index``, as of synchrotron light and radio sources."""

    index: float | None = None
    ranges = {"index": (-4.0, 4.0)}

    def __call__(self, frequencies: Array) -> Array:
        assert self.index is not None
        return frequencies**self.index


LAWS: dict[str, type[Law]] = {kind.__name__.lower(): kind for kind in (CMB, SZ, Dust, PowerLaw)}


@dataclass(frozen=True)
class Mixing:
    """A mixing matrix given by physics, which `deflou.separate` takes in place of an array.

    Parameters
    ----------
    frequencies : sequence of float
        Of the bands, in GHz.
    components : sequence of Law or str
        Such as ``"cmb"``, ``"sz"``, ``"dust:beta=fit"`` or ``"powerlaw:index=-0.7"``.
    unit : {"K_CMB", "K_RJ", "MJy/sr"}
        Of the bands. With a prefix, as in microkelvin, the maps get the same prefix.

    The maps of dust and of power laws are in the bands' unit, in the band where they are brightest.
    Those of the CMB and the SZ effect are in K_CMB.

    Examples
    --------
    >>> Mixing([90, 217, 353], ["cmb", "sz", "dust"]).matrix.round(2)
    array([[ 1.  , -1.6 ,  0.02],
           [ 1.  , -0.01,  0.13],
           [ 1.  ,  2.24,  1.  ]])
    """

    frequencies: Sequence[float]
    components: Sequence[Law | str]
    unit: BandUnit = "K_CMB"

    def __post_init__(self) -> None:
        require_choice("unit", self.unit, UNITS)
        values = real_array(self.frequencies, "frequencies")
        if values.ndim != 1 or not ((values > 0) & (values < 1e4)).all():
            raise InputError(f"frequencies must be in GHz, below 10,000; got {self.frequencies}")
        if not self.laws:
            raise InputError("components must name at least one")

    @property
    def laws(self) -> list[Law]:
        """The components, with their names read."""
        return [c if isinstance(c, Law) else parse(c, LAWS, "a component") for c in self.components]

    @property
    def free(self) -> list[str]:
        """The names of the parameters that were left out."""
        return [name for law in self.laws for name in law.free]

    @property
    def typical(self) -> Mixing:
        """The mixing with its free parameters where a search for them begins."""
        return self.at(start for law in self.laws for start in law.log_start)

    def at(self, values: Iterable[float]) -> Mixing:
        """Return the mixing whose free parameters, in order, have these coordinates."""
        each = iter(values)
        return replace(self, components=[x.at([next(each) for _ in x.free]) for x in self.laws])

    @property
    def references(self) -> list[int | None]:
        """The band in which each component's map is given; ``None`` for a temperature."""
        laws = self.typical.laws
        return [int(self._column(law).argmax()) if law.relative else None for law in laws]

    @property
    def matrix(self) -> Array:
        """The matrix, of shape (bands, components)."""
        if self.free:
            raise InputError(f"the matrix needs a value for {' and '.join(self.free)}")
        pairs = zip(map(self._column, self.laws), self.references, strict=True)
        return np.transpose([c if band is None else c / c[band] for c, band in pairs])

    def _column(self, law: Law) -> Array:
        frequencies = np.asarray(self.frequencies, float)
        return law(frequencies) / UNITS[self.unit](frequencies)
