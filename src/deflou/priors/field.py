"""A stationary Gaussian description of a scene, on which several priors build."""

from dataclasses import dataclass, replace

import numpy as np

from deflou.core.arrays import Array, Precision, Shape, beside, host
from deflou.core.gains import blob
from deflou.core.grid import filtered, frequencies, half_shape
from deflou.measurement.likelihoods import Likelihood
from deflou.measurement.operators import Operator
from deflou.priors.prior import Prior
from deflou.solvers.system import System, unknown_level
from deflou.spectra import PowerLaw, Spectrum

# Of signal to noise, beyond which the solve for edges and holes would not converge.
_LARGEST_CONTRAST = 1e10
_FLUX_WIDTH = 20.0  # pixels within which lost photons are given back
_LEAST_SEEN = 0.05  # the share of such an area that must be seen for all of them to be


def usual_spectrum(ndim: int) -> Spectrum:
    """Return the family that suits most real scenes; a volume's voxels need not be cubes."""
    return PowerLaw(aspect=None) if ndim == 3 else PowerLaw()


@dataclass(frozen=True)
class GaussianField:
    """A scene with the spectrum ``level * spectrum`` about an unknown mean.

    `psf_error` is the root mean square error of the PSF's gain, which acts as a further noise with
    the scene's spectrum.
    """

    spectrum: Spectrum
    level: float
    psf_error: float = 0.0

    def power(self, grid: Shape, dtype: Precision) -> Array:
        """Return the scene's power on the half spectrum of `grid`."""
        # The tails of the separable families would underflow in single precision.
        lines = frequencies(grid, dtype if self.spectrum.radial else float)
        power = np.maximum(self.level * self.spectrum(lines), 1e-30)
        return np.broadcast_to(power.astype(dtype), half_shape(grid))

    def system(self, operator: Operator, likelihood: Likelihood) -> System:
        """Return the linear problem of this field, seen through the operator."""
        power = self.power(operator.frame.grid, likelihood.data.dtype)[None]
        system = System.of(operator, [likelihood], power)
        noise = system.noise
        if self.psf_error:
            noise = noise + self.psf_error**2 * power
        if system.excess is not None:
            noise = np.maximum(noise, power.max() / _LARGEST_CONTRAST)
        return replace(system, noise=noise, prior=unknown_level(power, noise))


@dataclass(frozen=True)
class FieldPrior(Prior):
    """A prior that needs the Gaussian field which best describes the image."""

    field: GaussianField | None = None

    def system(self, operator: Operator, likelihood: Likelihood) -> System:
        """Return the field's linear problem."""
        assert self.field is not None
        return self.field.system(operator, likelihood)

    def with_all_photons(self, operator: Operator, likelihood: Likelihood, scene: Array) -> Array:
        """Give back the light that is lost as the bright parts, being noisier, are shrunk most."""
        if not likelihood.noise.gain:
            return scene
        grid, found = operator.frame.grid, host(scene)
        wide = blob(_FLUX_WIDTH, grid, found.dtype)
        residual = likelihood.trust * likelihood.residual(operator.forward(found))
        lost = filtered(operator.adjoint(residual), wide, grid)
        seen = filtered(operator.adjoint(likelihood.trust), wide, grid)
        return scene + beside(lost / np.maximum(seen, _LEAST_SEEN), scene)
