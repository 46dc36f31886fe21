import json
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.nddata import CCDData
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou import read

PSF = "gaussian:fwhm=3"
DATA = deflou.simulate((64, 72), PSF, noise_std=2)
IMAGE = DATA.image.astype(np.float32)
SKY = {
    "CTYPE1": "RA---TAN",
    "CTYPE2": "DEC--TAN",
    "CDELT1": -1e-4,
    "CDELT2": 1e-4,
    "CRVAL1": 30.0,
    "BUNIT": "Jy",
}
QUICK = ("--psf", PSF, "--prior", "gaussian")


@pytest.mark.parametrize("name", ["b.fits", "b.fits.gz", "b.tif", "b.ome.tif", "b.npy", "b.zarr"])
def test_every_format_holds_what_the_api_gives(command, name):
    fits.writeto("a.fits", IMAGE, fits.Header(SKY))
    status, printed, _ = command(
        "restore", "a.fits", "--psf", PSF, "-o", name, "--std-output", "s.npy", "--json"
    )
    wanted = deflou.restore(IMAGE, PSF)
    assert status == 0 and json.loads(printed)["prior"] == ["learned"]
    assert_array_equal(read(name).data, wanted.image)
    assert_array_equal(np.load("s.npy"), wanted.std)
    assert {path.name for path in Path().iterdir()} == {"a.fits", name, "s.npy"}


def test_fits_keeps_its_header_and_opens_as_a_ccd_frame(command):
    image = IMAGE.copy()
    image[5, 6] = np.nan
    hdus = [
        fits.PrimaryHDU(header=fits.Header({"OBJECT": "M 1"})),
        fits.ImageHDU(image, fits.Header(SKY), "SCI"),
    ]
    fits.HDUList(hdus).writeto("a.fits", checksum=True)
    assert command("restore", "a.fits", *QUICK, "-o", "b.fits")[0] == 0
    with fits.open("b.fits", checksum=True) as hdus:
        hdus.verify("exception")
        assert {key: hdus[0].header[key] for key in SKY} == SKY
        assert (hdus[0].header["OBJECT"], hdus[0].header["DFPRIOR"]) == ("M 1", "gaussian")
        assert hdus["MODELS"].data["chosen"].sum() == 2
    frame = CCDData.read("b.fits")
    assert_array_equal(frame.mask, np.isnan(image))
    assert_array_equal(frame.uncertainty.array, deflou.restore(image, PSF, prior="gaussian").std)


def test_a_radio_map_keeps_its_axes_and_lends_its_beam(command):
    fits.writeto("a.fits", IMAGE[None, None], fits.Header(SKY | {"BMAJ": 3e-4, "BMIN": 3e-4}))
    assert command("restore", "a.fits", "--prior", "gaussian", "-o", "b.fits")[0] == 0
    wanted = deflou.restore(IMAGE, PSF, prior="gaussian").image
    assert_allclose(fits.getdata("b.fits"), wanted[None, None], atol=0.01)


def test_oversampling_comes_from_the_pixel_sizes(command):
    fits.writeto("a.fits", IMAGE, fits.Header(SKY))
    fits.writeto(
        "psf.fits", deflou.psf.Gaussian(9).array((99, 99)), fits.Header({"PIXSCALE": 0.12})
    )
    assert (
        "binned to the image's pixels, by 3, 3"
        in command("restore", "a.fits", "--psf", "psf.fits", "-o", "b.npy")[1]
    )


@pytest.mark.parametrize("output", ["b.tif", "b.ome.tif", "b.fits", "b.zarr"])
def test_a_hyperstack_keeps_its_axes_and_voxel_size(command, output):
    stack = np.random.default_rng(0).poisson(50, (2, 3, 16, 20)).astype(np.uint16)
    stated = {"axes": "TZYX", "unit": "nm", "spacing": 300, "finterval": 2}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(0.01, 0.01), metadata=stated)
    assert command("restore", "a.tif", *QUICK, "-o", output)[0] == 0
    found = read(output)
    assert found.axes == "TZYX"
    assert_allclose([found.steps[a][0] for a in "TZYX"], [2, 0.3, 0.1, 0.1])
    wanted = deflou.restore(stack, PSF, prior="gaussian", channel_axis=0)
    assert_array_equal(found.data, wanted.image)


