"""PSFs, grids of them and lists of stars, to and from files."""

from pathlib import Path

import numpy as np

from deflou.core.arrays import Array
from deflou.core.errors import InputError
from deflou.io import ImageFile
from deflou.io.formats import PICTURES, suffix_of, writer_for
from deflou.io.image_file import plain_axes, reading
from deflou.psf import Grid, Stars
from deflou.psf.prepare import stacked
from deflou.restoration.model import Model


def grid_in(file: ImageFile, counts: tuple[int, ...]) -> Grid:
    """Read a file's PSFs, row by row, as the nodes of a grid."""
    ndim, shape = len(counts), file.data.shape
    if len(shape) < ndim or np.prod(shape[:-ndim]) != np.prod(counts) or min(counts) < 1:
        raise InputError(
            f"--psf-grid {'x'.join(map(str, counts))} needs {np.prod(counts)} PSFs of {ndim} axes, "
            f"but the PSF file has the shape {shape}"
        )
    return Grid(file.data.reshape(*counts, *shape[-ndim:]))


def listed_stars(path: Path) -> Stars:
    """Read the columns that a table of sources has."""
    from astropy.table import Table  # which takes a while to import

    with reading(path):
        lines = path.read_text("utf-8-sig").splitlines()
        table = Table.read(lines, format="ascii")
        columns = {name.strip().lower(): column for name, column in table.columns.items()}
        axes = [axis for axis in "zyx" if axis in columns]
        if not axes:
            raise InputError("it needs the columns y and x, with indices from 0")
        places = [np.ma.filled(columns[axis].astype(float), np.nan) for axis in axes]
    return Stars(np.transpose(places))


def require_psf_format(path: Path) -> None:
    """Refuse the formats that would round a PSF, or mistake its first axes."""
    writer_for(path)
    if suffix_of(path) in (*PICTURES, ".zarr"):
        raise InputError(f"the PSF goes into a FITS, TIFF or NPY file, got {path}")


def psf_file(model: Model) -> tuple[ImageFile, str]:
    """Return the model's PSFs as an image, and a sentence on how to use it again."""
    bands = model.cycle
    shared = all(np.array_equal(band.psf, bands[0].psf) for band in bands)
    values: Array = bands[0].psf if shared else stacked([band.psf for band in bands])
    note = "The PSF that was written serves --psf."
    if (grid := bands[0].grid) is not None and shared:
        values = grid.nodes
        note = f"The PSFs that were written serve --psf-grid {'x'.join(map(str, grid.counts))}."
    elif any(band.grid for band in bands):
        note = "The PSFs that were written are each channel's mean; --save-model keeps the grids."
    return ImageFile(values, plain_axes(values.ndim)), note
