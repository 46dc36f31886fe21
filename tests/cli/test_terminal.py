"""What is printed, what a batch reads, and what an output may not replace."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_array_equal

import deflou
from deflou.pipeline.provenance import without_folders

PSF = "gaussian:fwhm=3"
QUICK = ("--psf", PSF, "--prior", "gaussian")


def frame(seed):
    return deflou.simulate((32, 36), PSF, noise_std=2 + seed / 10, rng=seed).image


def test_one_run_prints_a_few_lines_and_verbose_the_tables(command):
    np.save("a.npy", frame(0))
    lines = command("restore", "a.npy", *QUICK, "-o", "b.npy")[1].splitlines()
    assert lines[0].startswith("Restored a.npy: 32 x 36 pixels") and len(lines) <= 6
    assert "residual" in lines[-2] and lines[-1] == "Wrote b.npy"
    assert "Choice of noise" in command("restore", "a.npy", *QUICK, "-o", "c.npy", "--verbose")[1]


def test_a_folder_gives_one_table_and_each_kind_of_note_once(command):
    Path("in").mkdir()
    for seed in range(8):
        np.save(f"in/{seed}.npy", frame(seed))
    np.save("in/psf.npy", 7 * deflou.psf.Gaussian(3).array((32, 36)))
    for name in ("._0.npy", "notes.txt", "[red]bad.npy"):
        Path("in", name).write_text("text")
    status, printed, errors = command(
        "restore", "in", "--psf", "in/psf.npy", *QUICK[2:], "-o", "out"
    )
    lines = printed.splitlines()
    assert status == 2 and "1 of 9 files failed" in errors
    assert sorted(path.name for path in Path("out").iterdir()) == [f"{n}.npy" for n in range(8)]
    assert lines[0].split()[:2] == ["file", "pixels"] and len(lines) < 20
    assert lines[9].split() == ["[red]bad.npy", "failed"]
    assert lines.count("The PSF was divided by its sum, 7.") == 1


def test_the_notes_of_many_channels_are_folded_but_not_in_json(command):
    np.save("a.npy", [frame(0) * 3**n for n in range(5)])
    line = ("restore", "a.npy", *QUICK, "--channel-axis", 0, "-o", "b.npy", "--overwrite")
    assert command(*line)[1].count("standard deviation") == 1
    assert str(json.loads(command(*line, "--json")[1])["notes"]).count("standard deviation") == 5


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("restore nan.npy --psf airy -o b.npy", "nan.npy: "),
        ("restore a.npy --psf zero.npy -o b.npy", "a.npy, with the PSF zero.npy: "),
        ("select a.npy --psf airy --mask zero.npy", "a.npy, with the mask zero.npy: "),
        ("check a.npy --std zero.npy", "a.npy, with the uncertainty zero.npy: "),
        ("compare a.npy nan.npy", "a.npy, nan.npy: "),
        ("restore empty --psf airy -o out", "the folder empty"),
    ],
)
def test_an_error_names_its_files(command, line, start):
    np.save("a.npy", frame(0))
    np.save("nan.npy", frame(0) * np.nan)
    np.save("zero.npy", np.zeros((9, 9)))
    Path("empty").mkdir()
    status, _, errors = command(*line.split())
    assert status == 2 and errors.startswith(f"deflou: {start}")


@pytest.mark.parametrize(
    "line",
    [
        "b.zarr/raw.npy -o b.zarr",
        "link.npy -o b.zarr",
        "a.npy --std b.zarr/raw.npy -o b.zarr",
        "b.zarr -o b.zarr/raw.npy",
        "b.zarr/raw.npy other/b.zarr -o .",
    ],
)
def test_overwriting_never_removes_an_input(command, line):
    np.save("a.npy", frame(0))
    Path("other").mkdir()
    for store in ("b.zarr", "other/b.zarr"):
        assert command("restore", "a.npy", *QUICK, "-o", store)[0] == 0
    np.save("b.zarr/raw.npy", abs(frame(1)))
    Path("link.npy").symlink_to("b.zarr/raw.npy")
    status, _, errors = command("restore", *line.split(), *QUICK, "--overwrite")
    assert status == 2 and "this run needs" in errors
    assert_array_equal(np.load("b.zarr/raw.npy"), abs(frame(1)))


@pytest.mark.parametrize("name", ["b.fits", "b.tif", "b.ome.tif", "b.zarr"])
def test_an_output_records_how_it_was_made(command, name):
    np.save("a.npy", frame(0))
    line = ("restore", "a.npy", *QUICK, "-o", name, "--save-model", "m.json")
    assert command(*line)[0] == 0
    if name == "b.fits":
        text = str(list(fits.getheader(name).values()))
    else:
        text = Path(name + "/0/zarr.json" * (name == "b.zarr")).read_text("latin-1")
    variance = json.loads(Path("m.json").read_text())["bands"][0]["noise"]["variance"]
    assert all(x in text for x in (version("deflou"), " ".join(line), str(variance)))
    assert text.count(PSF) == 2


def test_a_report_shows_no_folders(command, tmp_path):
    np.save(tmp_path / "a.npy", frame(0))
    line = ("restore", tmp_path / "a.npy", *QUICK, f"--output={tmp_path}/b.npy")
    assert command(*line, "--report", "r.html")[0] == 0
    page = Path("r.html").read_text()
    assert "--output=b.npy" in page and tmp_path.name not in page
    assert without_folders(["--unit", "MJy/sr"]) == "--unit MJy/sr"


def test_an_offset_psf_is_said_to_move_the_result(command):
    image = np.random.default_rng(0).normal(size=(33, 33))
    psf = deflou.psf.Gaussian(3).array((33, 33))
    image[9:24, 9:24] += 1e4 * psf
    np.save("a.npy", image)
    np.save("psf.npy", np.roll(np.pad(psf, 2), (1, -2), (0, 1)))
    printed = command("restore", "a.npy", "--psf", "psf.npy", "-o", "b.npy")[1]
    assert "moved by (-1, 2) pixels along y, x" in printed
    assert divmod(np.load("b.npy").argmax(), 33) == (16 - 1, 16 + 2)
