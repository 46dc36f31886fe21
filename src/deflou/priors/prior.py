"""What every prior offers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from deflou.core.arrays import Array
from deflou.measurement.observation import Observation
from deflou.priors.stationary import Model

Randomised = Callable[[np.random.Generator], Array]


@dataclass(frozen=True, eq=False)
class Posterior:
    """The restored scene on the observation's grid, and ways to get its uncertainty there.

    `error` draws a deviation from `scene`, where the prior allows it. `linear` says that the
    estimate is the Wiener filter's.
    """

    scene: Array
    std: Randomised
    error: Randomised | None = None
    linear: bool = False


@dataclass(frozen=True)
class Prior:
    """A kind of scene. It holds no data; the fitted `Model` gives it the noise and the scale."""

    name: ClassVar[str]
    #: The peak memory of a restoration, in floats per pixel of the grid.
    floats_per_pixel: ClassVar[int]
    #: Whether the scene is, by construction, nowhere darker than its background.
    non_negative: ClassVar[bool] = False

    def refusal(self, ndim: int) -> str | None:
        """Why the prior cannot restore data with this many axes, if so."""
        return None

    def objection(self, ndim: int, dark: bool, model: Model) -> str | None:
        """Why the prior is not worth trying, if so; `dark` says that light adds to a background."""
        return self.refusal(ndim)

    def posterior(self, observation: Observation, model: Model) -> Posterior:
        raise NotImplementedError

    def variants(self, observation: Observation, model: Model) -> Iterator[tuple["Prior", Array]]:
        """The settings to choose among, from smooth to sharp, each with the scene it gives."""
        yield self, self.posterior(observation, model).scene

    def wins_ties(self, model: Model) -> bool:
        """Whether it goes before the earlier candidates when they predict equally well."""
        return False

    def suited_to(self, tiles: Sequence[Observation]) -> "Prior":
        """With what it must know of the whole sample before it is tried on crops."""
        return self

    def portable(self) -> "Prior":
        """Without what it knows of one image's values, for use on another like it."""
        return self

    def frozen(self, observation: Observation, model: Model, rng: np.random.Generator) -> "Prior":
        """With whatever it fits for itself fitted to this sample, so that all tiles share it."""
        return self

    @property
    def settled(self) -> bool:
        """Whether nothing is left for `variants` to choose."""
        return True

    def __str__(self) -> str:
        return self.name
