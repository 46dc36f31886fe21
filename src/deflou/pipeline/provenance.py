"""What an output records of how it was made."""

import json
import shlex
from collections.abc import Iterable, Sequence

from deflou.io.formats import split_hdu
from deflou.io.output import Provenance
from deflou.restoration.model import Model
from deflou.restoration.model_file import band_parameters


def of_restoration(psfs: Iterable[str], model: Model) -> Provenance:
    """Name the PSFs, and give the fitted numbers of each distinct band as a saved model does."""
    bands = [band_parameters(band) for band in dict.fromkeys(model.bands)]
    return Provenance(psf="; ".join(psfs), model=json.dumps(bands))


def short_name(name: str) -> str:
    """Drop the folders from ``FILE`` or ``FILE[N]``."""
    path, hdu = split_hdu(name)
    if not (path.name and path.parent.is_dir()):  # no path, but a word such as MJy/sr
        return name
    return path.name + ("" if hdu is None else f"[{hdu}]")


def without_folders(command: Sequence[str]) -> str:
    """Return a command line that tells nothing of the user's disk."""
    return shlex.join(map(_short_argument, command))


def _short_argument(argument: str) -> str:
    option, equals, value = argument.partition("=")
    if option.startswith("--"):
        return option + equals + short_name(value)
    return short_name(argument)
