"""Every estimator on the paper's 16 models at 128², against the exact evidence."""

import time

import numpy as np
import paper
from measuring import duration, table

METHODS = ("exact", "grid", "laplace", "chib", "wbic", "harmonic", "rjmcmc", "aic", "bic")


def rows():
    draws = [paper.draw(128, *model, seed) for seed, model in enumerate(paper.MODELS)]
    exact = [paper.select(data) for data in draws]
    for method in METHODS:
        errors, gaps, right, times = [], [], 0, []
        for model, data, known in zip(paper.MODELS, draws, exact, strict=True):
            start = time.perf_counter()
            found = paper.select(data, method=method)
            times.append(time.perf_counter() - start)
            right += found.index == model
            gaps.append(abs(found.probabilities - known.probabilities).max())
            if found.log_evidence is not None and method != "exact":
                errors.append(abs(found.log_evidence - known.log_evidence)[model])
        error = f"{np.median(errors):.2g}" if errors else ""
        yield f"`{method}`", error, f"{max(gaps):.2f}", f"{right} of 16", duration(np.median(times))


def main():
    table(
        [
            "Method",
            "Median error on the true model, nats",
            "Worst error of a probability",
            "Right model",
            "Time",
        ],
        rows(),
    )
