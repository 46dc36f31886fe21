from dataclasses import dataclass

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import deflou
from deflou import InputError, LevelPrior
from deflou.core.grid import Frame
from deflou.evidence import metropolis
from deflou.measurement.observation import margins
from deflou.selection import seen_pixels
from deflou.spectra import Gauss, Laplace, Lorentz, PowerLaw, Spectrum, White

PAPER = [Lorentz(0.075), Gauss(0.075), Laplace(0.075), White()]
BOUNDS = ((0, 15), (0, 14))
UNIFORM = (
    [lambda u: u - np.log(15), lambda v: v - np.log(14)],
    [(-12, np.log(15)), (-12, np.log(14))],
)
MILD = "gaussian:fwhm=1.2"


def draw(shape, scene=PAPER[0], noise=PAPER[3], psf=MILD, rng=0, boundary="periodic"):
    return deflou.simulate(
        shape, psf, scene=scene, noise=noise, precisions=(6, 4), boundary=boundary, rng=rng
    )


def select(data, priors=PAPER, noises=PAPER, **options):
    defaults = {"boundary": "periodic", "mean": 0.0} | (
        {} if "levels" in options else {"precision_bounds": BOUNDS}
    )
    return deflou.select_model(
        data.image, data.psf, priors=priors, noises=noises, **defaults | options
    )


def covariances(psf, grid, scene, noise):
    blur = oracles.blur_matrix(psf, grid)
    signal, noise = (oracles.covariance(oracles.full_spectrum(s, grid)) for s in (scene, noise))
    return blur @ signal @ blur.T, noise


@pytest.mark.parametrize("grid", [(41,), (9, 8), (4, 5, 6)])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_exact_evidence_matches_dense_quadrature(grid, symmetric):
    psf = MILD if symmetric else np.random.default_rng(0).random((3,) * len(grid))
    data, scene, noise = draw(grid, psf=psf), Lorentz(0.075), Laplace(0.4)
    wanted = oracles.log_evidence(
        data.image.ravel(), *covariances(data.psf, grid, scene, noise), *UNIFORM
    )
    assert_allclose(select(data, [scene], [noise]).log_evidence, [[wanted]], atol=5e-3)


@pytest.mark.parametrize(
    ("level", "density", "bounds"),
    [
        (LevelPrior.gamma(2, 0.5), stats.gamma(2, scale=2), (-8, 6)),
        (LevelPrior.log_uniform(0.1, 5), stats.loguniform(0.1, 5), np.log([0.1, 5])),
    ],
)
def test_other_priors_on_the_levels_match_quadrature(level, density, bounds):
    data, priors = draw((9, 8)), [lambda u: density.logpdf(np.exp(u)) + u] * 2
    wanted = oracles.log_evidence(
        data.image.ravel(), *covariances(data.psf, (9, 8), PAPER[0], White()), priors, [bounds] * 2
    )
    assert_allclose(
        select(data, PAPER[:1], [White()], levels=(level, level)).score, [[wanted]], atol=5e-3
    )


@pytest.mark.parametrize("dense", [3000, 0])
@pytest.mark.parametrize("case", ["holes", "map", "edges", "edges and unknown mean"])
def test_non_circulant_evidence_matches_dense_algebra(case, dense, monkeypatch):
    monkeypatch.setattr(seen_pixels, "_DENSE", dense)
    monkeypatch.setattr(seen_pixels, "_WHOLE", dense)
    rng = np.random.default_rng(0)
    shape = (16, 15)
    boundary = "unknown" if "edges" in case else "periodic"
    data, mask = draw(shape, boundary=boundary), rng.random(shape) < (0.3 if case == "holes" else 0)
    variance = rng.uniform(0.5, 2, shape) if case == "map" else None
    frame = Frame.around(shape, margins(data.psf)) if "edges" in case else Frame(shape, shape)
    seen = frame.pad(~mask, False).ravel()
    signal = covariances(data.psf, frame.grid, PAPER[0], White())[0][np.ix_(seen, seen)]
    noise = np.eye(len(signal)) if variance is None else np.diag(variance.ravel())
    basis = (
        np.linalg.svd(np.ones((1, len(signal))))[2][1:] if "mean" in case else np.eye(len(signal))
    )
    wanted = oracles.log_evidence(
        basis @ data.image[~mask], basis @ signal @ basis.T, basis @ noise @ basis.T, *UNIFORM
    )
    found = select(
        data,
        PAPER[:1],
        [White()],
        boundary=boundary,
        mask=mask,
        variance=variance,
        mean=None if "mean" in case else 0.0,
    )
    assert abs(found.score[0, 0] - wanted) < 0.15 + 4 * found.error[0, 0] < 6


