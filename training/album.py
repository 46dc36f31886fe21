"""Gather the photographs into one file: python training/album.py ALBUM.npz [ROOT].

ROOT is where Debian's lomiri-wallpapers-16.04 and libjxl-testdata are installed or unpacked.
docs/model-card.md has the authors and the licences.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

LARGEST = 760  # pixels along the shorter side; a photograph is only sharp once it is shrunk

# The share of the crops that each photograph gives.
PACKAGED = {
    "astronaut": 5, "coffee": 4, "chelsea": 1.5, "rocket": 2, "brick": 0.7, "grass": 0.5,
    "gravel": 0.7, "coins": 1, "text": 0.3, "immunohistochemistry": 0.7, "retina": 0.3,
    "china.jpg": 3, "flower.jpg": 1.5, "grace_hopper.jpg": 2.5, "ascent": 2.5,
}  # fmt: skip
WALLPAPERS = {
    "aitzgorri_by_Aitzol_Berasategi": 2, "friends_by_Aitzol_Berasategi": 5,
    "life_by_Aitzol_Berasategi": 3, "picosdeeuropa_by_Aitzol_Berasategi": 3,
    "sunset_by_Aitzol_Berasategi": 1, "Picture_0B_by_freespace": 2, "Picture_1A_by_freespace": 3,
    "seeding_by_Clements_Engelhardt": 1.5, "Wine_by_Jakkub_Mede": 4,
}  # fmt: skip
JXL = {
    "external/wesaturate/500px/cvo9xd_keong_macan_srgb8": 1,
    "external/wesaturate/500px/tmshre_riaphotographs_srgb8": 1,
    "external/wesaturate/500px/u76c0g_bliznaca_srgb8": 1.5,
    "jxl/flower/flower": 4,
    "jxl/hdr_room": 3,
}


def packaged(name):
    import pywt.data
    from matplotlib import cbook
    from skimage import data
    from sklearn.datasets import load_sample_image

    if name == "grace_hopper.jpg":
        return Image.open(cbook.get_sample_data(name))
    if name == "ascent":
        return Image.fromarray(np.uint8(pywt.data.ascent()))
    pixels = load_sample_image(name) if name.endswith(".jpg") else getattr(data, name)()
    return Image.fromarray(pixels)


def gather(path, root="/"):
    share = Path(root) / "usr" / "share"
    images = [packaged(name) for name in PACKAGED]
    images += [Image.open(share / "backgrounds" / f"{name}.jpg") for name in WALLPAPERS]
    images += [Image.open(share / "libjxl-testdata" / f"{name}.png") for name in JXL]
    photographs = []
    for image in images:
        scale = min(1, LARGEST / min(image.size))
        size = [round(scale * n) for n in image.size]
        colours = image if image.mode == "L" else image.convert("RGB")
        photographs.append(np.atleast_3d(colours.resize(size, Image.LANCZOS)))
    shares = np.array([*PACKAGED.values(), *WALLPAPERS.values(), *JXL.values()])
    np.savez_compressed(path, *photographs, shares=shares / shares.sum())


def load(path):
    """Return the photographs, and the share of the crops that each gives."""
    with np.load(path) as archive:
        shares = archive["shares"]
        return [archive[f"arr_{number}"] for number in range(len(shares))], shares


if __name__ == "__main__":
    gather(*sys.argv[1:])