def test_a_png_is_never_clipped_unasked(command):
    grey = np.clip(2 * IMAGE - 128, 0, 255).astype(np.uint8)
    Path("a.png").write_bytes(imagecodecs.png_encode(np.dstack([grey, grey[::-1], ~grey, grey])))
    status, _, errors = command("restore", "a.png", *QUICK, "-o", "b.png")
    assert status == 2 and "--clip" in errors and len(list(Path().iterdir())) == 1
    assert "were clipped" in command("restore", "a.png", *QUICK, "-o", "b.png", "--clip")[1]
    assert command("restore", "a.png", *QUICK, "-o", "b.tif")[0] == 0
    assert_array_equal(read("b.png").data, np.clip(read("b.tif").data.round(), 0, 255))
    assert_array_equal(read("b.png").alpha, grey)


def test_one_bad_file_does_not_stop_the_rest(command):
    np.save("a.npy", IMAGE)
    np.save("c.npy", IMAGE)
    Path("b.npy").write_text("text")
    status, printed, errors = command(
        "restore", "a.npy", "b.npy", "c.npy", *QUICK, "-o", "out", "--json"
    )
    assert status == 2 and "b.npy" in errors
    assert ["error" in entry for entry in json.loads(printed)] == [False, True, False]
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.npy", "c.npy"]


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("restore absent.fits --psf airy -o b.fits", "absent.fits"),
        ("restore a.npy -o b.fits", "--psf"),
        ("restore a.npy --psf gausian -o b.fits", "gaussian"),
        ("restore a.npy --psf airy -o kept.fits", "--overwrite"),
        ("restore a.npy --psf airy -o a.npy --overwrite", "already reads"),
        ("restore a.npy --psf airy -o b.bmp", "suffix"),
        ("restore a.npy --psf airy -o b.jpg", "JPEG"),
        ("restore a.npy --psf airy -o b.png", "PNG"),
        ("restore a.npy --psf airy -o no/b.fits", "folder"),
        ("restore a.npy --psf airy -o b.fits --report kept.fits", "--overwrite"),
        ("restore a.npy --psf airy -o b.fits --max-memory lots", "4G"),
        ("restore a.npy --psf airy -o b.fits --max-memory 330M --prior gaussian", "350M"),
        ("restore a.npy --psf airy -o b.fits --sharpen", "--sharpen"),
        ("restore a.npy --model kept.fits -o b.fits", "kept.fits"),
        ("restore a.npy --psf airy -o b.fits --save-model kept.fits", "--overwrite"),
        ("separate a.npy --psf airy -o b.fits", "--mixing"),
        ("simulate -o b.fits --shape 99999,99999", "at most"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(command, line, word):
    np.save("a.npy", IMAGE)
    Path("kept.fits").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, errors = command(*line.split())
    assert status == 2 and word in errors and errors.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_names_stay_text_in_the_terminal(command):
    np.save("a.npy", IMAGE)
    printed = command("restore", "a.npy", *QUICK, "-o", "[bold]\x1b[2J:smile:.npy")[1]
    assert "Wrote [bold]\\x1b[2J:smile:.npy" in printed


def test_simulate_then_select(command):
    model = ("--psf", "gaussian:fwhm=1.5", "--boundary", "periodic")
    command("simulate", "-o", "a.fits", "--scene", "lorentz:width=0.05", "--shape", "64,64", *model)
    printed = command(
        "select",
        "a.fits",
        *model,
        "--prior",
        "gauss",
        "--prior",
        "lorentz",
        "--noise",
        "white",
        "--json",
    )[1]
    best = json.loads(printed)["comparisons"][0]["candidates"][0]
    assert best["prior"] == "lorentz" and best["probability"] > 0.99


def test_select_ranks_psfs(command):
    np.save("a.npy", IMAGE)
    np.save("true.npy", DATA.psf)
    printed = command(
        "select", "a.npy", "--psf", "defocus:diameter=9", "--psf", "true.npy", "--json"
    )[1]
    assert [row["prior"] for row in json.loads(printed)["comparisons"][0]["candidates"]] == [
        "true.npy",
        "defocus:diameter=9",
    ]


def test_compare_and_check(command):
    residual = np.random.default_rng(0).normal(size=(64, 64))
    residual[9:12, 50:53] += 4
    for name, values in {"a": DATA.image, "b": DATA.truth, "r": residual}.items():
        np.save(name, values)
    compared = json.loads(command("compare", "a.npy", "b.npy", "--json", "--map", "m.png")[1])
    assert_allclose(compared["divergence"], deflou.compare(DATA.image, DATA.truth).divergence)
    assert compared["divergence"] > compared["threshold"] and compared["p_value"] < 0.01
    checked = json.loads(command("check", "r.npy", "--std", "1", "--json", "--map", "c.png")[1])
    assert checked["findings"][0]["position"] == [10, 51]
    assert read("m.png").data.std() > 10 < read("c.png").data.std()
    assert "consistent with noise" in command("check", "a.npy", "--psf", PSF)[1]


def test_separate_takes_files_with_a_table_or_a_cube_with_laws(command):
    sky = deflou.simulate_sky(64)
    wanted = deflou.separate(sky.bands, sky.psfs, sky.mixing)
    psfs = [x for psf in sky.psfs for x in ("--psf", psf)]
    for number, band in enumerate(sky.bands):
        fits.writeto(f"{number}.fits", band, fits.Header(SKY))
    fits.writeto("cube.fits", sky.bands, fits.Header(SKY | {"CTYPE3": "FREQ"}))
    np.savetxt(
        "m.csv", sky.mixing.matrix, delimiter=",", header="cmb,sz,dust,powerlaw", comments=""
    )
    files = [f"{n}.fits" for n in range(6)]
    laws = [x for c in sky.mixing.components for x in ("--component", c)]
    assert command("separate", *files, *psfs, "--mixing", "m.csv", "-o", "a.fits")[0] == 0
    assert (
        command(
            "separate",
            "cube.fits",
            *psfs,
            *laws,
            "--frequencies",
            "40,70,100,150,220,350",
            "-o",
            "b.fits",
        )[0]
        == 0
    )
    for name in ("a.fits", "b.fits"):
        for label, image, std in zip(
            ("cmb", "sz", "dust", "powerlaw"), wanted.components, wanted.std, strict=True
        ):
            found = read(name, label)
            assert_allclose([found.data, found.uncertainty["std"]], [image, std], 1e-4, 1e-3)
            assert found.header["CRVAL1"] == 30 and "CTYPE3" not in found.header
    fits.setval("2.fits", "CRVAL1", value=30.001)
    assert (
        "2.fits lies up to 10 pixels"
        in command("separate", *files, *psfs, "--mixing", "m.csv", "-o", "c.fits")[2]
    )


def test_the_demonstration_draws_its_picture(command):
    status, printed, _ = command("demo")
    assert (
        status == 0
        and "white + photon noise" in printed
        and read("deflou-demo.png").data.std() > 30
    )


def test_help_and_restore_import_nothing_slow():
    code = (
        "import sys, deflou.cli; a = 'numpy' in sys.modules; import deflou.cli.running; "
        "print(a, {'numba', 'matplotlib', 'astropy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False set()"


def test_one_saved_model_serves_a_batch_and_the_check(command):
    np.save("a.npy", IMAGE)
    np.save("stack.npy", np.stack([IMAGE, IMAGE[::-1]]))
    assert (
        command("restore", "a.npy", "--psf", PSF, "-o", "b.npy", "--save-model", "m.json")[0] == 0
    )
    assert command("restore", "a.npy", "stack.npy", "--model", "m.json", "-o", "out")[0] == 0
    assert_array_equal(np.load("out/a.npy"), np.load("b.npy"))
    assert_array_equal(np.load("out/stack.npy")[0], np.load("b.npy"))
    assert "consistent with noise" in command("check", "a.npy", "--model", "m.json")[1]


def test_none_denoises(command):
    data = deflou.simulate((64, 72), "none", noise_std=15)
    np.save("a.npy", data.image)
    assert command("restore", "a.npy", "--psf", "none", "-o", "b.npy")[0] == 0
    assert np.std(np.load("b.npy") - data.truth) < 15 / 2


def test_an_oversampled_psf_is_prepared_before_it_is_binned(command):
    fine = deflou.psf.Gaussian(9).array((99, 99))
    np.save("a.npy", IMAGE)
    np.save("plain.npy", fine)
    np.save("wrapped.npy", np.fft.ifftshift(fine))
    given = ("a.npy", "--psf-oversampling", 3)
    printed = command("select", *given, "--psf", "plain.npy", "--psf", "wrapped.npy", "--json")[1]
    first, second = json.loads(printed)["comparisons"][0]["candidates"]
    assert_allclose(first["score"], second["score"])
    laws = ("--component", "cmb", "--frequencies", 90)
    for name in ("plain", "wrapped"):
        assert (
            command("separate", *given, *laws, "--psf", f"{name}.npy", "-o", f"{name}.fits")[0] == 0
        )
    assert_allclose(read("wrapped.fits").data, read("plain.fits").data, atol=1e-3)
