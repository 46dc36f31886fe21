"""Write simulated data, and run the demonstration."""

from pathlib import Path
from typing import Any

import numpy as np

import deflou
from deflou import report
from deflou.io import ImageFile
from deflou.io.formats import split_hdu, suffix_of
from deflou.io.image_file import plain_axes
from deflou.pipeline.outcome import Outcome, Outputs


def simulate_file(
    paths: tuple[Path, Path | None, Path | None],
    shape: tuple[int, ...],
    psf: str,
    scene: str,
    options: dict[str, Any],
    outputs: Outputs,
) -> Outcome:
    """`paths` are those of the image, the truth and the PSF; `psf` and `scene` may name files."""
    outputs.claim(paths, [psf, scene])
    blur, sharp = (deflou.read(x).data if suffix_of(split_hdu(x)[0]) else x for x in (psf, scene))
    found = deflou.simulate(getattr(sharp, "shape", shape), blur, scene=sharp, **options)
    outcome = Outcome()
    for path, values in zip(paths, (found.image, found.truth, found.psf), strict=True):
        like = ImageFile(values, plain_axes(values.ndim))
        outputs.save_array(path, values.astype(np.float32), like, outcome.notes)
    outcome.written = outputs.written
    return outcome


def demonstrate(picture: Path, outputs: Outputs) -> Outcome:
    """Restore a scene with edges and a star field; the same call serves both."""
    outputs.claim([picture], [])
    outcome, rows = Outcome(), []
    for scene, psf, photons in (
        ("shapes", "gaussian:fwhm=5", False),
        ("stars", "moffat:fwhm=4", True),
    ):
        data = deflou.simulate((224, 224), psf, scene=scene, noise_std=3, photon_noise=photons)
        result = deflou.restore(data.image, data.psf)
        gain = 20 * np.log10(np.std(data.image - data.truth) / np.std(result.image - data.truth))
        assert result.selection
        prior, noise = result.selection.best
        outcome.notes.append(
            f"For {scene}, the {prior} prior and {noise} noise were chosen, "
            f"and the error fell by {gain:.1f} dB."
        )
        outcome.comparisons.append(result.selection.summary() | {"title": f"prior for {scene}"})
        rows.append(
            {"observed": data.image, f"restored ({prior} prior)": result.image, "truth": data.truth}
        )
    outputs.save_bytes(picture, lambda: report.gallery(rows))
    return outputs.finish(
        outcome, lambda: report.restoration_page(result, "a simulated star field")
    )
