"""The words that arguments may be. Nothing slow is imported, so the command line can use them."""

from typing import Literal

Boundary = Literal["unknown", "periodic"]
DataTerm = Literal["quadratic", "divergence", "entropy", "information"]
PriorName = Literal[
    "auto", "learned", "sparse", "fluorescence", "gaussian", "tv", "wavelet", "mixture"
]
NoiseName = Literal["auto", "white", "coloured", "photon"]
Method = Literal["exact", "grid", "laplace", "chib", "harmonic", "wbic", "rjmcmc", "aic", "bic"]
Measure = Literal["symmetric", "kl", "entropy", "information"]
Neighbourhood = Literal["single", "cross", "square", "wide"]
ComponentPrior = Literal["auto", "diffuse", "gaussian", "compact", "point", "learned"]
BandUnit = Literal["K_CMB", "K_RJ", "MJy/sr"]
