"""Figures 1 to 3 of Harroué, Giovannelli and Pereyra, from 100 draws of each of 16 models."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure
from measuring import IMAGES, table
from scipy.special import logsumexp

import deflou
from deflou.spectra import Gauss, Laplace, Lorentz, White

# The paper gives neither the width nor the blur's; these reproduce its error rates.
SPECTRA = [Lorentz(0.075), Gauss(0.075), Laplace(0.075), White()]
NAMES = [type(spectrum).__name__ for spectrum in SPECTRA]
MODELS = list(product(range(4), repeat=2))
PUBLISHED = {128: "91%", 64: "61%"}  # the rate of the hardest model


def draw(size, scene, noise, seed):
    line = np.sinc(np.fft.fftfreq(size))
    psf = np.fft.fftshift(np.fft.ifft2(np.outer(line, line)).real)
    options = {"scene": SPECTRA[scene], "noise": SPECTRA[noise], "precisions": (6, 4)}
    return deflou.simulate((size, size), psf, **options, boundary="periodic", rng=seed)


def select(data, **options):
    model = {
        "priors": SPECTRA,
        "noises": SPECTRA,
        "mean": 0.0,
        "precision_bounds": ((0, 15), (0, 14)),
    }
    return deflou.select_model(data.image, data.psf, **model, boundary="periodic", **options)


def plain_grid(data):
    """The paper's own sum over 55 x 50 levels, in NumPy."""
    frequencies = np.meshgrid(*map(np.fft.fftfreq, data.image.shape), indexing="ij")
    spectra = [spectrum(frequencies).ravel() for spectrum in SPECTRA]
    power = abs(np.fft.fft2(data.image, norm="ortho")).ravel() ** 2
    gain = abs(np.fft.fft2(data.psf, data.image.shape)).ravel() ** 2
    scores = []
    for scene, noise in product(spectra, spectra):
        floors = noise / np.linspace(0, 14, 51)[1:, None]
        variances = (gain * scene / level + floors for level in np.linspace(0, 15, 56)[1:])
        scores.append(logsumexp([-0.5 * (np.log(v) + power / v).sum(1) for v in variances]))
    return scores


def confusion(size):
    counts = np.zeros((16, 16))
    for model, n in product(range(16), range(100)):
        counts[
            model, select(draw(size, *MODELS[model], 100 * model + n)).probabilities.argmax()
        ] += 1
    return counts


def main():
    figure = Figure((11, 8.6), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1, 2))
    *images, levels = top.subplots(1, 4)
    data = draw(128, 0, 3, 0)
    found = select(data)
    for axes, title, image in zip(
        images, ("object", "observation"), (data.truth, data.image), strict=False
    ):
        axes.imshow(image, "gray")
        axes.set(title=f"Figure 1: {title}", xticks=[], yticks=[])
    x, e = np.linspace(5.2, 6.8, 80), np.linspace(3.6, 4.4, 80)
    images[2].contourf(x, e, found.level_posterior(x, e).T, cmap="Blues")
    images[2].plot(6, 4, "r+")
    images[2].set(
        title="Figure 2: the two levels", xlabel="object's precision", ylabel="noise's precision"
    )
    levels.plot(found.log_evidence.max() - found.log_evidence.ravel(), "o")
    levels.set(title="Nats behind the best", xlabel="model", yscale="symlog", ylim=(-0.5, None))
    labels, rows = [f"{NAMES[i]} / {NAMES[j]}" for i, j in MODELS], []
    for axes, size in zip(bottom.subplots(1, 2), PUBLISHED, strict=True):
        counts = confusion(size)
        axes.imshow(counts, "Blues")
        for i, j in np.argwhere(counts):
            axes.text(
                j,
                i,
                f"{counts[i, j]:.0f}",
                ha="center",
                va="center",
                size=7,
                color="w" if counts[i, j] > 50 else "k",
            )
        axes.set_xticks(range(16), labels, rotation=90, size=7)
        axes.set_yticks(range(16), labels, size=7)
        axes.set(
            title=f"Figure 3, {size}² (published hardest: {PUBLISHED[size]})",
            xlabel="chosen object / noise",
            ylabel="true",
        )
        rates = np.diag(counts)
        rows.append([f"{size}²", f"{rates.mean():.1f}%", f"{rates.min():.0f}%", PUBLISHED[size]])
    figure.savefig(IMAGES / "paper.png", dpi=90)
    table(["Size", "Right model", "Hardest model", "Hardest, published"], rows)
