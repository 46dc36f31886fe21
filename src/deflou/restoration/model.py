"""What was chosen and fitted for an image, apart from its data."""

from dataclasses import dataclass
from math import prod
from os import PathLike
from pathlib import Path

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.measurement.noise import Noise
from deflou.priors.prior import Prior
from deflou.psf import Grid


@dataclass(frozen=True, eq=False)
class BandModel:
    """The model of one band. A constant band has no noise, and is its own restoration.

    Attributes
    ----------
    psf : ndarray
        Of unit sum, with its origin at ``n // 2``.
    noise : Noise or None
        In the data's unit.
    prior : Prior
        With its parameters, which are stated for data divided by `scale`.
    scale : float
    grid : Grid or None
        The PSFs over the field, if they vary; `psf` is then their mean.
    """

    psf: Array
    noise: Noise | None
    prior: Prior
    scale: float
    grid: Grid | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """The PSF, the noise and the prior of each channel. Pass it to `restore` to use it again.

    Attributes
    ----------
    bands : tuple
        One for each channel, with its ``psf``, ``noise`` and ``prior``. The frames of a series
        that look alike share one.
    """

    bands: tuple[BandModel, ...]

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model, with its PSFs, as JSON.

        Parameters
        ----------
        path : str or Path
        overwrite : bool
            Whether to replace a file that exists.

        Examples
        --------
        >>> import deflou
        >>> data = deflou.simulate((64, 64), "airy:fwhm=3")
        >>> result = deflou.restore(data.image, data.psf)
        >>> result.model.save("model.json")
        >>> bool((deflou.restore(data.image, model="model.json").image == result.image).all())
        True
        """
        from deflou.restoration.model_file import write_model

        write_model(self, Path(path), overwrite)

    @property
    def cycle(self) -> tuple[BandModel, ...]:
        """The shortest run of bands that, repeated, gives them all."""
        count = len(self.bands)
        runs = (self.bands[:n] for n in range(1, count + 1) if count % n == 0)
        return next(run for run in runs if run * (count // len(run)) == self.bands)

    def spread_over(self, channel_shape: Shape) -> tuple[BandModel, ...]:
        """Give each band of an image its model: one for all, or one for each of the last axes."""
        cycle = self.cycle
        counts = [prod(channel_shape[start:]) for start in range(len(channel_shape) + 1)]
        if len(cycle) not in counts and len(self.bands) != counts[0]:
            raise InputError(
                f"the model is for {len(cycle)} channels, but the image has {counts[0]}"
            )
        return cycle * (counts[0] // len(cycle))