def test_a_solve_that_cannot_converge_is_not_ranked():
    data = draw((24, 24))
    found = select(data, [Gauss(0.05)], [Gauss(0.05), White()], mask=np.eye(24, dtype=bool))
    assert np.isnan(found.score[0, 0]) and "converge" in found.remarks[0, 0]
    assert found.probabilities.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("method", "within"),
    [("laplace", 0.1), ("chib", 0.2), ("wbic", 5), ("harmonic", 8), ("grid", 5)],
)
def test_estimators_approach_the_exact_evidence(method, within):
    data = draw((48, 48))
    exact, found = (select(data, PAPER[:1], [White()], method=m) for m in ("exact", method))
    assert 0 < abs(found.log_evidence - exact.log_evidence).item() < within
    if method in ("chib", "wbic", "harmonic"):
        assert found.error.item() > 0 and found.mixing.item() < 1.1


@pytest.mark.parametrize("method", ["wbic", "harmonic"])
def test_r_hat_shows_chains_that_have_not_forgotten_their_starts(method, monkeypatch):
    monkeypatch.setattr(metropolis, "_BURN_IN", 0)
    monkeypatch.setattr(metropolis, "_STEPS", 4)
    assert select(draw((48, 48)), PAPER[:1], [White()], method=method).mixing.item() > 2


def test_chains_that_never_move_mix_only_if_they_agree():
    assert metropolis.r_hat(np.tile([0.0, 1.0], (5, 1))) == np.inf
    assert metropolis.r_hat(np.ones((5, 2))) == 1


def test_visit_frequencies_approach_the_probabilities():
    data = draw((12, 12), noise=PAPER[0])
    found = select(data, method="rjmcmc")
    assert found.log_evidence is None
    assert_allclose(found.probabilities, select(data).probabilities, atol=0.03)


def test_criteria_differ_by_their_penalties_and_are_no_evidence():
    aic, bic = (select(draw((32, 32)), method=m) for m in ("aic", "bic"))
    assert aic.log_evidence is None and bic.score_kind == "-BIC / 2"
    assert_allclose(aic.score - bic.score, np.log(1024) - 2, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, "log evidence"),
        ({"boundary": "unknown"}, "approximate log evidence"),
        ({"mask": np.eye(24, dtype=bool)}, "approximate log evidence"),
        ({"priors": [Lorentz()]}, "approximate log evidence"),
        ({"method": "laplace"}, "approximate log evidence"),
    ],
)
def test_only_an_exact_evidence_is_called_exact(options, kind):
    found = select(draw((24, 24)), **{"priors": PAPER[:1], "noises": [White()]} | options)
    assert found.score_kind == kind and ("exact" in found.method) == (not options)
    assert found.log_evidence is found.score
    assert found.summary()["candidates"][0]["probability"] == 1


def test_penalised_scores_and_criteria_are_shown_without_probabilities():
    data = deflou.simulate((64, 64), "gaussian:fwhm=4")
    (penalised,) = deflou.restore(data.image, data.psf, prior="gaussian").comparisons
    assert [found.title for found in penalised] == ["noise", "spectrum"]
    for found in penalised:
        assert found.score_kind == "penalised log evidence"
        assert found.log_evidence is None and found.probabilities is None
    for found in (*penalised, select(draw((16, 16)), method="aic")):
        rows = found.summary()["candidates"]
        assert rows[0]["chosen"] and rows[0]["score"] == np.nanmax(found.score)
        assert not any("probability" in row for row in rows)
        assert "robability" not in found._repr_html_()


def test_a_bright_scene_with_real_edges_is_scored_and_wins():
    data = deflou.simulate((96, 96), "moffat:fwhm=4", scene=PowerLaw(3, 0.02), noise_std=0.01)
    found = deflou.select_model(data.image, data.psf, noises=["white"])
    assert np.isfinite(found.score).all() and isinstance(found.best.prior, PowerLaw)


def test_the_true_model_usually_wins():
    right = [
        select(draw((96, 96), PAPER[i], PAPER[j], rng=4 * i + j)).index == (i, j)
        for i, j in np.ndindex(4, 4)
    ]
    assert sum(right) >= 14


