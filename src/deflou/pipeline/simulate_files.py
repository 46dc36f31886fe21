"""Write simulated data, and run the demonstration."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import deflou
from deflou import report
from deflou.core.arrays import Array, Shape
from deflou.core.choices import Boundary
from deflou.io import ImageFile, read
from deflou.io.image_file import plain_axes
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.sources import names_a_file

_DEMONSTRATED = {"shapes": "gaussian:fwhm=5", "stars": "moffat:fwhm=4"}


@dataclass(frozen=True, kw_only=True)
class FileSimulator:
    """What to simulate, as for `simulate`; `psf` and `scene` may name files."""

    shape: Shape
    psf: str
    scene: str
    noise: str
    noise_std: float
    photon_noise: bool
    boundary: Boundary
    seed: int

    def run(self, image: Path, truth: Path | None, psf: Path | None, outputs: Outputs) -> Outcome:
        """Write the image, and the truth and the PSF if they have paths."""
        outputs.claim([image, truth, psf], [self.psf, self.scene])
        scene = _word_or_array(self.scene)
        found = deflou.simulate(
            self.shape if isinstance(scene, str) else scene.shape,
            _word_or_array(self.psf),
            scene=scene,
            noise=self.noise,
            noise_std=self.noise_std,
            photon_noise=self.photon_noise,
            boundary=self.boundary,
            rng=self.seed,
        )
        outcome = Outcome(written=outputs.written)
        for path, values in ((image, found.image), (truth, found.truth), (psf, found.psf)):
            like = ImageFile(values, plain_axes(values.ndim))
            outputs.save_array(path, values.astype(np.float32), like, outcome.notes, self.psf)
        return outcome


def demonstrate(picture: Path, outputs: Outputs) -> Outcome:
    """Restore a scene with edges and a star field; the same call serves both."""
    outputs.claim([picture], [])
    outcome = Outcome()
    rows = []
    for scene, psf in _DEMONSTRATED.items():
        photons = scene == "stars"
        data = deflou.simulate((224, 224), psf, scene=scene, noise_std=3, photon_noise=photons)
        result = deflou.restore(data.image, data.psf)
        gain = 20 * np.log10(np.std(data.image - data.truth) / np.std(result.image - data.truth))
        assert result.selection
        outcome.notes.append(
            f"For {scene}, {result.selection.best.noise} noise was found, "
            f"and the error fell by {gain:.1f} dB."
        )
        outcome.comparisons.append(replace(result.selection, title=f"noise for {scene}").summary())
        rows.append({"observed": data.image, "restored": result.image, "truth": data.truth})
    outputs.save_bytes(picture, lambda: report.gallery(rows))
    return outputs.finish(
        outcome, lambda: report.restoration_page(result, "a simulated star field")
    )


def _word_or_array(text: str) -> Array | str:
    return read(text).data if names_a_file(text) else text
