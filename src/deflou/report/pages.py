"""The page of each kind of result."""

import html
from collections.abc import Sequence

import numpy as np

from deflou.core.arrays import Array, host
from deflou.core.filling import smooth_fill
from deflou.core.grid import squared_length
from deflou.evidence.periodogram import Periodogram
from deflou.evidence.scores import Selection, Summary
from deflou.measurement.observation import Observation
from deflou.report import sliders
from deflou.report.figures import (
    first_channel,
    flat,
    gallery,
    lines_picture,
    map_picture,
    star_chart,
)
from deflou.report.page import Page, Picture, Slider
from deflou.restoration.job import Job
from deflou.restoration.result import Restoration
from deflou.separation.separation_result import Separation
from deflou.similarity.findings import ResidualCheck
from deflou.similarity.images import Comparison

Summaries = Sequence[Summary]
_LARGEST_CHART = 1200  # pixels along a side
_SIGNIFICANCE = "The residual smoothed to its most telling scale. Noise alone seldom passes 5."


def restoration_page(
    result: Restoration,
    name: str,
    flip: bool = False,
    whole: Job | None = None,
    voxel: Sequence[float] = (1, 1, 1),
) -> Page:
    """Describe a restoration, which may be of the central part of the job `whole`.

    `voxel` holds the lengths of a pixel's sides, in any one unit.
    """
    job, check = result.job, result.check()
    axes = job.image.channel_axes
    ndim = len(job.image.band_shape)
    verdicts = [check.verdict]
    if whole is not None and whole.image.shape != job.image.shape:
        verdicts.append(f"The pictures and this check cover the central {job.image.shape} pixels.")
    page = Page(f"Restoration of {name}", verdicts, comparisons=(whole or job).summaries())
    pair = [job.image.pixels.read().flattened.astype(float), np.asarray(host(result.image))]
    if ndim == 1:
        before, after = (first_channel(x, axes) for x in pair)
        pixels = np.arange(len(before))
        lines = {"observed": (pixels, before), "restored": (pixels, after)}
        png = lines_picture(lines, ("pixel", "value"), log=False)
        page.pictures.append(Picture("Before and after", "", png))
    else:
        page.sliders = _before_and_after(pair, axes, flip, voxel)
    page.pictures += _maps(result, check.map, flip) + _psf_pictures(whole or job, flip)
    if job.plans[0].noise is not None:
        caption = "Where the data sink to the residual, the restoration has no detail from them."
        layers = {"observed": pair[0], "restored": pair[1], "residual": host(result.residual)}
        png = _spectra({title: first_channel(np.asarray(x), axes) for title, x in layers.items()})
        page.pictures.append(Picture("Spectrum", caption, png))
    return page


def _before_and_after(
    pair: Sequence[Array], axes: Sequence[int], flip: bool, voxel: Sequence[float]
) -> list[Slider]:
    """Show a picture in its colours, and otherwise each channel of the first frame."""
    if not axes:
        return sliders.of_band(pair, "", flip, voxel)
    *frames, channel_axis = axes
    pair = [first_channel(values, frames) for values in pair]
    channel_axis -= len(frames)
    if channel_axis == 2 and pair[0].shape[2:] == (3,):
        return [sliders.of_colours(pair, flip)]
    found = []
    for number in range(pair[0].shape[channel_axis]):
        band = [values.take(number, channel_axis) for values in pair]
        found += sliders.of_band(band, f"Channel {number},", flip, voxel)
    return found


def _maps(result: Restoration, significance: Array, flip: bool) -> list[Picture]:
    axes = result.job.image.channel_axes
    std, residual = (
        first_channel(np.asarray(host(x)), axes) for x in (result.std, result.residual)
    )
    strongest = first_channel(significance, axes, strongest=True)
    return [
        Picture(
            "Uncertainty",
            "The standard deviation of each pixel's error.",
            map_picture(std, "in the image's unit", flip=flip),
        ),
        Picture(
            "Residual",
            "The data less the restoration blurred again.",
            map_picture(residual, "in the image's unit", True, flip),
        ),
        Picture(
            "Structure in the residual",
            _SIGNIFICANCE,
            map_picture(strongest, "standard deviations", True, flip),
        ),
    ]