def test_an_unknown_width_is_integrated_out():
    data, widths = draw((48, 48)), np.geomspace(0.01, 0.5, 300)
    each = select(data, [Lorentz(w) for w in widths], [White()]).score.ravel()
    found = select(data, [Lorentz()], [White()])
    assert_allclose(found.score.item(), logsumexp(each) - np.log(len(widths)), atol=0.1)
    posterior = found.parameters[0, 0]["prior.width"]
    assert abs(posterior.mean - 0.075) < 4 * posterior.std < 0.03


def test_the_family_is_found_when_its_width_is_random():
    families = [Lorentz, Gauss, Laplace] * 4
    widths = np.random.default_rng(0).uniform(0.04, 0.12, 12)
    cases = (
        draw((96, 96), kind(w), rng=n)
        for n, (kind, w) in enumerate(zip(families, widths, strict=True))
    )
    found = [
        type(select(data, [Lorentz(), Gauss(), Laplace()], [White()]).best.prior) for data in cases
    ]
    assert sum(a is b for a, b in zip(found, families, strict=True)) >= 11


@given(st.floats(-18, 12), st.floats(-1e3, 1e3))
def test_the_default_choice_does_not_depend_on_the_unit(exponent, pedestal):
    data, options = draw((24, 24)), {"priors": PAPER, "noises": PAPER[2:], "boundary": "periodic"}
    plain, moved = (
        deflou.select_model(x, data.psf, **options)
        for x in (data.image, (data.image + pedestal) * 10**exponent)
    )
    assert_allclose(moved.probabilities, plain.probabilities, atol=1e-3)


def test_weights_multiply_the_probabilities():
    data, weights = draw((10, 10)), np.arange(16.0).reshape(4, 4)
    wanted = weights * select(data).probabilities
    assert_allclose(select(data, weights=weights).probabilities, wanted / wanted.sum(), atol=1e-12)


def test_the_posterior_of_the_levels_is_a_density_about_the_truth():
    x, e = np.linspace(0.05, 15, 300), np.linspace(0.05, 14, 280)
    density = select(draw((64, 64))).level_posterior(x, e) * (x[1] - x[0]) * (e[1] - e[0])
    assert_allclose([density.sum(), density.sum(1) @ x, density.sum(0) @ e], [1, 6, 4], rtol=0.12)
    assert_allclose(density.sum(), 1, rtol=0.01)


def test_a_spectrum_of_the_users_own_need_not_be_even():
    @dataclass(frozen=True)
    class Streaks(Spectrum):
        def __call__(self, frequencies):
            return 50 / (1 + 200 * np.sin(np.pi * sum(frequencies)) ** 2)

    data = draw((9, 8), Streaks())
    wanted = oracles.log_evidence(
        data.image.ravel(), *covariances(data.psf, (9, 8), Streaks(), White()), *UNIFORM
    )
    assert_allclose(select(data, [Streaks()], [White()]).score, [[wanted]], atol=5e-3)


@pytest.mark.parametrize(
    "psf", ["gaussian:fwhm=4", "moffat:fwhm=3", "airy:fwhm=3.5", "defocus:diameter=7"]
)
def test_a_psf_family_is_found_and_fitted(psf):
    data = deflou.simulate((128, 128), psf, scene=PowerLaw(2.2, 0.02), noise_std=0.1)
    found = deflou.select_psf(data.image, ["gaussian", "moffat", "airy", "defocus"]).best.prior
    (name, size), (true_name, true_size) = (str(x).split("=") for x in (found, psf))
    assert name == true_name and abs(float(size) / float(true_size) - 1) < 0.05


def test_an_elliptical_psf_is_fitted():
    data = deflou.simulate(
        (128, 128), "gaussian:fwhm=5,ratio=0.5,angle=30", scene=PowerLaw(2.2, 0.02), noise_std=0.1
    )
    found = deflou.restore(data.image, "gaussian:ratio=fit,angle=fit", prior="gaussian").psf
    assert (
        abs(np.subtract(*(oracles.blur_matrix(h, (16, 16))[0] for h in (found, data.psf)))).sum()
        < 0.06
    )


def test_an_undetermined_blur_is_reported():
    noise = np.random.default_rng(0).normal(size=(96, 96))
    assert any("cannot determine" in note for note in deflou.restore(noise, "gaussian").notes)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "best"},
        {"priors": []},
        {"priors": ["cauchy"]},
        {"weights": [1, 2]},
        {"precision_bounds": (0, 1)},
        {"mask": np.ones((10, 10), bool)},
    ],
)
def test_mistakes_are_refused(options):
    with pytest.raises(InputError):
        select(draw((10, 10)), **options)
