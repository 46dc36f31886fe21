"""The paper's three measures as data terms, over a range of weights, beside the quadratic one."""

from functools import partial
from unittest.mock import patch

import numpy as np
from measuring import table
from scipy import ndimage
from skimage import data as photographs

import deflou
from deflou.checking.data_term import WEIGHTS

SHARES = (0.1, 0.25, 0.5, 0.9)
SIDE = 64


def crops():
    """Real textures, and real tissue; all come with scikit-image."""
    stain = 255 - photographs.immunohistochemistry().mean(2)
    images = (photographs.grass(), photographs.brick(), stain)
    return [image[200 : 200 + SIDE + 16, 200 : 200 + SIDE + 16].astype(float) for image in images]


def observed(scenes, draw):
    rng = np.random.default_rng(0)
    for scene in scenes:
        blurred = ndimage.gaussian_filter(scene, 3 / 2.3548)[8:-8, 8:-8]
        yield scene[8:-8, 8:-8], blurred + 0.1 * scene.std() * draw(rng, blurred.shape)


def restored(cases, term):
    """Return the error in dB, and the divergence of the texture from the truth's."""
    scores = []
    for truth, image in cases:
        found = deflou.restore(image, "gaussian:fwhm=3", prior="gaussian", data_term=term).image
        scores.append(
            [20 * np.log10(np.std(found - truth)), deflou.compare(truth, found).divergence]
        )
    return np.mean(scores, 0)


def leak(sky, term):
    """Return the error of the cluster map at the point sources, in dB."""
    found = deflou.separate(sky.bands, sky.psfs, sky.mixing, priors="gaussian", data_term=term)
    error = ndimage.gaussian_filter(found.components[1] - sky.components[1], 1)
    return [10 * np.log10(np.mean((error - error.mean())[sky.components[3] > 0] ** 2))]


def main(scenes=None):
    scenes = scenes or crops()
    gaussian = list(observed(scenes, lambda rng, shape: rng.normal(size=shape)))
    heavy = list(observed(scenes, lambda rng, shape: rng.standard_t(2, shape)))
    sky = deflou.simulate_sky(48)
    trials = [partial(restored, gaussian), partial(restored, heavy), partial(leak, sky)]

    def scores(term):
        return np.concatenate([trial(term) for trial in trials])

    def row(term, share):
        with patch.dict(WEIGHTS, {term: share}):
            changes = scores(term) - plain
        return f"`{term}`, {share}", *(f"{change:+.2f}" for change in changes)

    plain = scores("quadratic")
    print(f"The quadratic term's textures diverge by {plain[1]:.2f} and {plain[3]:.2f} nats.")
    header = [
        "Term, weight",
        "Error, dB",
        "Texture, nats",
        "Heavy tails: error",
        "Texture",
        "Leak, dB",
    ]
    table(header, (row(term, share) for term in list(WEIGHTS) for share in SHARES))
