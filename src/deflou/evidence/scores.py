"""The outcome of a comparison of models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.core.notebook import Shown
from deflou.evidence import EVIDENCE


class Choice(NamedTuple):
    """A prior and a noise model."""

    prior: Any
    noise: Any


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
        What the score is, such as ``"log evidence"`` or ``"-BIC / 2"``.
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
    """

    priors: tuple[Any, ...]
    noises: tuple[Any, ...]
    score: Array
    score_kind: str
    method: str
    title: str = "model"
    error: Array | None = None
    mixing: Array | None = None
    weights: Array | None = None
    remarks: Mapping[tuple[int, int], str] = field(default_factory=dict)
    parameters: Mapping[tuple[int, int], Mapping[str, ParameterPosterior]] = field(
        default_factory=dict
    )
    _chosen: tuple[int, int] | None = field(default=None, repr=False)
    _joint: Callable[[tuple[int, int], Array, Array], Array] | None = field(
        default=None, repr=False
    )

    @property
    def log_evidence(self) -> Array | None:
        """log p(data | model), or ``None`` where the score is no evidence."""
        return self.score if self.score_kind == EVIDENCE else None

    @property
    def probabilities(self) -> Array:
        """Posterior probabilities; for a score that is no evidence, normalised ``exp(score)``."""
        with np.errstate(divide="ignore"):
            logs = self.score + (0 if self.weights is None else np.log(self.weights))
        return softmax(np.where(np.isnan(logs), -np.inf, logs))

    @property
    def index(self) -> tuple[int, int]:
        """Of the model that won."""
        return self._chosen or divmod(int(self.probabilities.argmax()), len(self.noises))

    @property
    def best(self) -> Choice:
        """The prior and the noise that won."""
        return Choice(self.priors[self.index[0]], self.noises[self.index[1]])

    def level_posterior(
        self, object_levels: Any, noise_levels: Any, *, index: tuple[int, int] | None = None
    ) -> Array:
        """The joint posterior density of the two precisions, as in the paper's Figure 2.

        It is evaluated on the grid of the given positive levels, for the model at `index` (the
        best by default), with any free parameter at its most probable value.
        """
        if self._joint is None:
            raise InputError("only Gaussian models ranked by select_model have a level posterior")
        return self._joint(index or self.index, np.asarray(object_levels), np.asarray(noise_levels))

    def summary(self) -> dict[str, Any]:
        """Plain values for JSON, with the candidates from best to worst."""
        rows = [self._row(i, j) for i, j in np.ndindex(self.score.shape)]
        rows.sort(
            key=lambda row: (not row["chosen"], -row["probability"], -row.get("score", -np.inf))
        )
        return {
            "title": self.title,
            "score_kind": self.score_kind,
            "method": self.method,
            "candidates": rows,
        }

    def _row(self, i: int, j: int) -> dict[str, Any]:
        numbers = {"score": self.score, "error": self.error, "mixing": self.mixing}
        found = {
            k: float(v[i, j]) for k, v in numbers.items() if v is not None and np.isfinite(v[i, j])
        }
        text = f"{found['score']:.1f}" if "score" in found else ""
        fitted = self.parameters.get((i, j), {})
        remarks = [f"{k} {p.mean:.3g} +/- {p.std:.1g}" for k, p in fitted.items()] + [
            self.remarks.get((i, j))
        ]
        return found | {
            "prior": str(self.priors[i]),
            "noise": str(self.noises[j]),
            "score_text": text
            + (f" +/- {found['error']:.1f}" if text and found.get("error", 0) >= 0.05 else ""),
            "probability": float(self.probabilities[i, j]),
            "parameters": {k: {"mean": p.mean, "std": p.std} for k, p in fitted.items()},
            "remark": "; ".join(filter(None, remarks)),
            "chosen": (i, j) == self.index,
        }
