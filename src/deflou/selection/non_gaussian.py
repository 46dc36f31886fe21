"""The evidence of sampled priors, on the scale of the Gaussian ones.

A power law's evidence is known. Thermodynamic integration leads from its posterior to the sampled
prior's, and, without the data, from its prior to the sampled one, which gives the latter's
normaliser. The sampled prior keeps the power law's noise level and Occam factor.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.grid import forward, multiplicity
from deflou.evidence import EVIDENCE
from deflou.evidence.circulant import Candidate
from deflou.evidence.methods import ESTIMATORS
from deflou.evidence.scores import Selection
from deflou.measurement.noise import Noise
from deflou.priors.names import scene_spectra
from deflou.priors.sampled import SampledPrior, misfit_of, start_of
from deflou.priors.stationary import Model
from deflou.selection.ranking import Ranking
from deflou.solvers.langevin import Chain, Energy, Misfit, Quadratic, SparseFilters, log_ratio
from deflou.spectra import Spectrum, White

_LARGEST = 1 << 18  # pixels
_STEPS = 240


def rank_together(
    ranking: Ranking,
    priors: Sequence[Spectrum | SampledPrior],
    noises: Sequence[Spectrum],
    method: str,
) -> Selection:
    """Rank the Gaussian priors by `method`, and the sampled ones beside them."""
    seen = ranking.observation
    if ESTIMATORS[method].kind != EVIDENCE or ranking.with_mean or seen.data.size > _LARGEST:
        raise InputError(
            "tv and wavelet need a method that gives an evidence, an unknown mean, "
            f"and at most {_LARGEST} pixels"
        )
    score, error, mixing = np.full((3, len(priors), len(noises)), np.nan)
    rows = [i for i, prior in enumerate(priors) if isinstance(prior, Spectrum)]
    gaussian = ranking.rank([p for p in priors if isinstance(p, Spectrum)], noises, method)
    score[rows], error[rows], mixing[rows] = gaussian.score, gaussian.error, gaussian.mixing
    remarks = {(rows[i], j): text for (i, j), text in gaussian.remarks.items()}
    reference = ranking.exact_candidate(scene_spectra(seen.data.ndim)[0], White())
    for i, j in np.ndindex(score.shape):
        if isinstance(prior := priors[i], SampledPrior):
            if noises[j] != White() or reference is None:
                remarks[i, j] = "a sampled prior needs white noise, and a power law to start from"
            else:
                score[i, j], error[i, j] = _evidence(ranking, prior, reference)
    return Selection(
        tuple(priors),
        tuple(noises),
        score,
        EVIDENCE,
        f"{gaussian.method}; thermodynamic integration for the sampled priors",
        error=error,
        mixing=mixing,
        remarks=remarks,
        parameters={(rows[i], j): found for (i, j), found in gaussian.parameters.items()},
    )


def _evidence(ranking: Ranking, prior: SampledPrior, reference: Candidate) -> tuple[float, float]:
    total, logs = reference.problem.exact
    scale, dtype = float(ranking.observation.data.std()), np.dtype(np.float32)
    level, variance = np.exp(-logs) / scale**2
    seen = replace(ranking.observation, data=(ranking.observation.data / scale).astype(dtype))
    model, grid = Model(reference.scene, float(level), Noise(float(variance))), seen.frame.grid
    misfit = misfit_of(seen, model)
    sparse = prior.fitted(misfit, start_of(seen, model, ranking.rng)).energy(grid, dtype)
    precision = 1 / model.scene_spectrum(grid, dtype)
    precision.flat[0] = 0
    gain, error = log_bayes_factor(
        Quadratic(grid, precision), sparse, misfit, start_of(seen, model, ranking.rng)
    )
    return total + reference.occam + gain, float(np.hypot(error, reference.problem.error))


def log_bayes_factor(
    known: Quadratic, other: Quadratic | SparseFilters, misfit: Misfit, chain: Chain
) -> tuple[float, float]:
    """The log evidence of the prior `other` less that of `known`, and its standard error."""

    def joint(prior: Energy) -> Energy:
        def energy(modes: Array) -> tuple[float, Array]:
            (a, pull), (b, push) = prior(modes), misfit(modes)
            return a + b, pull + push

        return energy

    curvatures = known.curvature + misfit.curvature, other.curvature + misfit.curvature
    posteriors, first = log_ratio(chain, (joint(known), joint(other)), curvatures, _STEPS)
    # The path between the priors starts from a Gaussian like `other`, whose normaliser is known.
    free, grid = known.curvature > 0, known.grid
    like = Quadratic(grid, np.where(free, other.curvature / 3, 0))
    white = forward(chain.rng.standard_normal(grid, like.curvature.dtype), len(grid))
    start = Chain(free * white / np.sqrt(like.curvature + ~free), grid, chain.rng)
    priors, second = log_ratio(start, (like, other), (like.curvature, 3 * like.curvature), _STEPS)
    logs = np.log(known.curvature[free] / like.curvature[free], dtype=float)
    return posteriors - priors - float(multiplicity(grid)[free] @ logs) / 2, float(
        np.hypot(first, second)
    )
