"""The page of each kind of result."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from deflou.core.arrays import Array
from deflou.measurement.inputs import host
from deflou.report.figures import (
    bare_picture,
    first_channel,
    flat,
    gallery,
    lines_picture,
    map_picture,
    stretch,
)
from deflou.report.page import Page, Picture
from deflou.restoration.job import Job
from deflou.restoration.plan import Plan
from deflou.restoration.restoring import Restoration

Summaries = Sequence[dict[str, Any]]
_SIGNIFICANCE = "The residual smoothed to its most telling scale. Noise alone seldom passes 5."


def _slider(
    a: Array, b: Array, titles: Sequence[str], caption: str, flip: bool = False
) -> tuple[Picture, Picture]:
    norm = stretch(a)
    first, second = (
        Picture(t, caption, bare_picture(x, norm, flip))
        for t, x in zip(titles, (a, b), strict=True)
    )
    return first, second


def restoration_page(
    result: Restoration, name: str, flip: bool = False, whole: Job | None = None
) -> Page:
    """`result` may be of the central part of the job `whole`."""
    job, check = result.job, result.check()
    axes, plan = job.image.channel_axes, job.plans[0]
    before, after = np.asarray(job.image.pixels.data, float), np.asarray(host(result.image))
    page = Page(f"Restoration of {name}", [check.verdict], comparisons=(whole or job).summaries())
    caption = "Both have one stretch. Violet pixels have no value."
    if whole is not None and whole.shape != job.shape:
        page.verdicts = [
            check.verdict,
            f"The pictures and this check cover the central {job.shape} pixels.",
        ]
    if before.ndim == 3 and len(axes) == 1 and before.shape[axes[0]] == 3:
        pair = [np.moveaxis(x, axes[0], -1) for x in (before, after)]
    else:
        pair = [flat(first_channel(x, axes)) for x in (before, after)]
        caption += " The first channel is shown." * bool(axes) + " The volume is projected." * (
            plan.psf.ndim == 3
        )
    if plan.psf.ndim == 1:
        lines = {
            t: (np.arange(len(x)), x) for t, x in zip(("observed", "restored"), pair, strict=True)
        }
        page.pictures.append(
            Picture("Before and after", "", lines_picture(lines, ("pixel", "value"), False))
        )
    else:
        page.slider = _slider(pair[0], pair[1], ("observed", "restored"), caption, flip)
    page.pictures += _maps(result, check.map, flip)
    return page


def _maps(result: Restoration, significance: Array, flip: bool) -> list[Picture]:
    axes, plan = result.job.image.channel_axes, result.job.plans[0]
    std, residual = (
        first_channel(np.asarray(host(x)), axes) for x in (result.std, result.residual)
    )
    strongest = first_channel(significance, axes, strongest=True)
    pictures = [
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
        Picture(
            "PSF as used",
            "The square root of its values, to show the wings.",
            map_picture(abs(plan.psf) ** 0.5, "root of the share of light", flip=flip),
        ),
    ]
    if plan.model is not None:
        caption = "Where the blurred scene sinks below the noise, detail comes from the prior."
        pictures.append(Picture("Spectrum", caption, _spectrum(plan)))
    return pictures


def _spectrum(plan: Plan) -> bytes:
    assert plan.stationary
    found, model = plan.stationary.periodogram, plan.stationary.model
    radius = np.broadcast_to(np.sqrt(sum(f**2 for f in found.frequencies)), found.count.shape)
    rings = np.unique((np.log(radius + 1e-9) * 10).astype(int), return_inverse=True)[1].ravel()
    count = np.bincount(rings, found.count.ravel())

    def mean(totals: Array) -> Array:
        return np.bincount(rings, totals.ravel())[count > 0] / count[count > 0]

    scene = model.level * model.scene(found.frequencies)
    noise = plan.stationary.noise_floor + model.noise.psf_error**2 * scene
    powers = {
        "model": found.gain * scene + noise,
        "blurred scene": found.gain * scene,
        "noise": noise,
    }
    totals = {"data": found.power} | {name: x * found.count for name, x in powers.items()}
    lines = {
        name: (mean(radius * found.count), mean(x) * plan.units.scale**2)
        for name, x in totals.items()
    }
    return lines_picture(lines, ("cycles per pixel", "power"), True)


def selection_page(name: str, image: Array, comparisons: Summaries) -> Page:
    best = [(table["title"], table["candidates"][0]) for table in comparisons]
    verdicts = [
        f"The best {title} is {row['prior']} with {row['noise']} noise, "
        f"at a probability of {row['probability']:.3f}."
        for title, row in best
    ]
    return Page(
        f"Models of {name}",
        verdicts,
        None,
        [Picture("Image", "", gallery([{"": image}]))],
        comparisons,
    )


def comparison_page(names: Sequence[str], a: Array, b: Array, found: Any) -> Page:
    page, a, b = Page(f"{names[0]} against {names[1]}", [found.verdict]), flat(a), flat(b)
    if a.shape == b.shape and a.ndim == 2:
        page.slider = _slider(a, b, names, "The first channels, in one stretch.")
    else:
        page.pictures.append(Picture("Images", "", gallery([{"first": a, "second": b}])))
    page.pictures.append(
        Picture(
            "Where they differ", "The local value of the measure.", map_picture(found.map, "nats")
        )
    )
    return page


def check_page(name: str, strongest: Array, found: Any, comparisons: Summaries) -> Page:
    picture = Picture(
        "Structure in the residual",
        _SIGNIFICANCE,
        map_picture(strongest, "standard deviations", True),
    )
    others = [f"Also {finding} (p = {finding.p_value:.2g})." for finding in found.findings[1:5]]
    return Page(f"Residual check of {name}", [found.verdict, *others], None, [picture], comparisons)


def separation_page(result: Any, names: Sequence[str], bands: Array | None = None) -> Page:
    checks, summaries = result.check(), [selection.summary() for selection in result.selection]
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


def notebook_html(result: Any) -> str:
    """The page in a frame of its own, so that its style leaves the notebook alone."""
    if isinstance(result, Restoration):
        part = result.job.central()
        page = restoration_page(
            result if part is result.job else Restoration.of(part), "the image", whole=result.job
        )
    elif hasattr(result, "components"):
        page = separation_page(result, [f"component {i}" for i in range(len(result.components))])
    elif hasattr(result, "summary"):
        page = Page("Models", comparisons=[result.summary()])
    else:
        picture = Picture("Map", "", map_picture(result.map, "", hasattr(result, "p_value")))
        page = Page(type(result).__name__, [result.verdict], pictures=[picture])
    source = html.escape(page.html(getattr(result, "notes", ())))
    style = "width: 100%; height: 48rem; border: 0"
    return f'<iframe srcdoc="{source}" sandbox="allow-scripts" style="{style}"></iframe>'
