import numpy as np
import pytest
from scipy import ndimage

import deflou
from deflou import separate
from deflou.psf import Gaussian
from deflou.separation import layout
from deflou.simulation.scenes import cloud, fibres

MIXING = np.array([[1.0, 0.2, 0.3], [0.8, 1, 0.2], [0.2, 0.6, 1]])
SHAPE = (96, 400)


def observed(mixing, mode="reflect"):
    rng = np.random.default_rng(0)
    points = 400.0 * (rng.random(SHAPE) < 0.003)
    truth = np.array([20 * cloud(SHAPE, rng, 3.5), points, fibres(SHAPE, rng)])[: mixing.shape[1]]
    bands = ndimage.gaussian_filter(np.tensordot(mixing, truth, 1), 1.2, mode=mode, axes=(1, 2))
    return truth, bands + rng.normal(size=bands.shape)


def whole_and_tiled(monkeypatch, bands, mixing, **options):
    whole = separate(bands, Gaussian(1.2 * 2.3548), mixing, **options)
    monkeypatch.setattr(layout, "TILE_MEMORY", 4 << 20)
    tiled = separate(bands, Gaussian(1.2 * 2.3548), mixing, **options)
    assert len(tiled._fit.layout.tiles) > 2 and tiled.priors == whole.priors
    return whole, tiled


@pytest.mark.threaded
@pytest.mark.parametrize(("boundary", "mode"), [("unknown", "reflect"), ("periodic", "wrap")])
def test_tiles_lose_little_and_leave_no_seams(monkeypatch, boundary, mode):
    truth, bands = observed(MIXING, mode)
    whole, tiled = whole_and_tiled(monkeypatch, bands, MIXING, boundary=boundary)
    assert tiled.priors == ("diffuse", "point", "learned")
    # At the resolution of the bands, since a point may go to the next pixel either way.
    errors = [x.components - truth for x in (whole, tiled)]
    errors = ndimage.gaussian_filter(errors, 1, mode=mode, axes=(2, 3)).std((2, 3))
    assert (errors[1] < 1.1 * errors[0]).all()
    by_column = abs(np.median(tiled.components - whole.components, 1))
    assert (by_column.max(1) < 0.5 * errors[0]).all()
    assert (np.mean(abs(tiled.components - truth) < 1.96 * tiled.std, (1, 2)) > 0.9).all()
    assert (tiled.residual.std((1, 2)) < 1.03 * whole.residual.std((1, 2))).all()


def test_a_tile_gives_its_mean_to_the_field_and_not_to_the_points(monkeypatch):
    mixing = np.ones((1, 2))
    truth, bands = observed(mixing)
    _, tiled = whole_and_tiled(monkeypatch, bands, mixing, priors=["diffuse", "point"])
    assert np.ptp(np.median(tiled.components[1], 0)) < 0.05 * truth[0].std()


@pytest.mark.parametrize("missing", [[0], [0, 1, 2]])
def test_a_tile_may_lack_some_bands_or_all(monkeypatch, missing):
    truth, bands = observed(MIXING[:, :2])
    bands[missing, :, :150] = np.nan
    whole, tiled = whole_and_tiled(monkeypatch, bands, MIXING[:, :2])
    assert np.array_equal(np.isnan(tiled.components), np.isnan(whole.components))
    assert np.array_equal(np.isnan(tiled.std), np.isnan(whole.components))
    errors = [np.nanstd(x.components - truth, (1, 2)) for x in (whole, tiled)]
    assert (errors[1] < 1.2 * errors[0]).all()
    assert min(check.p_value for check in tiled.check()) > 0.001


def test_the_sample_holds_the_only_sources(monkeypatch):
    monkeypatch.setattr(layout, "TILE_MEMORY", 1)
    rng = np.random.default_rng(0)
    scene = 5 * cloud((48, 1200), rng, 3.5)
    scene[[10, 20, 30], [905, 930, 915]] += 3000
    data = deflou.simulate(scene.shape, "gaussian:fwhm=3", scene=scene)
    assert separate([data.image], data.psf, [[1]]).priors == ("point",)
