"""The scenes of `scenes`, through a blur that varies, in dithered frames, or as mixed dyes.

The peer is Richardson-Lucy through the very operator that made the data, tuned on the truth.
"""

from functools import partial
from itertools import pairwise, product

import numpy as np
from measuring import mean_and_least, table
from rivals import RIVALS, Camera, lucy_steps
from scenes import DEPTHS, READ, SKY, Exposure, at_its_best, detected, in_photons, moffat, scenes_in
from scipy import fft, ndimage

import deflou
from deflou.core.gains import transfer

_MARGIN = 12  # pixels of the scene beyond each edge of the frame
_INSIDE = np.s_[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
_DITHERS = ((0, 0), (0, 1), (1, 0), (1, 1), (2, 3), (3, 2))  # in halves of a frame's pixel
_SHARES = np.float32([[0.7, 0.35], [0.3, 0.65]])  # of each dye's light, in each channel


def blurring(psfs, shape):
    """Return the camera that blurs each of a stack of scenes by its own PSF, and crops it."""
    gains = np.array([transfer(psf, shape, np.float32) for psf in psfs])

    def forward(scenes):
        return fft.irfft2(fft.rfft2(scenes) * gains, shape)[_INSIDE]

    def adjoint(images):
        padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(_MARGIN, _MARGIN)] * 2)
        return fft.irfft2(fft.rfft2(padded) * gains.conj(), shape)

    return Camera(forward, adjoint)


def peer_errors(camera, data, truths):
    """Return Richardson-Lucy's least error on each of a stack of scenes."""
    coverage = camera.adjoint(np.ones_like(data, np.float32)).clip(1e-3)
    lucy, errors = RIVALS["Richardson-Lucy"], []
    runs = {}
    for smoothing, darkest in lucy.settings:
        sky = np.full_like(coverage, truths.min() if darkest else SKY)
        background = camera.forward(sky)
        light = camera.adjoint(np.float32(data - background)) / coverage
        start = ndimage.gaussian_filter(light, smoothing, axes=(1, 2)).clip(0.1)
        steps = lucy_steps(camera, data + READ**2, background + READ**2, start)
        runs[smoothing, darkest] = np.array([(scene + sky)[_INSIDE] for scene in steps])
    for number, truth in enumerate(truths):
        rival = lucy._replace(estimates=lambda _, setting, n=number: runs[setting][:, n])
        errors.append(at_its_best(rival, None, error_on(truth))[0])
    return np.array(errors)


def error_on(truth):
    return Exposure(truth[_INSIDE], None, None, SKY, READ).error


def varying_lead(truth):
    """Under a grid of 3 x 3 PSFs whose FWHM doubles from one corner to the other."""
    psfs = [moffat(2.5 + 2.5 * (row + column) / 4) for row, column in product(range(3), repeat=2)]
    tents = []
    for n in truth.shape:
        nodes = np.linspace(_MARGIN, n - 1 - _MARGIN, 3)
        tents.append([np.interp(np.arange(n), nodes, each) for each in np.eye(3)])
    shares = np.float32([np.outer(*pair) for pair in product(*tents)])
    blur = blurring(psfs, truth.shape)
    camera = Camera(
        lambda scenes: blur.forward(shares * scenes).sum(0),
        lambda image: np.sum(shares * blur.adjoint(image), 0, keepdims=True),
    )
    image = detected(camera.forward(truth))
    ours = deflou.restore(image, deflou.psf.Grid(np.reshape(psfs, (3, 3, 17, 17)))).image
    return peer_errors(camera, image, truth[None]) - error_on(truth)(ours)


def dithered_lead(truth):
    """In six frames whose pixels are twice as large. Only the peer is told their shifts."""
    truth = truth[tuple(slice(n - n % 2) for n in truth.shape)]
    optics = np.pad(moffat(3), 3)
    blur = blurring([np.roll(optics, shift, (0, 1)) for shift in _DITHERS], truth.shape)

    def forward(scenes):
        fine = blur.forward(scenes)
        return fine.reshape(len(fine), fine.shape[1] // 2, 2, -1, 2).mean((2, 4))

    def adjoint(frames):
        return blur.adjoint(frames.repeat(2, 1).repeat(2, 2) / 4).sum(0, keepdims=True)

    frames = detected(forward(truth))
    ours = deflou.combine(frames, optics, psf_oversampling=2, upsample=2).image
    return peer_errors(Camera(forward, adjoint), frames, truth[None]) - error_on(truth)(ours)


def dye_leads(widths, first, second):
    """Return the leads over the peer, and over restoring each map once the pixels are unmixed."""
    shape = tuple(np.minimum(first.shape, second.shape))
    truths = np.array([dye[: shape[0], : shape[1]] for dye in (first, second)])
    psfs = [moffat(fwhm) for fwhm in widths]
    blur = blurring(psfs, shape)
    camera = Camera(
        lambda dyes: blur.forward(np.tensordot(_SHARES, dyes, 1)),
        lambda channels: np.tensordot(_SHARES.T, blur.adjoint(channels), 1),
    )

    def errors(maps):
        return np.array([error_on(truth)(x) for truth, x in zip(truths, maps, strict=True)])

    channels = detected(camera.forward(truths))
    ours = errors(deflou.separate(channels, psfs, _SHARES).components)
    unmixed = np.tensordot(np.linalg.inv(_SHARES), channels, 1)
    in_turn = errors(deflou.restore(*pair).image for pair in zip(unmixed, psfs, strict=True))
    return np.r_[peer_errors(camera, channels, truths) - ours, in_turn - ours]


def report(header, cases, leads_of):
    """Print the leads of each case of named scenes, at each depth."""
    found = []

    def rows():
        for case, depth in product(cases, DEPTHS):
            found.append(leads_of(*(in_photons(scene, depth) for _, scene in case)))
            names = (name for name, _ in case)
            yield [", ".join([*names, str(depth)]), *(f"{lead:.1f}" for lead in found[-1])]
        yield mean_and_least(found)

    table(["deflou's lead, dB", *header], rows())


def varying(folder=None):
    report(["Richardson-Lucy"], zip(scenes_in(folder).items()), varying_lead)


def dithered(folder=None):
    report(["joint Richardson-Lucy"], zip(scenes_in(folder).items()), dithered_lead)


def dyes(folder=None):
    peers = ("joint Richardson-Lucy", "unmixing, then `restore`")
    header = [f"{peer}, dye {number}" for peer in peers for number in (1, 2)]
    for widths in ((3.5, 3.5), (3, 3.9)):
        print(f"\nThe channels' FWHM: {widths}")
        report(header, pairwise(scenes_in(folder).items()), partial(dye_leads, widths))
