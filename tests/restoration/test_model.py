import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou import InputError, restore, simulate

PSF = "gaussian:fwhm=3"
DATA = simulate((48, 56), PSF, scene="fibres", photon_noise=True)
VERSION_1 = {
    "format": "deflou model",
    "version": 1,
    "channels": [0],
    "bands": [
        {
            "noise": {
                "variance": 4.0,
                "gain": 0.0,
                "base": 0.0,
                "colour": {"name": "white"},
                "mapped": False,
            },
            "prior": {
                "name": "gaussian",
                "spectrum": {"name": "white"},
                "level": 3.0,
                "psf_error": 0.0,
            },
            "scale": 2.0,
            "psf": [[1.0]],
        }
    ],
}


@pytest.mark.parametrize(
    "prior", ["auto", "sparse", "fluorescence", "gaussian", "lorentz", "tv", "mixture"]
)
def test_a_saved_model_repeats_the_result(prior):
    first = restore(DATA.image, PSF, prior=prior)
    first.model.save("model.json")
    again = restore(DATA.image, model="model.json")
    assert_array_equal(again.image, first.image)
    assert_array_equal(again.psf, first.psf)
    assert not again.notes


def test_a_file_of_version_1_means_what_the_manual_says():
    Path("model.json").write_text(json.dumps(VERSION_1))
    result = restore(DATA.image, model="model.json", boundary="periodic")
    kept = 3 * 2**2 / (3 * 2**2 + 4)
    mean = DATA.image.mean()
    assert_allclose(result.image, mean + kept * (DATA.image - mean), atol=1e-3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_may_be_saved_again_by_an_editor(encoding):
    text = json.dumps(VERSION_1, indent=4).replace("\n", "\r\n")
    Path("model.json").write_bytes(text.encode(encoding))
    assert_allclose(restore(DATA.image, model="model.json").noise_std, 2)


def test_a_model_serves_another_image_on_another_background():
    model = restore(simulate((96, 96), PSF, noise_std=3).image, "gaussian").model
    other = simulate((80, 70), PSF, noise_std=3, rng=1)
    result = restore(other.image + 5000, model=model)
    own = restore(other.image, PSF)
    assert np.std(result.image - other.truth) < 1.15 * np.std(own.image - other.truth)
    assert_array_equal(result.psf, model.bands[0].psf)
    assert "this image's own is different" in restore(3 * other.image, model=model).notes[0]


def test_each_channel_keeps_its_model_through_a_series():
    pair = np.stack([DATA.image, 10 * DATA.image[::-1]])
    first = restore(pair, [PSF, "airy:fwhm=2"], channel_axis=0)
    first.model.save("model.json")
    series = restore(np.stack([pair] * 3), model="model.json", channel_axis=(0, 1))
    assert_array_equal(series.image[2], first.image)
    with pytest.raises(InputError, match="for 2 channels"):
        restore(np.stack([DATA.image] * 3), model="model.json", channel_axis=0)


def test_saving_replaces_nothing_unasked():
    model = restore(DATA.image, PSF).model
    Path("model.json").write_text("precious")
    with pytest.raises(InputError, match="overwrite"):
        model.save("model.json")
    assert Path("model.json").read_text() == "precious"
    model.save("model.json", overwrite=True)
    assert json.loads(Path("model.json").read_text())["version"] == 2


def test_a_spectrum_of_the_users_own_is_not_saved_as_another():
    @dataclass(frozen=True)
    class Lorentz(deflou.spectra.Spectrum):
        def __call__(self, frequencies):
            return 1 / (0.01 + sum(f**2 for f in frequencies))

    model = restore(DATA.image, PSF, prior=Lorentz()).model
    with pytest.raises(InputError, match="your own spectrum"):
        model.save("model.json")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        ('"version": 1', '"version": 3', "version 3"),
        ("deflou model", "other", "not a model"),
        ('"channels": [0]', '"channels": [1]', "channels"),
        ('"variance": 4.0', '"variance": -4', "variance"),
        ('"variance": 4.0', '"variance": NaN', "variance"),
        ('"level": 3.0', '"level": "3"', "level"),
        ("gaussian", "best", "prior"),
        ("[[1.0]]", "[[1.0], [1, 2]]", "PSF"),
        ("[[1.0]]", "[[2.0]]", "sum to 1"),
        ("[[1.0]]", "[1.0]", "1-D"),
        ("false", "true", "uncertainty"),
        ("}]}", "", "model.json"),
    ],
)
def test_a_damaged_or_unsuitable_model_names_the_cause(old, new, word):
    Path("model.json").write_text(json.dumps(VERSION_1).replace(old, new))
    with pytest.raises(InputError, match=word):
        restore(DATA.image, model="model.json")


@pytest.mark.parametrize("other", [{"psf": PSF}, {"prior": "sparse"}, {"noise": "white"}])
def test_a_model_comes_alone(other):
    with pytest.raises(InputError, match="alone"):
        restore(DATA.image, model=restore(DATA.image, PSF).model, **other)
