"""The outcome of a comparison of models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.notebook import Shown
from deflou.evidence.score_kinds import CRITERIA, EVIDENCES, POSTERIORS

if TYPE_CHECKING:
    from deflou.evidence.problem import Problem

#: The numbers of a prior and of a noise model among the candidates.
Place = tuple[int, int]


class Row(TypedDict):
    """One candidate, in plain values. A figure that it does not have is left out."""

    prior: str
    noise: str
    score: NotRequired[float]
    error: NotRequired[float]
    mixing: NotRequired[float]
    score_text: str
    probability: NotRequired[float]
    parameters: dict[str, dict[str, float]]
    remark: str
    chosen: bool


class Summary(TypedDict):
    """A selection in plain values."""

    title: str
    score_kind: str
    method: str
    candidates: list[Row]


class Choice(NamedTuple):
    """A prior and a noise model."""

    prior: object
    noise: object


@dataclass(frozen=True, eq=False)
class ParameterPosterior:
    """Weighted samples of a parameter that was integrated out."""

    values: Array
    weights: Array

    @property
    def mean(self) -> float:
        return float(self.weights @ self.values)

    @property
    def std(self) -> float:
        return float(np.sqrt(self.weights @ (self.values - self.mean) ** 2))


@dataclass(frozen=True, eq=False)
class Selection(Shown):
    """Models ranked by a score. Arrays have the shape (priors, noises).

    Attributes
    ----------
    priors, noises : tuple
        The candidates.
    score : ndarray
        In nats, the larger the better; NaN for a model that was not, or could not be, scored.
    score_kind : str
        What the score is: ``"log evidence"`` only where that is exact, and otherwise such as
        ``"approximate log evidence"``, ``"penalised log evidence"`` or ``"-BIC / 2"``.
    method : str
        How it was computed, approximations included.
    title : str
        What was being chosen.
    error, mixing : ndarray or None
        The score's standard error, and the R-hat of the chains behind it.
    weights : ndarray or None
        The models' prior probabilities; equal by default.
    remarks : mapping
        Why the model at an index has no score.
    parameters : mapping
        For the model at an index, the posterior of each parameter that was left free.
    notes : tuple of str
        The defects that were found in the image.
    """

    priors: tuple[object, ...]
    noises: tuple[object, ...]
    score: Array
    score_kind: str
    method: str
    title: str = "model"
    error: Array | None = None
    mixing: Array | None = None
    weights: Array | None = None
    remarks: Mapping[Place, str] = field(default_factory=dict)
    parameters: Mapping[Place, Mapping[str, ParameterPosterior]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    _problems: Mapping[Place, Problem] = field(default_factory=dict, repr=False)

    @property
    def log_evidence(self) -> Array | None:
        """log p(data | model), exact or approximate; ``None`` where the score is neither."""
        return self.score if self.score_kind in EVIDENCES else None

    @property
    def probabilities(self) -> Array | None:
        """Posterior probabilities, or ``None`` where the score gives none.

        For AIC and BIC they are the criterion's weights, which only stand in for them.
        """
        return softmax(self._weighted) if self.score_kind in POSTERIORS + CRITERIA else None

    @property
    def _weighted(self) -> Array:
        """The scores with the logs of the prior weights; minus infinity where there is none."""
        with np.errstate(divide="ignore"):
            logs = self.score + (0 if self.weights is None else np.log(self.weights))
        return np.where(np.isnan(logs), -np.inf, logs)

    @property
    def index(self) -> Place:
        """The place of the model that won."""
        return divmod(int(self._weighted.argmax()), len(self.noises))

    @property
    def best(self) -> Choice:
        """The prior and the noise that won."""
        return Choice(self.priors[self.index[0]], self.noises[self.index[1]])

    def level_posterior(
        self, object_levels: ArrayLike, noise_levels: ArrayLike, *, index: Place | None = None
    ) -> Array:
        """Evaluate the joint posterior density of the two precisions, as in the paper's Figure 2.

        Parameters
        ----------
        object_levels, noise_levels : array
            The positive values on whose grid it is evaluated.
        index : (int, int), optional
            The model, by default the best. Any free parameter is at its most probable value.

        Returns
        -------
        ndarray, shape (object levels, noise levels)

        Examples
        --------
        >>> import deflou
        >>> data = deflou.simulate((32, 32), "none", scene="lorentz:width=0.1")
        >>> found = deflou.select_model(data.image, "none", priors=["white"], noises=["white"])
        >>> found.level_posterior([0.1, 1, 10], [1, 2]).shape
        (3, 2)
        """
        problem = self._problems.get(index or self.index)
        if problem is None:
            raise InputError("only Gaussian models ranked by select_model have a level posterior")
        return problem.level_density(np.asarray(object_levels), np.asarray(noise_levels))

    def summary(self) -> Summary:
        """Give plain values for JSON.

        Returns
        -------
        dict
            The ``title``, ``score_kind`` and ``method``, and the ``candidates`` from best to worst.

        Examples
        --------
        >>> import deflou
        >>> data = deflou.simulate((64, 64), "airy:fwhm=3")
        >>> deflou.restore(data.image, data.psf).selection.summary()["candidates"][0]["noise"]
        'white'
        """
        best_first = np.argsort(-self._weighted, None, kind="stable").tolist()
        rows = [self._row(divmod(number, len(self.noises))) for number in best_first]
        return Summary(
            title=self.title, score_kind=self.score_kind, method=self.method, candidates=rows
        )

    def _row(self, place: Place) -> Row:
        fitted = self.parameters.get(place, {})
        remarks = [f"{name} {p.mean:.3g} +/- {p.std:.1g}" for name, p in fitted.items()]
        if self.remarks.get(place):
            remarks.append(self.remarks[place])
        row = Row(
            prior=str(self.priors[place[0]]),
            noise=str(self.noises[place[1]]),
            score_text="",
            parameters={name: {"mean": p.mean, "std": p.std} for name, p in fitted.items()},
            remark="; ".join(remarks),
            chosen=place == self.index,
        )
        if self.score_kind in POSTERIORS:
            row["probability"] = float(softmax(self._weighted)[place])
        if self.error is not None and np.isfinite(self.error[place]):
            row["error"] = float(self.error[place])
        if self.mixing is not None and np.isfinite(self.mixing[place]):
            row["mixing"] = float(self.mixing[place])
        if np.isfinite(self.score[place]):
            row["score"] = float(self.score[place])
            row["score_text"] = f"{row['score']:.1f}"
            if row.get("error", 0) >= 0.05:
                row["score_text"] += f" +/- {row['error']:.1f}"
        return row
