"""A model as JSON. docs/how-to/series.md describes the format."""

import json
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from math import isfinite
from pathlib import Path

import numpy as np

from deflou.core.arrays import Array, real_array
from deflou.core.errors import InputError, require_choice
from deflou.core.staging import staged
from deflou.measurement.noise import Noise
from deflou.priors.field import FieldPrior, GaussianField
from deflou.priors.names import PRIORS
from deflou.priors.prior import Prior
from deflou.psf import Grid
from deflou.restoration.model import BandModel, Model
from deflou.spectra import SPECTRA, Spectrum

FORMAT, VERSION = "deflou model", 2  # version 1 had no grid, and is read as it is
_LARGEST = 1 << 30  # bytes

Entry = Mapping[str, object]


def write_model(model: Model, path: Path, overwrite: bool) -> None:
    """Write each distinct band once, and for each channel the number of its band."""
    with staged(path, overwrite) as working:
        working.write_text(model_text(model), "ascii")


def model_text(model: Model) -> str:
    """Return the JSON, with each row of numbers on a line."""
    distinct = dict.fromkeys(model.bands)
    numbers = {band: number for number, band in enumerate(distinct)}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "channels": [numbers[band] for band in model.bands],
        "bands": [_band_entry(band) for band in distinct],
    }
    text = json.dumps(document, indent=2, allow_nan=False)
    return re.sub(r"\[[^][{}]*\]", lambda row: " ".join(row[0].split()), text) + "\n"


def read_model(path: Path) -> Model:
    """Read what `write_model` wrote, or say what is wrong with the file."""
    try:
        if path.stat().st_size > _LARGEST:
            raise InputError(f"a model is at most {_LARGEST:,} bytes")
        return _model(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"cannot read the model {path}: {error}") from None


def band_parameters(band: BandModel) -> Entry:
    """Return all of a band's entry but its PSF."""
    noise = None
    if band.noise is not None:
        noise = vars(band.noise) | {"colour": _spectrum_entry(band.noise.colour)}
    prior = _prior_entry(band.prior)
    return {"noise": noise, "prior": prior, "scale": band.scale}


def _band_entry(band: BandModel) -> Entry:
    entry = {**band_parameters(band), "psf": band.psf.tolist()}
    if band.grid is not None:
        positions = [line.tolist() for line in band.grid.positions]
        entry["grid"] = {"positions": positions, "psfs": band.grid.psfs.tolist()}
    return entry


def _spectrum_entry(spectrum: Spectrum) -> Entry:
    name = type(spectrum).__name__.lower()
    if SPECTRA.get(name) is not type(spectrum):
        raise InputError(f"a model with your own spectrum {name} cannot be saved; pass it as it is")
    return {"name": name, **spectrum.parameters}


def _prior_entry(prior: Prior) -> Entry:
    if type(PRIORS.get(prior.name)) is not type(prior):
        raise InputError(f"a model with your own prior {prior} cannot be saved; pass it as it is")
    entry: dict[str, object] = {"name": prior.name, **_settings(prior)}
    if isinstance(prior, FieldPrior) and prior.field is not None:
        entry |= vars(prior.field) | {"spectrum": _spectrum_entry(prior.field.spectrum)}
    return entry


def _settings(prior: Prior) -> dict[str, float]:
    """Return the prior's own numbers; those that it does not compare by belong to one image."""
    values = {field.name: vars(prior)[field.name] for field in fields(prior) if field.compare}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _model(document: object) -> Model:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("it is not a model that deflou saved")
    if (version := _item(document, "version", int)) not in range(1, VERSION + 1):
        raise InputError(f"it has version {version}, and this deflou reads up to version {VERSION}")
    bands = [_band(entry) for entry in _item(document, "bands", list)]
    channels = _item(document, "channels", list)
    if not channels or not all(type(n) is int and 0 <= n < len(bands) for n in channels):
        raise InputError("its channels must be numbers of its bands")
    return Model(tuple(bands[number] for number in channels))


def _band(entry: object) -> BandModel:
    if not isinstance(entry, dict):
        raise InputError("each of its bands must be an object")
    psf = _psf(_item(entry, "psf", list))
    if entry.get("noise", {}) is None:
        return BandModel(psf, None, PRIORS["gaussian"], 0.0)
    stated = _item(entry, "noise", dict)
    noise = Noise(
        _positive(stated, "variance"),
        _positive(stated, "gain", or_zero=True),
        _number(stated, "base"),
        _spectrum(_item(stated, "colour", dict)),
        _item(stated, "mapped", bool),
    )
    grid = None if entry.get("grid") is None else _grid(_item(entry, "grid", dict), psf.ndim)
    prior = _prior(_item(entry, "prior", dict))
    return BandModel(psf, noise, prior, _positive(entry, "scale"), grid)


def _grid(entry: Entry, ndim: int) -> Grid:
    grid = Grid(_item(entry, "psfs", list), _item(entry, "positions", list))
    if grid.ndim != ndim:
        raise InputError("its grid and its PSF must have as many axes")
    return grid.with_nodes(np.array([_psf(node) for node in grid.nodes]))


def _psf(values: object) -> Array:
    psf = real_array(values, "the PSF").astype(float)
    if not (np.isfinite(psf).all() and abs(psf.sum() - 1) < 1e-3):
        raise InputError("the PSF must be finite, and sum to 1")
    return psf


def _spectrum(entry: Entry) -> Spectrum:
    name = _item(entry, "name", str)
    require_choice("a spectrum", name, SPECTRA)
    keys = [field.name for field in fields(SPECTRA[name])]
    return SPECTRA[name](**{key: _positive(entry, key) for key in keys})


def _prior(entry: Entry) -> Prior:
    name = _item(entry, "name", str)
    require_choice("the prior", name, PRIORS)
    prior = PRIORS[name]
    settings = {}
    for key, usual in _settings(prior).items():
        value = _positive(entry, key)
        settings[key] = _item(entry, key, int) if isinstance(usual, int) else value
    prior = replace(prior, **settings)
    if not isinstance(prior, FieldPrior):
        return prior
    spectrum = _spectrum(_item(entry, "spectrum", dict))
    level = _positive(entry, "level")
    psf_error = _positive(entry, "psf_error", or_zero=True)
    return replace(prior, field=GaussianField(spectrum, level, psf_error))


def _item[T](entry: Entry, key: str, kind: type[T]) -> T:
    value = entry.get(key)
    if not isinstance(value, kind):
        raise InputError(f"its {key} is missing, or of the wrong kind")
    return value


def _number(entry: Entry, key: str) -> float:
    value = entry.get(key)
    if not isinstance(value, int | float) or not isfinite(value):
        raise InputError(f"its {key} is missing, or not a number")
    return float(value)


def _positive(entry: Entry, key: str, or_zero: bool = False) -> float:
    value = _number(entry, key)
    if value < 0 or (value == 0 and not or_zero):
        raise InputError(f"its {key} must be positive, got {value}")
    return value
