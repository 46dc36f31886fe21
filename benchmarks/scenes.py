"""Real images stand for the truth, and are blurred and exposed. Each row is one experiment."""

import time
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import IMAGES, duration, seconds, table
from PIL import Image
from rivals import RIVALS
from scipy import ndimage, signal
from skimage import data
from skimage.measure import block_reduce

import deflou
from deflou.report import gallery

#: Of scikit-image's own images, real ones that the default was not trained on.
BUNDLED = ("hubble_deep_field", "cell", "moon", "camera")
DEPTHS = (100, 2000)  # photons above the sky, at the 99th percentile
SKY, READ = 50, 3
_LARGEST = {2: 192, 3: 96}  # pixels along a side
_SMOOTHINGS = (0, 0.4, 0.6, 0.8, 1.1, 1.5)
_BORDER = 4


class Exposure(NamedTuple):
    truth: np.ndarray
    image: np.ndarray
    psf: np.ndarray
    sky: float
    read: float

    def error(self, estimate):
        """In dB, in a stretch in which rings and specks on the sky count too."""
        knee = 3 * np.sqrt(self.sky + self.read**2)
        true, found = (np.arcsinh((x - self.sky) / knee) for x in (self.truth, estimate))
        inside = (slice(_BORDER, -_BORDER),) * true.ndim
        return 10 * np.log10(np.mean((found - true)[inside] ** 2))


def bundled(name):
    """Return the image in grey, binned by two so that it is sharp and clean."""
    image = np.atleast_3d(getattr(data, name)()).mean(-1)
    return block_reduce(image, 2, np.mean)[:-1, :-1]


def scenes_in(folder):
    """Files are taken as they are, so bin them first until they are sharp and clean."""
    if folder is None:
        return {name: bundled(name) for name in BUNDLED}
    return {path.stem: deflou.read(path).data for path in sorted(Path(folder).iterdir())}


def floats_in(folder):
    return {name: np.float64(values) for name, values in scenes_in(folder).items()}


def in_photons(scene, depth):
    """Return the scene's middle, on the sky."""
    middle = (slice(max(n - _LARGEST[scene.ndim], 0) // 2, None) for n in scene.shape)
    scene = np.array(scene[tuple(middle)][(slice(_LARGEST[scene.ndim]),) * scene.ndim], float)
    dark, bright = np.quantile(scene, (0.02, 0.99))
    return np.maximum(SKY + depth * (scene - dark) / (bright - dark), 0)


def moffat(fwhm, shape=(17, 17)):
    squares = np.sum((np.indices(shape).T - np.array(shape) // 2) ** 2, -1).T
    psf = (1 + (2 ** (1 / 3) - 1) * squares / (fwhm / 2) ** 2) ** -3
    return psf / psf.sum()


def detected(light):
    """Add photon noise and read noise."""
    rng = np.random.default_rng(0)
    return rng.normal(rng.poisson(abs(light)), READ)


def exposed(scene, depth):
    """Through a Moffat profile of FWHM 4, with real edges."""
    truth = in_photons(scene, depth)
    psf = moffat(4) if scene.ndim == 2 else moffat(4, (9, 15, 15))
    image = detected(signal.fftconvolve(truth, psf, "valid"))
    inside = tuple(slice(n // 2, -(n // 2)) for n in psf.shape)
    return Exposure(truth[inside], image, psf, SKY, READ)


def at_its_best(rival, seen, error_of, smoothings=_SMOOTHINGS):
    """Return a peer's least error, its time to get there, and that estimate. Tuning is free."""
    best = (np.inf, 0.0, None)
    for setting in rival.settings:
        spent, start = 0.0, time.perf_counter()
        for estimate in rival.estimates(seen, setting):
            spent += time.perf_counter() - start
            for width in smoothings:
                smooth = ndimage.gaussian_filter(estimate, width)
                if (error := error_of(smooth)) < best[0]:
                    best = error, spent, smooth
            start = time.perf_counter()
    return best


def row(name, seen, leads):
    result = deflou.restore(seen.image, seen.psf)
    spent = seconds(lambda: deflou.restore(seen.image, seen.psf).image)
    before, ours = seen.error(seen.image), seen.error(result.image)
    covered = abs(result.image - seen.truth) < 1.96 * result.std
    shares = (covered[x > np.quantile(x, 0.9)].mean() for x in (result.image, seen.truth))
    cells = [
        name,
        ", ".join(f"{share:.0%}" for share in shares),
        f"{before - ours:.1f} dB, {duration(spent)}",
    ]
    for peer, rival in RIVALS.items():
        if seen.image.ndim not in rival.ndims:
            cells.append("")
            continue
        error, spent, _ = at_its_best(rival, seen, seen.error)
        leads[peer].append(error - ours)
        cells.append(f"{before - error:.1f} dB, {duration(spent)}")
    return cells


def picture():
    rows = []
    for name in ("hubble_deep_field", "camera"):
        seen = exposed(bundled(name), DEPTHS[-1])
        views = {
            "blurred and exposed": seen.image,
            "Richardson-Lucy, at its best": at_its_best(
                RIVALS["Richardson-Lucy"], seen, seen.error
            )[2],
            "deflou": deflou.restore(seen.image, seen.psf).image,
            "the original": seen.truth,
        }
        rows.append(views)
    Image.open(BytesIO(gallery(rows))).convert("L").save(IMAGES / "real.png")


def main(folder=None):
    leads = {peer: [] for peer in RIVALS}

    def rows():
        for (name, scene), depth in product(scenes_in(folder).items(), DEPTHS):
            yield row(f"{name}, {depth}", exposed(scene, depth), leads)
        summaries = (f"{np.mean(x):.1f}, {np.min(x):.1f} dB" if x else "" for x in leads.values())
        yield ["deflou's lead: mean, least", "", "", *summaries]

    table(["Scene, photons", "Coverage: result's brightest, truth's", "deflou", *RIVALS], rows())
