"""Redraw the pictures of the README and the manual."""

from measuring import IMAGES

import deflou
from deflou.pipeline.outcome import Outputs
from deflou.pipeline.simulate_files import demonstrate
from deflou.report import gallery


def main():
    demonstrate(IMAGES / "demo.png", Outputs(overwrite=True))
    sky = deflou.simulate_sky(128)
    found = deflou.separate(sky.bands, sky.psfs, sky.mixing)
    rows = [
        {f"{sky.mixing.frequencies[i]} GHz": sky.bands[i] for i in (0, 3, 4, 5)},
        {f"{name}, found": x for name, x in zip(sky.names, found.components, strict=True)},
        {f"{name}, true": x for name, x in zip(sky.names, sky.components, strict=True)},
    ]
    (IMAGES / "separation.png").write_bytes(gallery(rows, shared=False))
