"""Nothing simulated: a frame is restored, and compared with a better one of the same field.

Each pair is a folder with the files `image` and `reference`, and `psf` unless there is no blur.
"""

from functools import partial
from pathlib import Path

import numpy as np
from measuring import table
from rivals import RIVALS
from scenes import Exposure, at_its_best, floats_in
from scipy import ndimage, signal
from scipy.optimize import minimize
from skimage.registration import phase_cross_correlation

import deflou

_SMOOTHINGS = (0, 0.5, 0.8, 1.1, 1.5, 2, 3)
_BORDER = 20
_RANGE = 1000  # Richardson-Lucy's floors suit values of about this size


def aligned(reference, estimate):
    """Shift the reference onto the estimate."""
    window = np.outer(*(signal.windows.tukey(n, 0.3) for n in estimate.shape))
    pair = (window * (x - x.mean()) for x in (estimate, reference))
    start = phase_cross_correlation(*pair, normalization=None)[0]

    def moved(shift):
        return ndimage.shift(reference, shift, mode="reflect")

    options = {"initial_simplex": start + np.eye(3, 2) / 2, "xatol": 0.02}
    best = minimize(
        lambda x: error(moved(x), estimate), start, method="Nelder-Mead", options=options
    )
    return moved(best.x)


def error(reference, estimate):
    """In dB, after the best gain and offset."""
    inside = (x[_BORDER:-_BORDER, _BORDER:-_BORDER].ravel() for x in (reference, estimate))
    return 10 * np.log10(1 - np.corrcoef(*inside)[0, 1] ** 2)


def aligned_gains(reference, image, estimates):
    """Return each estimate's gain over the image, each at its own best shift."""
    before, *after = (error(aligned(reference, x), x) for x in (image, *estimates))
    return before - np.array(after)


def tuned_peer(image, psf, reference):
    counts = image * _RANGE / image.max()
    darkest = np.quantile(ndimage.gaussian_filter(counts, 2), 0.02)
    # It tries two backgrounds: the sky, and the least value of what it takes for the truth.
    seen = Exposure(np.zeros(1), counts, psf / psf.sum(), sky=darkest, read=1)
    return at_its_best(RIVALS["Richardson-Lucy"], seen, partial(error, reference), _SMOOTHINGS)[2]


def gains(folder):
    """Return those of deflou and of Richardson-Lucy."""
    files = floats_in(folder)
    image, reference = files["image"], files["reference"]
    ours = deflou.restore(image, files.get("psf", "none")).image
    theirs = tuned_peer(image, files.get("psf", np.pad([[1.0]], 1)), aligned(reference, ours))
    return aligned_gains(reference, image, (ours, theirs))


def main(folder):
    def rows():
        leads = []
        for pair in sorted(Path(folder).iterdir()):
            ours, theirs = gains(pair)
            leads.append(ours - theirs)
            yield [pair.name, f"{ours:.1f}", f"{theirs:.1f}"]
        yield ["deflou's lead: mean, least", "", f"{np.mean(leads):.1f}, {min(leads):.1f}"]

    table(["Gain, dB", "deflou", "Richardson-Lucy"], rows())