def _psf_pictures(job: Job, flip: bool) -> list[Picture]:
    """Show the first channel's PSF, and the stars that it comes from."""
    plan = job.plans[0]
    psf, grid = plan.model.psf, plan.model.grid
    caption = "The square root of its values, to show the wings."
    if grid is not None and grid.ndim == 2:
        psf = np.block([list(row) for row in grid.psfs])
        caption += " Each stands where it lies in the field."
    pictures = [
        Picture(
            "PSF as used",
            caption,
            map_picture(abs(psf) ** 0.5, "root of the share of light", flip=flip),
        )
    ]
    if plan.stars is not None and psf.ndim > 1:
        band = job.image.bands[0]
        step = -(-max(band.shape) // _LARGEST_CHART)
        planes = (slice(None),) * (psf.ndim - 2)
        chart = np.asarray(band.data[band.index((*planes, *[slice(None, None, step)] * 2))])
        caption = f"The {len(plan.stars):,} point sources that gave the PSF."
        pictures.append(Picture("Stars", caption, star_chart(chart, step, plan.stars, flip)))
    return pictures


def _spectra(images: dict[str, Array]) -> bytes:
    """Draw each image's power, averaged in rings of frequency."""
    lines = {}
    for title, values in images.items():
        bad = ~np.isfinite(values)
        complete = smooth_fill(np.where(bad, 0, values).astype(float), bad)
        found = Periodogram.whittle([Observation(complete, np.ones((1,) * values.ndim))])
        radius = np.broadcast_to(np.sqrt(squared_length(found.frequencies)), found.count.shape)
        rings = np.unique((np.log(radius + 1e-9) * 10).astype(int), return_inverse=True)[1].ravel()
        totals = (found.count, radius * found.count, found.power)
        count, radii, power = (np.bincount(rings, x.ravel()) for x in totals)
        used = count > 0
        lines[title] = radii[used] / count[used], power[used] / count[used]
    return lines_picture(lines, ("cycles per pixel", "power"), log=True)


def selection_page(name: str, image: Array, comparisons: Summaries) -> Page:
    return Page(
        f"Models of {name}",
        [_winner(table) for table in comparisons],
        [],
        [Picture("Image", "", gallery([{"": image}]))],
        comparisons,
    )


def _winner(table: Summary) -> str:
    row = table["candidates"][0]
    winner = f"The best {table['title']} is {row['prior']} with {row['noise']} noise"
    if "probability" in row:
        return f"{winner}, at a probability of {row['probability']:.3f}."
    return f"{winner}, by {table['score_kind']}."


def comparison_page(names: Sequence[str], a: Array, b: Array, found: Comparison) -> Page:
    page = Page(f"{names[0]} against {names[1]}", [found.verdict])
    a, b = flat(a), flat(b)
    if a.shape == b.shape and a.ndim == 2:
        page.sliders.append(sliders.slider([a, b], names, "The first channels"))
    else:
        page.pictures.append(Picture("Images", "", gallery([{"first": a, "second": b}])))
    page.pictures.append(
        Picture(
            "Where they differ", "The local value of the measure.", map_picture(found.map, "nats")
        )
    )
    return page


def check_page(name: str, strongest: Array, found: ResidualCheck, comparisons: Summaries) -> Page:
    picture = Picture(
        "Structure in the residual",
        _SIGNIFICANCE,
        map_picture(strongest, "standard deviations", True),
    )
    others = [f"Also {finding} (p = {finding.p_value:.2g})." for finding in found.findings[1:5]]
    return Page(f"Residual check of {name}", [found.verdict, *others], [], [picture], comparisons)


def separation_page(result: Separation, names: Sequence[str], bands: Array | None = None) -> Page:
    checks = result.check()
    summaries = [selection.summary() for selection in result.selection]
    page = Page(
        "Separation",
        [f"Band {i}: {x.verdict}" for i, x in enumerate(checks)],
        comparisons=summaries,
    )
    titles = [f"{name}: {prior}" for name, prior in zip(names, result.priors, strict=True)]
    numbered = [f"band {i}" for i in range(len(checks))]
    for title, labels, images in (
        ("Bands", numbered, bands),
        ("Components", titles, result.components),
        ("Uncertainty", names, result.std),
        ("Residuals", numbered, result.residual),
        ("PSFs as used", numbered, result.psfs),
    ):
        if images is not None:
            row = dict(zip(labels, images, strict=True))
            page.pictures.append(
                Picture(title, "Each has its own stretch.", gallery([row], False), True)
            )
    return page


def notebook_html(result: object) -> str:
    """Return the page in a frame of its own, so that its style leaves the notebook alone."""
    notes = result.notes if isinstance(result, Restoration | Separation) else ()
    source = html.escape(_page_of(result).html(notes))
    style = "width: 100%; height: 48rem; border: 0"
    return f'<iframe srcdoc="{source}" sandbox="allow-scripts" style="{style}"></iframe>'


def _page_of(result: object) -> Page:
    if isinstance(result, Restoration):
        part = result.job.central
        shown = result if part is result.job else Restoration.of(part)
        return restoration_page(shown, "the image", whole=result.job)
    if isinstance(result, Separation):
        return separation_page(result, [f"component {i}" for i in range(len(result.components))])
    if isinstance(result, Selection):
        return Page("Models", comparisons=[result.summary()])
    assert isinstance(result, Comparison | ResidualCheck)
    png = map_picture(result.map, "", signed=isinstance(result, ResidualCheck))
    return Page(type(result).__name__, [result.verdict], pictures=[Picture("Map", "", png)])
