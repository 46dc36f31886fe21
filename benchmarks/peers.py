"""The product beside its peers, in one run, on generated inputs."""

from importlib.util import find_spec

import numpy as np
import paper
from measuring import duration, gain, seconds, table
from pykdtree.kdtree import KDTree
from rivals import RIVALS
from scenes import Exposure, at_its_best
from scipy.spatial import cKDTree
from skimage import restoration

import deflou


def measured(call, data=None):
    """Return its time, and its gain if it estimates the truth of `data`."""
    found = []
    spent = seconds(lambda: found.append(call()))
    return spent, gain(found[-1], data) if data else None


def line(task, ours, name, theirs):
    def cells(spent, gained):
        return duration(spent), "" if gained is None else f"{gained:.1f}"

    return task, *cells(*ours), name, *cells(*theirs), f"{theirs[0] / ours[0]:,.1f}"


def race(task, ours, name, theirs, data=None):
    return line(task, measured(ours, data), name, measured(theirs, data))


def against_lucy(task, ours, data, sky):
    """Once as scikit-image's users run it, and once with every advantage."""
    own = measured(ours, data)
    yield line(task, own, "scikit-image, 100 steps", measured(lambda: padded(lucy, data), data))
    seen = Exposure(data.truth, data.image, data.psf, sky, read=1)
    loss, spent, _ = at_its_best(RIVALS["Richardson-Lucy"], seen, lambda x: -gain(x, data))
    yield line(task, own, "Richardson-Lucy at its best", (spent, -loss))


def padded(solve, data):
    """A peer is given mirrored margins, without which its edges would ring."""
    width = max(data.psf.shape) // 2
    return solve(np.pad(data.image, width, "reflect"), data.psf)[
        (slice(width, -width),) * data.image.ndim
    ]


def wiener(image, psf):
    return 255 * restoration.unsupervised_wiener(image / 255, psf, clip=False, rng=0)[0]


def lucy(image, psf):
    return restoration.richardson_lucy(np.float32(image).clip(0), np.float32(psf), 100, clip=False)


def bm3d(image, psf, noise):
    vars(np)["trapz"] = np.trapezoid  # bm3d 4 calls a name that NumPy has dropped
    from bm3d import bm3d_deblurring

    return 255 * bm3d_deblurring(image[..., None] / 255, noise / 255, psf).squeeze()


def red_lionfish(image, psf):
    from RedLionfishDeconv import doRLDeconvolutionFromNpArrays

    return doRLDeconvolutionFromNpArrays(
        np.float32(image).clip(0), np.float32(psf), niter=100, method="cpu"
    )


def plain_kl(p, q, query):
    return p.shape[1] * np.log(query(q, p, 5) / query(p, p, 6)).mean()


def restorations():
    def ours(data, **options):
        return lambda: deflou.restore(data.image, data.psf, **options).image

    loop = deflou.simulate((1024, 1024), "gaussian:fwhm=4.5", noise_std=3, boundary="periodic")
    call = ours(loop, prior="gaussian", boundary="periodic")
    yield race(
        "Gaussian prior, 1024², periodic",
        call,
        "unsupervised_wiener",
        lambda: wiener(loop.image, loop.psf),
        loop,
    )
    real = deflou.simulate((1024, 1024), "gaussian:fwhm=4.5", noise_std=3)
    yield race(
        "Gaussian prior, 1024², real edges",
        ours(real, prior="gaussian"),
        "unsupervised_wiener",
        lambda: padded(wiener, real),
        real,
    )
    if find_spec("bm3d"):
        small = deflou.simulate((256, 256), "gaussian:fwhm=4.5", noise_std=3, boundary="periodic")
        yield race(
            "Default, shapes, 256², periodic",
            ours(small, boundary="periodic"),
            "BM3D",
            lambda: bm3d(small.image, small.psf, 3),
            small,
        )
    stars = deflou.simulate((1024, 1024), "moffat:fwhm=4", scene="stars", photon_noise=True)
    yield from against_lucy("Default, stars, 1024²", ours(stars), stars, sky=60)
    stack = deflou.simulate(
        (40, 160, 160), "gaussian:fwhm=3,axial=2", scene="fibres", photon_noise=True
    )
    yield from against_lucy("Default, fibres, 40 x 160²", ours(stack), stack, sky=5)
    if find_spec("RedLionfishDeconv"):
        yield race(
            "Default, fibres, 40 x 160²",
            ours(stack),
            "RedLionfish, CPU",
            lambda: padded(red_lionfish, stack),
            stack,
        )


def others():
    data = paper.draw(128, 0, 3, 0)
    yield race(
        "16 models, 128²",
        lambda: paper.select(data),
        "the paper's grid",
        lambda: paper.plain_grid(data),
    )
    p, q = np.random.default_rng(0).standard_t(4, (2, 200_000, 6))
    for name, query in {
        "cKDTree": lambda x, at, k: cKDTree(x).query(at, [k], workers=-1)[0],
        "pykdtree": lambda x, at, k: KDTree(x).query(at, k)[0][:, -1],
    }.items():
        yield race(
            "KL, 200,000 x 6",
            lambda: deflou.kl_divergence(p, q, k=5),
            name,
            lambda query=query: plain_kl(p, q, query),
        )


def main():
    header = ["Task", "Time", "Gain, dB", "Peer", "Time", "Gain, dB", "Times faster"]
    table(header, (row for rows in (restorations, others) for row in rows()))
