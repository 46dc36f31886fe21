"""An image with what its file says of it, and arrays that stay in their file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np

from deflou.core.arrays import Array, Index, Shape, result_type
from deflou.core.errors import InputError
from deflou.io.acquisition import Acquisition
from deflou.io.encoding import Encoding
from deflou.io.flags import Flags
from deflou.io.units import Step
from deflou.measurement.pixels import Stored, computed
from deflou.psf import Gaussian

if TYPE_CHECKING:
    from astropy.io.fits import Header
    from astropy.wcs import WCS

UncertaintyKind = Literal["variance", "std", "inverse_variance"]
LARGEST = 1 << 38  # pixels in a file that is read piecewise
LARGEST_AT_ONCE = 1 << 30  # and in one that must be held in memory
_SMALL = 1 << 24  # a file of up to this many pixels is simply loaded
CHANNEL_AXES = "PTCS"


class Attached(NamedTuple):
    """An extension of a FITS file that an output keeps, and its name there."""

    path: Path
    number: int
    name: str


@dataclass(frozen=True, eq=False)
class ImageFile:
    """Physical values, without axes of length 1, and their calibration.

    Attributes
    ----------
    data : ndarray
    axes : str
        A letter per axis: X, Y and Z for space, T for time, C for channels, S for the colours of
        a pixel, P for positions and other separate images, and Q where the file does not say.
    unit : str or None
        Of the values.
    steps : dict
        The size of a pixel along each axis that has one, and its unit: ``um``, ``arcsec`` or ``s``.
    alpha, marked : ndarray or None
        The opacity, and the file's plain mask of bad pixels, where it has them.
    flags : Flags or None
        The file's bit field of quality flags.
    saturation : float or None
        The level that the header states.
    uncertainty : dict
        The file's own ``variance``, ``std`` or ``inverse_variance``, by that name.
    beam : Gaussian or None
        The PSF that a FITS header states.
    header : astropy.io.fits.Header or None
    celestial : astropy.wcs.WCS or None
        The sky coordinates of the last two axes.
    beams : tuple of Gaussian
        One for each plane, where a FITS file has a table of them.
    own_psf : str or None
        The name, as ``FILE[N]``, of a PSF that the file holds.
    origin : dict
        Where the first pixel lies along an axis, in the unit of its step.
    acquisition : Acquisition
        A microscope's ``na`` and ``index``, and its ``channels``, each with its ``name``,
        ``colour``, ``emission`` and ``excitation`` in nanometres, and ``pinhole`` in Airy units.
    description : str
        The file's free text, such as ImageJ's Info.
    notes : tuple of str
        Doubts about the file.
    encoding : Encoding or None
        The curve through which a JPEG, or a PNG that declares one, stores light.
    display, attached
        What only an output of the same format can keep.
    members, companion
        The files of an OME set that hold the pixels, and another that describes them.
    """

    data: Array
    axes: str
    unit: str | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    alpha: Array | None = None
    marked: Array | None = None
    uncertainty: dict[UncertaintyKind, Array] = field(default_factory=dict)
    beam: Gaussian | None = None
    header: Header | None = None
    flags: Flags | None = None
    saturation: float | None = None
    celestial: WCS | None = None
    beams: tuple[Gaussian, ...] = ()
    own_psf: str | None = None
    origin: dict[str, float] = field(default_factory=dict)
    acquisition: Acquisition = field(default_factory=Acquisition)
    description: str = ""
    notes: tuple[str, ...] = ()
    display: dict[str, dict[str, Any]] = field(default_factory=dict)
    attached: tuple[Attached, ...] = ()
    members: tuple[Path, ...] = ()
    encoding: Encoding | None = None
    companion: Path | None = None

    def length(self, letter: str) -> int:
        """Return the length of the last axis with this letter, or 1 if there is none."""
        return int(self.data.shape[self.axes.rindex(letter)]) if letter in self.axes else 1

    @property
    def mask(self) -> Array | None:
        """The bad pixels: those `marked`, and those that the usual bits of the `flags` name."""
        if self.flags is None or not self.flags.convention:
            return self.marked
        return self.bad_pixels(self.flags.usual)

    def bad_pixels(self, bits: int) -> Array | None:
        """Return the pixels that are `marked`, or have any of these bits among their `flags`."""
        if self.flags is None:
            return self.marked
        flagged = self.flags.mask(bits)
        return flagged if self.marked is None else computed(np.logical_or, self.marked, flagged)

    @property
    def channel_axes(self) -> tuple[int, ...]:
        """The axes along which nothing is blurred."""
        return tuple(i for i, letter in enumerate(self.axes) if letter in CHANNEL_AXES)


def plain_axes(ndim: int) -> str:
    """Return the letters for an array that comes without any."""
    return ("Q" * ndim + "YX")[-ndim:] if ndim else ""


def kept_axes(axes: str, shape: Shape) -> str:
    """Drop the letters of the axes of length 1."""
    return "".join(letter for letter, n in zip(axes, shape, strict=True) if n != 1)


def require_size(shape: Shape, most: int = LARGEST_AT_ONCE) -> None:
    """Refuse an array of more pixels than `most`."""
    if prod(shape) > most:
        raise InputError(f"its {prod(shape):,} pixels are past the limit of {most:,}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever a library raises about a file becomes one sentence that names it."""
    try:
        yield
    except Exception as error:
        of_system = error.strerror if isinstance(error, OSError) else None
        reason = of_system or str(error) or type(error).__name__
        if isinstance(error, InputError) and reason.startswith("cannot read"):
            raise
        raise InputError(f"cannot read {path}: {' '.join(reason.split())}") from None


class Window(Stored):
    """A large array in a file, less its axes of length 1. `fetch` takes an index on all axes."""

    def __init__(self, path: Path, shape: Shape, fetch: Callable[[Index], Array]) -> None:
        self.path, self.stored, self.fetch = path, shape, fetch
        self.shape = tuple(n for n in shape if n != 1)
        last_pixel = tuple(slice(n - 1, n) for n in self.shape)
        self.dtype = self[last_pixel].dtype

    def __getitem__(self, index: Index, /) -> Array:
        with reading(self.path):
            if all(part == slice(None) for part in index):
                require_size(self.shape)
            parts = iter(index)
            on_all_axes = tuple(0 if n == 1 else next(parts) for n in self.stored)
            return _native(np.array(self.fetch(on_all_axes)))


def values(
    path: Path,
    shape: Shape,
    whole: Callable[[], Array],
    part: Callable[[Index], Array] | None = None,
) -> Array:
    """Return the array if it is small or cannot be read in parts, or else a `Window` on it."""
    require_size(shape, LARGEST if part else LARGEST_AT_ONCE)
    if part and prod(shape) > _SMALL:
        return cast(Array, Window(path, shape, part))
    return _native(np.squeeze(whole()))


def blanked(physical: Array, stored: Array, blank: float) -> Array:
    """Return the `physical` values, with NaN where the `stored` ones are `blank`."""
    return computed(partial(_with_blanks, blank), physical, stored)


def _with_blanks(blank: float, physical: Array, stored: Array) -> Array:
    return np.where(stored == blank, np.nan, physical.astype(result_type(physical.dtype)))


def _native(array: Array) -> Array:
    if array.dtype.kind not in "biufc":
        raise InputError(f"it holds no numbers, but {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
