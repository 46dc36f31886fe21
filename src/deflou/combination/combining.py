"""`combine`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from deflou.combination.coadding import TILE, coadded
from deflou.combination.placing import Placement, by_coordinates, middle_of, placed
from deflou.combination.shots import Shot
from deflou.core.arrays import Array, Seed, real_array, result_type, seed_of
from deflou.core.errors import InputError, require_count
from deflou.core.progress import track
from deflou.measurement.blurs import PsfLike, PsfsLike, psf_per_band
from deflou.measurement.inputs import ImageLike, checked_image
from deflou.measurement.pixels import Image, Pixels
from deflou.points.stamps import Stamps
from deflou.restoration.job import Job
from deflou.restoration.resolution import ResolutionLike
from deflou.restoration.result import Restoration
from deflou.restoration.settings import PriorLike, Settings

_LARGEST = 1 << 29  # pixels, in all frames together, and in the result
_FINEST = 4
_SMEAR = 0.3  # standard deviations of its PSF, by which a turn may move a frame within a tile


def combine(
    frames: Sequence[ImageLike] | ImageLike,
    psfs: PsfsLike,
    *,
    shifts: ArrayLike | None = None,
    upsample: int = 1,
    psf_oversampling: float = 1,
    prior: PriorLike = "auto",
    resolution: ResolutionLike | None = None,
    max_memory: int | None = None,
    rng: Seed = 0,
) -> Restoration:
    """Restore one scene from several exposures, each with its own PSF, noise, sky and shift.

    Parameters
    ----------
    frames : sequence of 2-D arrays, or a stack of them
        They may differ in shape and in their scale of flux. NaN, a masked array's mask, and a
        ``CCDData``'s mask, uncertainty and coordinates are used.
    psfs : array, str or family, or a sequence of them
        One for all frames or one for each, as for `restore`. None may vary over the field.
    shifts : array, shape (frames, 2), optional
        How far the scene has moved in each frame, along ``(y, x)`` in its pixels. By default they
        are found from the frames, starting from their coordinates if they have any.
    upsample : int
        From 1 to 4. With 2, pixel ``i`` of the first frame covers pixels ``2i`` and ``2i + 1``.
    psf_oversampling : float
        How many of a PSF's pixels span one of a frame's. Such a PSF is the optics' alone.
    prior, resolution, max_memory, rng
        As for `restore`; `resolution` is in the result's pixels.

    Returns
    -------
    Restoration
        On the first frame's field and sky, in its unit per pixel of that frame. Its `psf`,
        `residual` and `check` are those of one coadded image that stands for all frames.

    Examples
    --------
    >>> import deflou
    >>> sky = deflou.simulate((80, 80), "none", scene="stars", noise_std=0).truth
    >>> psfs = ["moffat:fwhm=3", "moffat:fwhm=4"]
    >>> one, two = (deflou.simulate(sky.shape, psfs[n], scene=sky, rng=n).image for n in (0, 1))
    >>> deflou.combine([one[:70], two[6:]], psfs, upsample=2).image.shape
    (140, 160)
    """
    given = frames if isinstance(frames, Sequence) else list(np.asanyarray(frames))
    images = []
    for number, frame in enumerate(given):
        with _naming(f"frame {number}"):
            images.append(checked_image(frame))
    exposures = Exposures(images, [f"frame {number}" for number in range(len(images))])
    settings = Settings(prior=prior, resolution=resolution, max_memory=max_memory, rng=rng)
    return Restoration.of(exposures.job(psfs, psf_oversampling, shifts, upsample, settings))


@dataclass(frozen=True, eq=False)
class Exposures:
    """Checked frames, and what to call each in a message."""

    images: Sequence[Image]
    names: Sequence[str]

    def job(
        self,
        psfs: PsfsLike,
        oversampling: float,
        shifts: ArrayLike | None,
        upsample: int,
        settings: Settings,
    ) -> Job:
        """Coadd the frames, and choose the model of that coadd."""
        self._require_size(upsample)
        notes: list[str] = []
        shots = self._shots(self._each(psfs), oversampling, seed_of(settings.rng), notes)
        placements = self._placements(shots, shifts, notes)
        coadd = coadded(shots, placements, upsample)
        if coadd.outliers:
            notes.append(
                f"{coadd.outliers:,} pixel(s) with light in one frame alone were left out."
            )
        if upsample > 1:
            area = upsample**2
            notes.append(
                f"The values are per pixel of the first frame: a flux is a sum over {area}."
            )
        first = self.images[0]
        data = coadd.image.astype(result_type(first.pixels.data.dtype))
        image = checked_image(data, variance=coadd.variance, saturation=np.inf)
        image = replace(image, unit=first.unit, celestial=first.celestial, upsample=upsample)
        job = Job.prepare(image, coadd.psf, 1, replace(settings, is_floored=True))
        return replace(job, notes=(*notes, *(f"Coadd: {note}" for note in job.notes)))

    def _require_size(self, upsample: int) -> None:
        require_count("upsample", upsample)
        if upsample > _FINEST:
            raise InputError(f"upsample must be at most {_FINEST}, got {upsample}")
        if len(self.images) < 2:
            raise InputError(f"there must be at least two frames, got {len(self.images)}")
        sizes = [prod(image.shape) for image in self.images]
        if max(sum(sizes), sizes[0] * upsample**2) > _LARGEST:
            raise InputError(f"the frames, and the result, may have at most {_LARGEST:,} pixels")

    def _each(self, psfs: PsfsLike) -> list[PsfLike | None]:
        """Share out the PSFs as those of channels are."""
        stack = np.broadcast_to(0, (len(self.images), 2, 2))
        try:
            return psf_per_band(psfs, Image(Pixels(stack), (0,)))
        except InputError as error:
            raise InputError(str(error).replace("channels", "frames")) from None

    def _shots(
        self, psfs: Sequence[PsfLike | None], oversampling: float, seed: int, notes: list[str]
    ) -> list[Shot]:
        shots = []
        for number in track(range(len(psfs)), "Surveying the frames"):
            own: list[str] = []
            with _naming(self.names[number]):
                rng = np.random.default_rng(seed)
                shots.append(Shot.of(self.images[number], psfs[number], oversampling, rng, own))
            notes += [f"Frame {number}: {note}" for note in own]
        return shots

    def _placements(
        self, shots: Sequence[Shot], shifts: ArrayLike | None, notes: list[str]
    ) -> list[Placement]:
        given = None if shifts is None else _checked_shifts(shifts, len(shots))
        first, shape = self.images[0].celestial, shots[0].light.shape
        placements = [Placement(middle_of(shape))]
        for number in track(range(1, len(shots)), "Matching the frames"):
            shot, own, known = shots[number], self.images[number].celestial, None
            with _naming(self.names[number]):
                if given is not None:
                    known = Placement(middle_of(shape), given[number] - given[0])
                elif first is not None and own is not None:
                    known = _nearly_shifted(by_coordinates(first, own, shape), shot)
                found = _nearly_shifted(placed(shots[0], shot, known, given is not None), shot)
            placements.append(found)
            notes.append(
                f"Frame {number}: It is shifted by ({found.shift[0]:.2f}, "
                f"{found.shift[1]:.2f}) pixels, and has {found.scale:.3g} times the first's flux."
            )
        return placements


def _checked_shifts(shifts: ArrayLike, count: int) -> Array:
    values = real_array(shifts, "shifts").astype(float)
    if values.shape != (count, 2) or not np.isfinite(values).all():
        raise InputError(f"shifts must be finite and of shape ({count}, 2), got {values.shape}")
    return values


def _nearly_shifted(placement: Placement, shot: Shot) -> Placement:
    """Refuse a turn that no shift of each tile can follow."""
    reach = min(placement.middle.max(), TILE / 2)
    allowed = _SMEAR * Stamps(shot.kernel()).variances.min() ** 0.5 / reach
    if np.linalg.norm(placement.turn, 2) > allowed:
        raise InputError(
            f"it is {placement.description} against the first, but only a turn of up to "
            f"{np.degrees(allowed):.2f} degrees can be followed; bring the frames to one grid first"
        )
    return placement


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
