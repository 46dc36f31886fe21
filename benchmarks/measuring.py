"""Timing, scores and tables."""

import time
from pathlib import Path

import numpy as np

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def seconds(call):
    """The best of up to six runs. A first one may pay for compiling, so only a long one stands."""
    times = []
    while len(times) < 6 and sum(times) < (30 if len(times) < 2 else 3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def duration(value):
    return f"{1000 * value:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def gain(estimate, data):
    """By how many dB the estimate is nearer to the truth than the image is."""
    errors = [np.mean((x - data.truth) ** 2) for x in (data.image, estimate)]
    return 10 * np.log10(errors[0] / errors[1])


def mean_and_least(found):
    """Return a table's last row, for rows of numbers."""
    return ["mean, least", *(f"{x.mean():.1f}, {x.min():.1f}" for x in np.transpose(found))]


def table(header, rows):
    """Markdown, printed as the rows come."""
    print("\n| " + " | ".join(header) + " |\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
