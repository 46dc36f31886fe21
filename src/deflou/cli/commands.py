"""The commands. Each imports its work when it runs, so that ``--help`` is quick."""

import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, cast

from cyclopts import App, CycloptsError, Parameter

from deflou.cli.options import Input, MappedInput, Output, Results, numbers, working_memory
from deflou.core.choices import (
    BandUnit,
    Boundary,
    ComponentPrior,
    DataTerm,
    Measure,
    Method,
    Neighbourhood,
)
from deflou.core.errors import InputError

app = App(
    name="deflou",
    help="Restore blurred, noisy images with nothing to tune.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_INPUT, _MAPPED_INPUT, _RESULTS = Input(), MappedInput(), Results()


@app.command
def restore(
    *images: str,
    output: Output,
    given: MappedInput = _MAPPED_INPUT,
    prior: str = "auto",
    noise: str = "auto",
    model: Path | None = None,
    save_model: Path | None = None,
    boundary: Boundary = "unknown",
    data_term: DataTerm = "quadratic",
    resolution: str | None = None,
    std_output: Path | None = None,
    residual_output: Path | None = None,
    psf_output: Path | None = None,
    sources: Path | None = None,
    uncertainty: Annotated[bool, Parameter(negative="--no-uncertainty")] = True,
    clip: bool = False,
    uint16: Annotated[bool, Parameter(name="--uint16")] = False,
    max_memory: str | None = None,
    scheduler: str | None = None,
    results: Results = _RESULTS,
) -> None:
    """Undo the blur and noise of images.

    Parameters
    ----------
    images
        FITS, TIFF, ND2, CZI, LIF, PNG, JPEG, NPY or Zarr files, or folders of them.
    output
        A file, whose suffix sets the format; for several images, a folder.
    prior
        auto, learned, sparse, fluorescence, gaussian, tv, wavelet, mixture, or a spectrum.
    noise
        auto, white, coloured, photon, or a spectrum.
    model
        A saved model, in place of --psf, --prior and --noise.
    save_model
        Write the model, with its PSF, to this JSON file; for several images, a folder.
    boundary
        Whether light from outside is blurred into the frame, or the blur wraps around.
    data_term
        A measure on wavelet neighbourhoods that takes a share of the quadratic misfit. Slow.
    resolution
        The FWHM of the Gaussian that each point becomes: in pixels, or as 0.2arcsec or 120nm. For a
        volume it may be one for each axis, such as 400nm,120nm,120nm.
    std_output
        Write the uncertainty to this file too.
    residual_output
        Write the data less the result blurred again to this file.
    psf_output
        Write the PSF as it was used to this file; for several images, a folder.
    sources
        Write the table of point sources to this .csv or .ecsv file; for several images, a folder.
    uncertainty
        Put the uncertainty and the table of point sources in a FITS output.
    clip
        Let a PNG or JPEG output clip the values that it cannot hold.
    uint16
        Write TIFF images of 16 bits. One recorded scale holds all values of all the images.
    max_memory
        A larger job is cut into tiles. By default about 1G, or 4.3G for a very wide PSF.
    scheduler
        The address of a Dask scheduler, whose workers restore the tiles.
    """
    from deflou.cli.running import run_each, run_one
    from deflou.pipeline.batch import is_folder
    from deflou.pipeline.restore_files import Restorer, Targets
    from deflou.restoration.settings import Settings

    if not images:
        raise InputError("name at least one image to restore")
    settings = Settings(
        prior=prior,
        noise=noise,
        boundary=boundary,
        data_term=data_term,
        max_memory=working_memory(max_memory, prior),
        rng=results.seed,
    )
    restorer = Restorer(given.sources(), settings, model, uncertainty, scheduler, resolution)
    targets = Targets(output, std_output, save_model, residual_output, sources, psf_output)
    if len(images) > 1 or is_folder(images[0]) or is_folder(output):
        run_each(restorer, images, targets, results, clip, uint16)
    else:
        run_one(restorer, images[0], targets, results, clip, uint16)


@app.command
def combine(
    *frames: str,
    output: Output,
    given: Input = _INPUT,
    shift: list[str] | None = None,
    upsample: int = 1,
    prior: str = "auto",
    resolution: str | None = None,
    std_output: Path | None = None,
    psf_output: Path | None = None,
    sources: Path | None = None,
    max_memory: str | None = None,
    results: Results = _RESULTS,
) -> None:
    """Restore one scene from several exposures, on the first one's field.

    Parameters
    ----------
    frames
        A cube, or one file per frame; PSFs, masks and noise maps are then repeated in that order.
    output
        A file, whose suffix sets the format.
    shift
        How far the scene has moved in a frame, as y,x in pixels; repeat it for every frame. By
        default the shifts are found, starting from the files' coordinates.
    upsample
        How many of the result's pixels span one of a frame's, from 1 to 4.
    prior
        As for restore.
    resolution
        The FWHM of the Gaussian that each point becomes: in the result's pixels, or as 0.2arcsec.
    std_output
        Write the uncertainty to this file too.
    psf_output
        Write the PSF of the coadded frames to this file.
    sources
        Write the table of point sources to this .csv or .ecsv file.
    max_memory
        What the restoration may take, besides the frames themselves.
    """
    from deflou.cli.running import run
    from deflou.pipeline.combine_files import FileCombiner
    from deflou.pipeline.restore_files import Targets
    from deflou.restoration.settings import Settings

    if not frames:
        raise InputError("name the frames to combine")
    combiner = FileCombiner(
        sources=[given.sources(number, len(frames)) for number in range(len(frames))],
        settings=Settings(
            prior=prior, max_memory=working_memory(max_memory, prior), rng=results.seed
        ),
        shifts=[numbers("--shift", each, float) for each in shift] if shift else None,
        upsample=upsample,
        resolution=resolution,
    )
    targets = Targets(output, std=std_output, sources=sources, psf=psf_output)
    run(lambda outputs: combiner.run(frames, targets, outputs), results)


@app.command
def select(
    image: str,
    /,
    *,
    given: Input = _INPUT,
    prior: list[str] | None = None,
    noise: list[str] | None = None,
    method: Method = "exact",
    boundary: Boundary = "unknown",
    mean: float | None = None,
    results: Results = _RESULTS,
) -> None:
    """Rank models of the scene and the noise by their evidence, or several PSFs.

    Parameters
    ----------
    image
        With one channel, and --psf given more than once, the PSFs are ranked.
    prior
        A candidate: powerlaw, lorentz, gauss, laplace, white, tv or wavelet. Repeat it for more.
    noise
        A candidate, such as white or coloured. Repeat it for more.
    method
        How the evidence is found.
    boundary
        Whether light from outside is blurred into the frame, or the blur wraps around.
    mean
        The scene's mean, if it is known.
    """
    from deflou.cli.running import run
    from deflou.pipeline.analyse_files import FileSelector

    selector = FileSelector(
        sources=given.sources(),
        priors=prior,
        noises=noise,
        method=method,
        boundary=boundary,
        mean=mean,
        seed=results.seed,
    )
    run(lambda outputs: selector.run(image, outputs), replace(results, verbose=True))


@app.command
def separate(
    *bands: str,
    output: Output,
    given: Input = _INPUT,
    mixing: Path | None = None,
    component: list[str] | None = None,
    frequencies: str | None = None,
    unit: BandUnit | None = None,
    prior: str = "auto",
    boundary: Boundary = "unknown",
    data_term: DataTerm = "quadratic",
    results: Results = _RESULTS,
) -> None:
    """Deconvolve bands and take their components apart.

    Parameters
    ----------
    bands
        A cube, or one file per band; PSFs, masks and noise maps are then repeated in that order.
    output
        A FITS file.
    mixing
        A CSV table with a row per band and a column per component.
    component
        In place of a table: cmb, sz, dust:beta=1.6 or powerlaw:index=fit. With a table, the name of
        a column to use. Repeat it for more.
    frequencies
        Of the bands, in GHz, such as 90,150,220.
    unit
        Of the bands. By default the files' BUNIT decides, and otherwise it is K_CMB.
    prior
        auto, diffuse, compact, point or learned: one for all components, or a list with commas.
    boundary
        Whether light from outside is blurred into the frame, or the blur wraps around.
    data_term
        A measure on wavelet neighbourhoods that takes a share of the quadratic misfit. Slow.
    """
    from deflou.cli.running import run
    from deflou.pipeline.separate_files import FileSeparator

    has_laws = bool(component and frequencies)
    if not bands or has_laws == bool(mixing) or (mixing and frequencies):
        raise InputError(
            "name the bands, and give either --mixing, or --component and --frequencies"
        )
    priors = cast(list[ComponentPrior], prior.split(","))  # `separate` checks them
    separator = FileSeparator(
        sources=[given.sources(number, len(bands)) for number in range(len(bands))],
        table=mixing,
        components=component or (),
        frequencies=numbers("--frequencies", frequencies or "", float),
        unit=unit,
        priors=priors if len(priors) > 1 else priors[0],
        boundary=boundary,
        data_term=data_term,
        seed=results.seed,
    )
    run(lambda outputs: separator.run(bands, output, outputs), results)


@app.command
def compare(
    first: str,
    second: str,
    /,
    *,
    measure: Measure = "symmetric",
    wavelet: str = "haar",
    decimated: bool = False,
    neighbourhood: Neighbourhood = "cross",
    k: Annotated[int, Parameter(name="--k")] = 3,
    weights: str = "1,0.5,0.25",
    mask: str | None = None,
    channel_axis: str | None = None,
    map: Path | None = None,
    results: Results = _RESULTS,
) -> None:
    """Measure how the structures in two images differ.

    Parameters
    ----------
    first
        An image.
    second
        Another, of any size.
    measure
        The divergence in both directions or in one, the residual's entropy, or the information.
    wavelet
        A discrete wavelet of PyWavelets.
    decimated
        Use the orthogonal transform.
    neighbourhood
        The neighbours that join a coefficient and its parent.
    k
        Which nearest neighbour measures the density.
    weights
        One per scale, finest first.
    mask
        A file that is not zero at bad pixels.
    channel_axis
        By default, the axes that the files name as channels.
    map
        Write a PNG of where the images differ.
    """
    from deflou.cli.running import run
    from deflou.pipeline.analyse_files import FileComparer

    comparer = FileComparer(
        sources=Input(mask=[mask] if mask else None, channel_axis=channel_axis).sources(),
        measure=measure,
        wavelet=wavelet,
        decimated=decimated,
        neighbourhood=neighbourhood,
        k=k,
        weights=numbers("--weights", weights, float),
        seed=results.seed,
    )
    run(lambda outputs: comparer.run((first, second), map, outputs), results)


@app.command
def check(
    image: str,
    /,
    *,
    given: MappedInput = _MAPPED_INPUT,
    prior: str = "auto",
    noise: str = "auto",
    model: Path | None = None,
    map: Path | None = None,
    results: Results = _RESULTS,
) -> None:
    """Look for structure in a residual.

    Parameters
    ----------
    image
        A residual, whose noise --std gives; or, with --psf, an image to restore first.
    prior
        For the restoration.
    noise
        The noise's spectrum, such as coloured:width=0.2,floor=0.1; for a residual, white.
    model
        A saved model to restore with, in place of --psf.
    map
        Write a PNG of the structure found.
    """
    from deflou.cli.running import run
    from deflou.pipeline.analyse_files import check_file
    from deflou.pipeline.restore_files import Restorer
    from deflou.restoration.settings import Settings

    settings = Settings(prior=prior, noise=noise, rng=results.seed)
    restorer = Restorer(given.sources(), settings, model)
    run(lambda outputs: check_file(image, restorer, map, outputs), results)


@app.command
def simulate(
    *,
    output: Output,
    psf: str = "gaussian:fwhm=3",
    scene: str = "shapes",
    shape: str = "256,256",
    noise: str = "white",
    noise_std: float = 2.0,
    photon_noise: bool = False,
    boundary: Boundary = "unknown",
    truth_output: Path | None = None,
    psf_output: Path | None = None,
    seed: int = 0,
    json: bool = False,
    overwrite: bool = False,
) -> None:
    """Make a blurred, noisy image whose truth is known.

    Parameters
    ----------
    output
        The image to write.
    psf
        A file, or a family with its parameters.
    scene
        shapes, stars, fibres, a spectrum such as lorentz:width=0.075, or a file.
    shape
        One to three sides.
    noise
        The noise's spectrum.
    noise_std
        Its standard deviation.
    photon_noise
        Draw Poisson counts first.
    boundary
        Whether light from outside is blurred into the frame, or the blur wraps around.
    truth_output
        Write the sharp scene here.
    psf_output
        Write the PSF here.
    seed
        Of every random draw.
    json
        Print JSON.
    overwrite
        Replace files that exist.
    """
    from deflou.cli.running import run
    from deflou.pipeline.simulate_files import FileSimulator

    simulator = FileSimulator(
        shape=tuple(numbers("--shape", shape, int)),
        psf=psf,
        scene=scene,
        noise=noise,
        noise_std=noise_std,
        photon_noise=photon_noise,
        boundary=boundary,
        seed=seed,
    )
    results = Results(json=json, overwrite=overwrite, seed=seed)
    run(lambda outputs: simulator.run(output, truth_output, psf_output, outputs), results)


@app.command
def demo(*, output: Output = Path("deflou-demo.png"), results: Results = _RESULTS) -> None:
    """Restore two simulated scenes, and draw them before and after.

    Parameters
    ----------
    output
        The PNG picture to write.
    """
    from deflou.cli.running import run
    from deflou.pipeline.simulate_files import demonstrate

    run(lambda outputs: demonstrate(output, outputs), results)


def main() -> None:
    """Run the command line. A user's mistake ends with one sentence and the status 2."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # lets cleaning up run
    try:
        app(sys.argv[1:], exit_on_error=False, print_error=False)
    except (CycloptsError, InputError, OSError, MemoryError) as error:
        from deflou.cli.terminal import complain

        complain(str(error) or "there is not enough memory")
        sys.exit(2)
