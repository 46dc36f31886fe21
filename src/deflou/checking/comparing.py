"""`compare` and `compare_all`."""

from collections.abc import Sequence

import numpy as np

from deflou.core.arrays import Array, Seed, seed_of
from deflou.core.choices import Measure, Neighbourhood
from deflou.core.errors import InputError, require_choice, require_count
from deflou.measurement.inputs import ImageLike, checked_image
from deflou.similarity.images import MEASURES, Band, Comparer, Comparison
from deflou.similarity.neighbourhoods import Neighbourhoods
from deflou.wavelets import Wavelet


def compare(
    a: ImageLike,
    b: ImageLike,
    *,
    measure: Measure = "symmetric",
    wavelet: str = "haar",
    decimated: bool = False,
    neighbourhood: Neighbourhood = "cross",
    k: int = 3,
    weights: Sequence[float] = (1, 0.5, 0.25),
    points: int = 8192,
    mask: ImageLike | None = None,
    channel_axis: int | None = None,
    rng: Seed = 0,
) -> Comparison:
    """Compare the structures in two images, wherever they lie, as Anthoine and Barlaud do.

    Their measure is ``sum_j weights[j] KL(p_j(a) || p_j(b))``, where ``p_j`` is the distribution of
    the wavelet neighbourhoods at scale j. Each term is a mean over orientations and channels.

    Parameters
    ----------
    a, b : array
        In one unit, of any sizes. NaN and masked pixels are left out.
    measure : {"symmetric", "kl", "entropy", "information"}
        The mean of the divergences in both directions, which is less biased for images that are
        nearly alike; the paper's one direction; or, for images of one shape, the entropy of the
        neighbourhoods of ``a - b``, or the mutual information between those of `a` and `b`.
    wavelet : str
        A discrete wavelet of PyWavelets.
    decimated : bool
        Whether to use the orthogonal transform's coefficients only.
    neighbourhood : {"cross", "square", "wide", "single"}
        Besides a coefficient and its parent, in 2-D: the paper's 4 neighbours, 8, 12, or none.
    k : int
        Which nearest neighbour measures the density.
    weights : sequence of float
        One per scale, finest first. Scales for which an image is too small are left out.
    points : int
        The most neighbourhoods to draw from each sub-band.
    mask : array of bool, optional
        True at bad pixels of both images.
    channel_axis : int, optional
    rng : int or Generator

    Returns
    -------
    Comparison
        Its `threshold` and `p_value` say what sampling and noise alone would give.

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> import deflou
    >>> data = deflou.simulate((96, 96), "gaussian:fwhm=3")
    >>> deflou.compare(data.truth, data.truth).divergence
    0.0
    >>> deflou.compare(data.truth, data.image).divergence > 1
    True
    """
    require_choice("measure", measure, MEASURES)
    comparer = _comparer(wavelet, decimated, neighbourhood, k, weights, points, rng)
    first, second = _images([a, b], mask, channel_axis)
    return comparer.compare(first, second, measure)


def compare_all(
    images: Sequence[ImageLike],
    *,
    wavelet: str = "haar",
    decimated: bool = False,
    neighbourhood: Neighbourhood = "cross",
    k: int = 1,
    weights: Sequence[float] = (1, 0.5, 0.25),
    points: int = 1024,
    queries: int = 256,
    channel_axis: int | None = None,
    rng: Seed = 0,
) -> Array:
    """Compare all pairs of images, for retrieval.

    Parameters
    ----------
    images : sequence of array
        In one unit, of any sizes.
    queries : int
        How many of each image's `points` are looked up in the other images.
    wavelet, decimated, neighbourhood, k, weights, points, channel_axis, rng
        As for `compare`; `channel_axis` counts within one image.

    Returns
    -------
    ndarray, shape (images, images)
        The symmetric divergences, in nats.

    References
    ----------
    Anthoine and Barlaud, "Mesures de similarité entre images dans le cadre des problèmes inverses".

    Examples
    --------
    >>> import deflou
    >>> kinds = ("shapes", "shapes", "stars")
    >>> data = [deflou.simulate((96, 96), "none", scene=x, rng=n) for n, x in enumerate(kinds)]
    >>> table = deflou.compare_all([each.image for each in data])
    >>> bool(table[0, 1] < table[0, 2])
    True
    """
    require_count("queries", queries)
    comparer = _comparer(wavelet, decimated, neighbourhood, k, weights, points, rng)
    return comparer.compare_all(_images(images, None, channel_axis), queries)


def _comparer(
    wavelet: str,
    decimated: bool,
    kind: Neighbourhood,
    k: int,
    weights: Sequence[float],
    points: int,
    rng: Seed,
) -> Comparer:
    require_count("k", k)
    require_count("points", points, k + 2)
    values = np.ravel(weights).astype(float)
    if not (0 < len(values) <= 10 and values.min() >= 0 and 0 < values.sum() < np.inf):
        raise InputError(f"weights must be 1 to 10 numbers, none negative; got {weights}")
    neighbourhoods = Neighbourhoods(Wavelet(wavelet), bool(decimated), kind)
    return Comparer(neighbourhoods, k, tuple(values.tolist()), points, seed_of(rng))


def _images(
    images: Sequence[ImageLike], mask: ImageLike | None, channel_axis: int | None
) -> list[list[Band]]:
    checked = [checked_image(image, mask=mask, channel_axis=channel_axis) for image in images]
    kinds = {(len(image.bands), len(image.bands[0].shape)) for image in checked}
    if len(kinds) != 1:
        shapes = " and ".join(dict.fromkeys(str(image.pixels.data.shape) for image in checked))
        raise InputError(
            f"the images must agree in their axes and channels, got {shapes or 'none'}"
        )
    if len(units := {str(image.unit) for image in checked if image.unit is not None}) > 1:
        raise InputError(f"the images must have one unit, got {' and '.join(sorted(units))}")
    read = [[band.read() for band in image.bands] for image in checked]
    return [[(band.data, band.bad) for band in bands] for bands in read]
