import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import prod
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou import read, restore
from deflou.io import image_file
from deflou.measurement.inputs import checked_image
from deflou.restoration.job import Job
from deflou.restoration.piece import Layer, Piece
from deflou.restoration.settings import Settings

pytestmark = pytest.mark.threaded

PSF = "gaussian:fwhm=3"
DATA = deflou.simulate((800, 900), PSF, noise_std=2)
TILED = ("--psf", PSF, "--prior", "gaussian", "--max-memory", "361M")


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as local, Client(local, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize(
    ("prior", "scene", "boundary"),
    [
        ("gaussian", "shapes", "periodic"),
        ("gaussian", "shapes", "unknown"),
        ("learned", "shapes", "unknown"),
        ("sparse", "stars", "unknown"),
        ("fluorescence", "fibres", "unknown"),
    ],
)
def test_tiles_leave_no_seams(prior, scene, boundary):
    data = deflou.simulate((300, 330), PSF, scene=scene, noise_std=4, boundary=boundary)
    whole = restore(data.image, PSF, prior=prior, boundary=boundary)
    memory = 4 * 300**2 * whole.job.plans[0].prior.floats_per_pixel
    tiled = restore(data.image, PSF, prior=prior, boundary=boundary, max_memory=memory)
    assert len(tiled.job.tasks) >= 4
    change, error = tiled.image - whole.image, whole.image - data.truth
    assert np.std(tiled.image - data.truth) < 1.02 * error.std()
    seams = [tiled.job.tasks[0][0].tile.inner[0].stop]
    assert change[seams[0] - 2 : seams[0] + 2].std() < max(1.5 * change.std(), 0.02 * error.std())


@pytest.mark.parametrize("prior", ["gaussian", "fluorescence", "learned"])
def test_a_volume_keeps_within_its_memory(prior):
    data = deflou.simulate((40, 200, 200), "gaussian:fwhm=2.5", scene="fibres", photon_noise=True)
    image = data.image.astype(np.float32)
    job = restore(image[:, :64, :64], data.psf, prior=prior, max_memory=40 << 20).job
    job = replace(job, image=checked_image(image))
    by_size = np.argsort([-prod(x.stop - x.start for x in t.tile.outer) for t, _ in job.tasks])
    tracemalloc.start()
    for _, piece in job.pieces(done=set(by_size[3:].tolist()), keep=False):  # the three largest
        piece.layer(Layer.IMAGE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(job.tasks) > 1 and peak < job.memory


@pytest.mark.parametrize("sample", ["", ",sample_index=1.38"])
def test_a_widefield_stack_is_not_refused_for_want_of_memory(sample):
    image = np.random.default_rng(0).poisson(50, (40, 300, 300)).astype(np.uint16)
    psf = "widefield:na=1.4,wavelength=460,pixel=130,step=300,index=1.51" + sample
    job = Job.prepare(checked_image(image), psf, 1, Settings())
    assert 1 <= len(job.tasks) <= 16


@pytest.mark.parametrize("output", ["b.fits", "b.tif"])
def test_files_are_read_and_written_in_parts(command, monkeypatch, output):
    monkeypatch.setattr(image_file, "_SMALL", 0)
    tifffile.imwrite("a.tif", DATA.image, tile=(128, 128), compression="zlib")
    assert command("restore", "a.tif", *TILED, "-o", output, "--no-uncertainty")[0] == 0
    assert np.std(read(output).data - restore(DATA.image, PSF, prior="gaussian").image) < 0.1


def test_a_failed_run_leaves_nothing_finished_and_zarr_resumes(command, monkeypatch):
    np.save("a.npy", DATA.image)
    layer, calls = Piece.layer, []

    def failing(piece, name):
        calls.append(piece.task)
        if len(calls) == 3:
            raise OSError("the disk is full")
        return layer(piece, name)

    monkeypatch.setattr(Piece, "layer", failing)
    for output in ("b.tif", "b.zarr"):
        calls.clear()
        assert command("restore", "a.npy", *TILED, "-o", output)[0] == 2
    assert sorted(path.name for path in Path().iterdir()) == ["a.npy", "b.zarr.partial"]
    assert "2 tiles already done" in command("restore", "a.npy", *TILED, "-o", "b.zarr")[1]
    resumed = len(calls) - 3
    assert command("restore", "a.npy", *TILED, "-o", "c.npy")[0] == 0
    assert len(calls) - 3 - resumed == resumed + 2
    assert_array_equal(read("b.zarr").data, np.load("c.npy"))


def test_a_dask_array_gives_a_lazy_result_with_channels_and_masks():
    image, mask = np.dstack([DATA.image, DATA.image[::-1]])[:, :420], np.eye(800, 420, dtype=bool)
    options = {"prior": "gaussian", "channel_axis": -1, "mask": mask}
    lazy = restore(dask.array.from_array(image, (400, 420, 1)), PSF, **options)
    assert lazy.image.numblocks == (2, 1, 2)
    assert np.std(lazy.image.compute() - restore(image, PSF, **options).image) < 0.1
    assert_array_equal(lazy.mask[..., 1].compute(), mask)


@pytest.mark.xdist_group("cluster")
def test_the_command_line_uses_a_cluster(command, cluster):
    np.save("a.npy", DATA.image)
    assert (
        command(
            "restore", "a.npy", *TILED, "-o", "b.npy", "--scheduler", cluster.scheduler.address
        )[0]
        == 0
    )
    assert command("restore", "a.npy", *TILED, "-o", "c.npy")[0] == 0
    assert_allclose(np.load("b.npy"), np.load("c.npy"), atol=1e-3)


@pytest.mark.xdist_group("cluster")
@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_a_worker_may_die_mid_run(cluster):
    strip = np.tile(DATA.image[:80], 3)
    lazy = restore(dask.array.from_array(strip, 400), PSF, prior="learned").image
    running = cluster.persist(lazy)
    tiles = cluster.futures_of(running)
    with cluster.as_current():
        wait(tiles, return_when="FIRST_COMPLETED")
    assert not all(tile.done() for tile in tiles)
    multiprocessing.active_children()[0].kill()
    assert_allclose(cluster.compute(running).result(120), lazy.compute(scheduler="sync"), atol=1e-3)


def small_job(_):
    image = DATA.image[:96, :96]
    return restore(image, PSF).image.sum() + deflou.compare(image, image.T).divergence


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_give_the_same_result():
    wanted = small_job(0)
    with ThreadPoolExecutor(3) as threads:
        assert_allclose(list(threads.map(small_job, range(3))), wanted)
    with multiprocessing.get_context("fork").Pool(2) as forks:
        assert_allclose(forks.map_async(small_job, range(2)).get(120), wanted)
