"""What every prior offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from deflou.core.arrays import Array, Shape
from deflou.core.errors import InputError
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.draws import shaped_errors


@dataclass(frozen=True, eq=False)
class Posterior:
    """What a prior found, on the operator's grid. It is kept for every tile, so it holds little.

    Attributes
    ----------
    scene : ndarray
        The estimate.
    std : ndarray, optional
        The standard deviation of its error, where that comes with it.
    state : ndarray, optional
        Whatever else the prior needs to go on from, such as the last state of a chain.
    """

    scene: Array
    std: Array | None = None
    state: Array | None = None


@dataclass(frozen=True)
class Prior(ABC):
    """A kind of scene, and the way to restore it. Subclass it to pass your own to `restore`.

    A prior holds no data. It sees them through an operator and a likelihood, less their median and
    over their spread. Only `posterior` must be written; `restore` takes care of channels, tiles,
    units and the residual check.

    Examples
    --------
    >>> import deflou
    >>> class Landweber(deflou.Prior):
    ...     def posterior(self, operator, likelihood, rng):
    ...         scene = operator.frame.extend(likelihood.data)
    ...         for _ in range(20):
    ...             gradient = likelihood.gradient(operator.forward(scene))
    ...             scene = scene + likelihood.least_variance * operator.adjoint(gradient)
    ...         return deflou.Posterior(scene)
    >>> data = deflou.simulate((64, 64), "gaussian:fwhm=4")
    >>> result = deflou.restore(data.image, data.psf, prior=Landweber())
    >>> bool(np.std(result.image - data.truth) < np.std(data.image - data.truth))
    True
    """

    #: The peak memory of a restoration, in floats per pixel of the grid.
    floats_per_pixel: ClassVar[int] = 60
    #: Whether bright points are fitted at free positions first, so that the prior sees the rest.
    leaves_points: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The word for this kind of prior."""
        return type(self).__name__.lower().removesuffix("prior")

    def fitted(self, sample: Sequence[Likelihood], rng: np.random.Generator) -> Self:
        """Return the prior with its parameters fitted to tiles of an image, once for a model."""
        return self

    def adapted(self, sample: Sequence[Likelihood]) -> Self:
        """Return the prior with what it must know of each image as a whole, for all its tiles."""
        return self

    @abstractmethod
    def posterior(
        self, operator: Operator, likelihood: Likelihood, rng: np.random.Generator
    ) -> Posterior:
        """Restore the scene."""

    def std(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Array:
        """Return the standard deviation of the error of `found`."""
        if found.std is None:
            raise InputError(f"the {self.name} prior gives no error bars")
        return found.std

    def errors(
        self, operator: Operator, likelihood: Likelihood, found: Posterior, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield draws from the posterior less its mean, for ever; by default, shaped from `std`."""
        std = self.std(operator, likelihood, found, rng)
        return shaped_errors(operator, likelihood, found.scene, std, rng)

    def noise_left(self, operator: Operator, likelihood: Likelihood, grid: Shape) -> Array | float:
        """Return a bound on the share of the noise's power that stays in the residual."""
        return 1.0

    def __str__(self) -> str:
        return self.name
