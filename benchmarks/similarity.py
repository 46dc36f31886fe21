"""The open questions of Anthoine and Barlaud, put to the retrieval of generated textures."""

import numpy as np
from measuring import table
from scipy import ndimage

import deflou

SETTINGS = {
    "default: k = 1, cross, weights 1, 0.5, 0.25": {},
    "k = 3": {"k": 3},
    "k = 10": {"k": 10},
    "no spatial neighbours": {"neighbourhood": "single"},
    "8 neighbours": {"neighbourhood": "square"},
    "12 neighbours": {"neighbourhood": "wide"},
    "equal weights": {"weights": (1, 1, 1)},
    "weights 0.25, 0.5, 1": {"weights": (0.25, 0.5, 1)},
    "finest scale alone": {"weights": (1,)},
    "db4": {"wavelet": "db4"},
    "decimated": {"decimated": True},
}


def textures(rng, kinds=30):
    """Four tiles of each of many similar textures: filtered shot noise, bent by a random curve."""
    for _ in range(kinds):
        widths, density, bend = rng.uniform(1, 1.6, 2), rng.uniform(0.03, 0.3), rng.uniform(0.1, 1)
        for _ in range(4):
            shots = rng.normal(size=(64, 64)) * (rng.random((64, 64)) < density)
            field = ndimage.gaussian_filter(shots, widths)
            tile = np.tanh(bend * field / field.std())
            yield tile / tile.std() + rng.normal(0, 0.05, tile.shape)


def main():
    images = list(textures(np.random.default_rng(0)))
    labels = np.arange(len(images)) // 4

    def retrieved(options):
        nearest = np.argsort(deflou.compare_all(images, **options) + np.diag(labels + np.inf))[
            :, :3
        ]
        return f"{np.mean(labels[nearest] == labels[:, None]):.0%}"

    table(
        ["Setting", "Siblings among the 3 nearest"],
        ([name, retrieved(x)] for name, x in SETTINGS.items()),
    )
