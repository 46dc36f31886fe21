"""The evidence of sampled priors, on the scale of the Gaussian ones.

A power law's evidence is known. Thermodynamic integration leads from its posterior to the sampled
prior's, and, without the data, from its prior to the sampled one, which gives the latter's
normaliser. The sampled prior keeps the power law's noise level and Occam factor.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deflou.core.arrays import Array
from deflou.core.choices import Method
from deflou.core.errors import InputError
from deflou.core.grid import forward, multiplicity
from deflou.evidence.circulant import Candidate
from deflou.evidence.methods import ESTIMATORS
from deflou.evidence.score_kinds import APPROXIMATE, EVIDENCES
from deflou.evidence.scores import Selection
from deflou.measurement.likelihoods import GaussianLikelihood
from deflou.measurement.noise import Noise
from deflou.priors.field import GaussianField, usual_spectrum
from deflou.priors.sampled import SampledPrior
from deflou.selection.ranking import Ranking
from deflou.solvers.langevin import Chain, Energy, Misfit, Quadratic, SparseFilters, log_ratio
from deflou.spectra import Spectrum, White

_LARGEST = 1 << 18  # pixels
_STEPS = 800


def rank_together(
    ranking: Ranking,
    priors: Sequence[Spectrum | SampledPrior],
    noises: Sequence[Spectrum],
    method: Method,
) -> Selection:
    """Rank the Gaussian priors by `method`, and the sampled ones beside them."""
    seen = ranking.observation
    if ESTIMATORS[method].kind not in EVIDENCES or ranking.with_mean or seen.data.size > _LARGEST:
        raise InputError(
            "tv and wavelet need a method that gives an evidence, an unknown mean, "
            f"and at most {_LARGEST} pixels"
        )
    spectra = {i: prior for i, prior in enumerate(priors) if isinstance(prior, Spectrum)}
    rows = list(spectra)
    gaussian = ranking.rank(list(spectra.values()), noises, method)
    score, error, mixing = np.full((3, len(priors), len(noises)), np.nan)
    score[rows] = gaussian.score
    error[rows] = gaussian.error
    mixing[rows] = gaussian.mixing
    remarks = {(rows[i], j): text for (i, j), text in gaussian.remarks.items()}
    reference = ranking.exact_candidate(usual_spectrum(seen.data.ndim), White())
    for i, j in np.ndindex(score.shape):
        prior = priors[i]
        if isinstance(prior, Spectrum):
            continue
        if noises[j] != White() or reference is None:
            remarks[i, j] = "a sampled prior needs white noise, and a power law to start from"
        else:
            score[i, j], error[i, j] = _evidence(ranking, prior, reference)
    return Selection(
        tuple(priors),
        tuple(noises),
        score,
        APPROXIMATE,
        f"{gaussian.method}; thermodynamic integration for the sampled priors",
        error=error,
        mixing=mixing,
        remarks=remarks,
        parameters={(rows[i], j): found for (i, j), found in gaussian.parameters.items()},
    )


def _evidence(ranking: Ranking, prior: SampledPrior, reference: Candidate) -> tuple[float, float]:
    seen = ranking.observation
    rng = ranking.rng
    dtype = np.dtype(np.float32)
    scale = float(seen.data.std())
    level, variance = (np.exp(-reference.problem.exact[1]) / scale**2).tolist()
    seen = replace(seen, data=seen.data / scale).astype(dtype)
    operator = seen.operator
    likelihood = GaussianLikelihood(seen, Noise(variance))
    grid = operator.frame.grid
    field = GaussianField(reference.best.scene, level)
    prior = replace(prior, field=field).fitted([likelihood], rng)
    precision = 1 / field.power(grid, dtype)
    precision.flat[0] = 0
    chain = Chain(forward(prior.gaussian_draw(operator, likelihood, rng), len(grid)), grid, rng)
    gain, error = log_bayes_factor(
        Quadratic(grid, precision), prior.energy(grid, dtype), Misfit(operator, likelihood), chain
    )
    return reference.log_evidence + gain, float(np.hypot(error, reference.problem.error))


def log_bayes_factor(
    known: Quadratic, other: Quadratic | SparseFilters, misfit: Misfit, chain: Chain
) -> tuple[float, float]:
    """Return the log evidence of the prior `other` less that of `known`, and its standard error."""

    def joint(prior: Energy) -> Energy:
        def energy(modes: Array) -> tuple[float, Array]:
            first, pull = prior(modes)
            second, push = misfit(modes)
            return first + second, pull + push

        return energy

    curvatures = known.curvature + misfit.curvature, other.curvature + misfit.curvature
    posteriors, first_error = log_ratio(chain, (joint(known), joint(other)), curvatures, _STEPS)
    # The path between the priors starts from a Gaussian like `other`, whose normaliser is known.
    grid, rng = known.grid, chain.rng
    free = known.curvature > 0
    like = Quadratic(grid, np.where(free, other.curvature / 3, 0))
    white = forward(rng.standard_normal(grid, like.curvature.dtype), len(grid))
    start = Chain(np.where(free, white / np.sqrt(like.curvature + ~free), 0), grid, rng)
    curvatures = like.curvature, 3 * like.curvature
    priors, second_error = log_ratio(start, (like, other), curvatures, _STEPS)
    logs = np.log(known.curvature[free] / like.curvature[free], dtype=float)
    gaussians = float(multiplicity(grid)[free] @ logs) / 2
    return posteriors - priors - gaussians, float(np.hypot(first_error, second_error))
