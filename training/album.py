"""Gather the photographs into one file: python training/album.py ALBUM.npz [ROOT].

ROOT is where Debian's lomiri-wallpapers-16.04, libjxl-testdata and gcompris-qt-data are installed
or unpacked. docs/model-card.md has the authors and the licences.
"""

import io
import re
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
ACTIVITIES = {
    "erase": 0.8, "explore_monuments": 1.5, "explore_world_music": 2.5,
    "explore_world_animals": 0.8, "explore_farm_animals": 1,
}  # fmt: skip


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


def bundled(path):
    """Yield the photographs in a Qt resource file, shrunk to hide their strong compression."""
    content = path.read_bytes()
    for start in re.finditer(b"RIFF(....)WEBP", content, re.DOTALL):
        end = start.end(1) + int.from_bytes(start[1], "little")
        image = Image.open(io.BytesIO(content[start.start() : end]))
        if image.mode == "RGB" and min(image.size) >= 300:  # the others are icons
            yield shrunk(image, 2 * min(image.size) // 3)


def shrunk(image, side):
    scale = min(1, side / min(image.size))
    colours = image if image.mode == "L" else image.convert("RGB")
    return colours.resize([round(scale * n) for n in image.size], Image.LANCZOS)


def packed(image):
    file = io.BytesIO()
    shrunk(image, LARGEST).save(file, "JPEG", quality=96, subsampling=0, optimize=True)
    return np.frombuffer(file.getvalue(), np.uint8)


def gather(path, root="/"):
    share = Path(root) / "usr" / "share"
    images = [packaged(name) for name in PACKAGED]
    images += [Image.open(share / "backgrounds" / f"{name}.jpg") for name in WALLPAPERS]
    images += [Image.open(share / "libjxl-testdata" / f"{name}.png") for name in JXL]
    shares = [*PACKAGED.values(), *WALLPAPERS.values(), *JXL.values()]
    for name, each in ACTIVITIES.items():
        for image in bundled(share / "gcompris-qt" / "rcc" / f"{name}.rcc"):
            images.append(image)
            shares.append(each)
    np.savez(path, *map(packed, images), shares=np.divide(shares, sum(shares)))


def load(path):
    """Return the photographs, and the share of the crops that each gives."""
    with np.load(path) as archive:
        shares = archive["shares"]
        files = [io.BytesIO(archive[f"arr_{number}"]) for number in range(len(shares))]
    return [np.atleast_3d(Image.open(file)) for file in files], shares


if __name__ == "__main__":
    gather(*sys.argv[1:])
