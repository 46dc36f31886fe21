"""The residual check, calibrated for a restoration, with the likely cause of what it finds."""

from dataclasses import dataclass, replace

import numpy as np

from deflou.checking.residuals import FITTED_SLACK, Part, around, combined, examined
from deflou.core.arrays import Array, Shape, thinned
from deflou.restoration.job import Job
from deflou.restoration.piece import Piece
from deflou.similarity.findings import Finding, ResidualCheck

_NEAR = 3  # pixels from a finding within which a defect or an edge is suspected
_BRIGHT = 2.0  # how many times the misfit the light must be, for the blur to be suspected
_THROUGHOUT = 2.0  # the residual over the noise from which no one place is to blame
_BACKGROUND = 0.1  # the share of the pixels that lie below the background


def check_fit(job: Job) -> ResidualCheck:
    """Check the residual of every tile against the noise that its prior would leave."""
    parts = (part_of(piece) for _, piece in job.pieces())
    return combined(filter(None, parts), job.image.shape, job.image)


def part_of(piece: Piece, quick: bool = False) -> Part | None:
    """Check one tile, if it has a residual."""
    solved = piece.solve()
    if solved is None:
        return None
    operator, likelihood, posterior = solved
    expected, kept = operator.forward(posterior.scene), piece.task.tile.kept
    scaled = likelihood.standardised(expected, piece.rng(3))
    if piece.patch.bad is not None:
        scaled[piece.patch.bad] = np.nan
    scaled = scaled[kept]
    if np.isnan(scaled).all():
        return None

    def spectrum(grid: Shape) -> Array:
        return likelihood.colour(grid) * piece.plan.prior.noise_left(operator, likelihood, grid)

    part = examined(piece.task.index, scaled, spectrum, FITTED_SLACK + 2 / scaled.size**0.5, quick)
    assert piece.whole_likelihood is not None
    residual = (likelihood.data - expected)[kept]
    light = piece.whole_likelihood.data[kept] - residual
    light -= np.quantile(thinned(light), _BACKGROUND)
    over_noise = (part.squares / part.pixels) ** 0.5
    clues = _Clues(piece, np.where(np.isnan(scaled), 0, residual), light, over_noise)
    return part._replace(findings=[clues.explained(finding) for finding in part.findings])


@dataclass(frozen=True, eq=False)
class _Clues:
    """The kept part of a tile: its residual, the fitted light above the background, its misfit."""

    piece: Piece
    residual: Array
    light: Array
    over_noise: float

    def explained(self, finding: Finding) -> Finding:
        if finding.position is None:
            cause = "noise that is stronger, or more correlated, than the model's"
            return replace(finding, cause=cause)
        misfit = float(np.sqrt(np.mean(self.residual[around(finding)].astype(float) ** 2)))
        nearby = replace(finding, scale=max(finding.scale, _NEAR))
        light = float(self.light[around(nearby)].max())
        is_lit = light > _BRIGHT * misfit
        share = misfit / light if is_lit else None
        return replace(finding, over_light=share, cause=self._cause(finding, nearby, is_lit))

    def _cause(self, finding: Finding, nearby: Finding, is_lit: bool) -> str:
        patch, kept = self.piece.patch, self.piece.task.tile.kept
        if patch.saturated is not None and patch.saturated[kept][around(nearby)].any():
            return "a saturated source"
        if self._is_at_edge(nearby):
            return "a flaw at the edge of the frame, or light from beyond it"
        if self.over_noise > _THROUGHOUT:
            return "a PSF that does not match the image"
        if is_lit:
            return "a PSF that does not quite match this source"
        if finding.scale < 1:
            return "a bad pixel or a cosmic ray, or a PSF that is too wide for a source there"
        return "a pattern of the detector, or faint light that the prior has smoothed away"

    def _is_at_edge(self, nearby: Finding) -> bool:
        """A tile's kept part touches the end of its pixels only where the frame ends."""
        kept, shape = self.piece.task.tile.kept, self.piece.patch.data.shape
        spans = list(zip(kept, around(nearby), shape, strict=True))[-2:]
        return any(own.start + at.start == 0 or own.start + at.stop >= n for own, at, n in spans)
