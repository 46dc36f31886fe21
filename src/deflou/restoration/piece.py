"""One patch, restored under a plan."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deflou.calibration.survey import Patch
from deflou.checking.data_term import refined
from deflou.core.arrays import Array, result_type
from deflou.core.errors import InputError
from deflou.core.gains import transfer
from deflou.core.grid import filtered
from deflou.measurement.inputs import host
from deflou.measurement.observation import Observation, beyond_reach
from deflou.priors.prior import Posterior
from deflou.restoration.plan import Plan, in_working_precision


@dataclass(frozen=True, eq=False)
class Piece:
    """A restored patch, in the data's units."""

    plan: Plan
    patch: Patch
    observation: Observation | None
    posterior: Posterior | None

    @classmethod
    def of(cls, plan: Plan, patch: Patch, periodic: bool, device: Any = None) -> "Piece":
        if plan.model is None or not patch.good_share:
            return cls(plan, patch, None, None)
        observation = in_working_precision(
            plan.units.observe(patch, plan.psf, periodic), plan.model
        )
        observation = replace(observation, device=device)
        posterior = plan.prior.posterior(observation, plan.model)
        if plan.divergence:
            posterior = replace(
                posterior, scene=refined(observation, plan.model, host(posterior.scene))
            )
        return cls(plan, patch, observation, posterior)

    @property
    def dtype(self) -> np.dtype:
        return result_type(self.patch.data.dtype)

    @cached_property
    def unknown(self) -> Array | None:
        """The pixels that get no estimate: borders, and bad ones beyond the PSF's radius."""
        bad, border = self.patch.bad, self.patch.border
        if bad is None:
            return None
        far = beyond_reach(bad, self.plan.psf)
        return far if border is None else far | border

    def image(self, error: Array | float = 0.0) -> Array:
        patch, units = self.patch, self.plan.units
        if self.posterior is None or self.observation is None:
            image = patch.data.astype(self.dtype)
            image[False if patch.bad is None else patch.bad] = units.offset
        else:
            scene = self.observation.frame.crop(host(self.posterior.scene) + error)
            image = np.multiply(scene, units.scale, dtype=self.dtype, casting="same_kind")
            image += units.offset
        if self.unknown is not None:
            image[self.unknown] = np.nan
            for flat in (patch.border, patch.saturated):
                if flat is not None:
                    image[flat & self.unknown] = patch.data[flat & self.unknown]
        return image

    def std(self, rng: np.random.Generator) -> Array:
        std = np.zeros(self.patch.data.shape, self.dtype)
        if self.posterior is not None and self.observation is not None:
            std += self.observation.frame.crop(self.posterior.std(rng))
            std *= self.plan.units.scale
        std[False if self.unknown is None else self.unknown] = np.nan
        return std

    def sample(self, rng: np.random.Generator) -> Array:
        if self.posterior is None:
            return self.image()
        if self.posterior.error is None:
            raise InputError(
                f"the {self.plan.prior.name} prior gives no samples; the gaussian one does"
            )
        return self.image(self.posterior.error(rng))

    def residual(self) -> Array:
        """The data less the restoration blurred again; NaN at the pixels left out."""
        residual = np.zeros(self.patch.data.shape, self.dtype)
        if self.posterior is not None and (seen := self.observation) is not None:
            gain = transfer(seen.psf, seen.frame.grid, seen.data.dtype)
            residual += seen.data - seen.frame.crop(
                filtered(host(self.posterior.scene), gain, seen.frame.grid)
            )
            residual *= self.plan.units.scale
        residual[False if self.patch.bad is None else self.patch.bad] = np.nan
        return residual

    def noise_std(self) -> Array:
        std = np.zeros(self.patch.data.shape, self.dtype)
        if self.plan.model is not None and self.observation is not None:
            std += self.plan.model.noise.pixel_variance(self.observation) ** 0.5
        return std * self.plan.units.scale

    def mask(self) -> Array:
        return np.zeros(self.patch.data.shape, bool) if self.patch.bad is None else self.patch.bad
