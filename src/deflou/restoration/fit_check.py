"""The residual check, calibrated for a restoration."""

from collections.abc import Iterator

import numpy as np

from deflou.checking.residuals import FITTED_SLACK, Part, combined, examined
from deflou.core.arrays import Array, Shape
from deflou.restoration.job import Job
from deflou.restoration.piece import Piece
from deflou.similarity.residual import ResidualCheck


def check_fit(job: Job) -> ResidualCheck:
    """Check the residual of every tile against the noise that its prior would leave."""
    parts = (part for _, piece in job.pieces() for part in _examined(piece))
    return combined(job.image.shape, parts)


def _examined(piece: Piece) -> Iterator[Part]:
    solved = piece.solve()
    if solved is None:
        return
    operator, likelihood, posterior = solved
    expected = operator.forward(posterior.scene)
    scaled = likelihood.standardised(expected, piece.rng(3))
    if piece.patch.bad is not None:
        scaled[piece.patch.bad] = np.nan
    scaled = scaled[piece.task.tile.kept]

    def spectrum(grid: Shape) -> Array:
        return likelihood.colour(grid) * piece.plan.prior.noise_left(operator, likelihood, grid)

    if not np.isnan(scaled).all():
        yield examined(piece.task.index, scaled, spectrum, FITTED_SLACK + 2 / scaled.size**0.5)
