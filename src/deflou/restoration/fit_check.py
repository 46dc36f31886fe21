"""The residual check, calibrated for a restoration."""

from collections.abc import Iterable

import numpy as np

from deflou.checking.residuals import FITTED_SLACK, Part, combined, examined
from deflou.restoration.job import Job
from deflou.similarity.residual import ResidualCheck


def check_fit(job: Job) -> ResidualCheck:
    """A linear fit leaves a known share of the noise at each frequency; any other, at most all."""

    def parts() -> Iterable[Part]:
        for _, task, piece in job.pieces():
            model, seen = task.plan.model, piece.observation
            if model is None or seen is None or piece.posterior is None:
                continue
            std = np.sqrt(model.local_variance(seen)) * task.plan.units.scale
            scaled = (piece.residual() / std)[task.tile.kept]
            if not np.isnan(scaled).all():
                colour = model.residual_colour(seen, piece.posterior.linear)
                yield examined(task.index, scaled, colour, FITTED_SLACK + 2 / scaled.size**0.5)

    return combined(job.shape, parts())
