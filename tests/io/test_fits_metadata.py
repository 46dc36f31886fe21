import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.nddata import CCDData
from astropy.wcs import WCS, DistortionLookupTable
from numpy.testing import assert_allclose, assert_array_equal

import deflou
from deflou import read

PSF = "gaussian:fwhm=3"
DATA = deflou.simulate((32, 36), PSF, noise_std=2)
IMAGE = np.float32(DATA.image)
CUBE = np.stack([IMAGE, IMAGE[::-1]])
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -1 / 3600, "CDELT2": 1 / 3600}
QUICK = ("--prior", "gaussian", "--noise", "white")


def save(data, cards, *extensions):
    fits.HDUList([fits.PrimaryHDU(data, fits.Header(cards)), *extensions]).writeto("a.fits")


@pytest.mark.parametrize(
    ("cards", "axes"),
    [
        *(({"CTYPE3": kind}, "CYX") for kind in ("WAVN", "ENER", "ZOPT", "AWAV-GRA", "FELO-HEL")),
        *(({"CTYPE3": kind}, "TYX") for kind in ("TIME", "UTC", "TDB", "MJD", "PHASE")),
        ({"CUNIT3": "km/s"}, "CYX"),
        ({"CUNIT3": "ms"}, "TYX"),
        (SKY | {"CTYPE3": "LINEAR"}, "CYX"),
        ({"CTYPE1": "WAVE", "CTYPE2": "GLON-CAR", "CTYPE3": "GLAT-CAR"}, "YXC"),
        ({"CUNIT3": "um"}, "QYX"),
    ],
)
def test_spectral_and_time_axes_are_no_space(cards, axes):
    save(CUBE, cards)
    assert read("a.fits").axes == axes


@pytest.mark.parametrize("form", ["PC{}_{}", "PC0{}_0{}", "PC00{}00{}", "CD{}_{}", "CD00{}00{}"])
def test_every_spelling_of_the_matrix_gives_the_pixel_size(form):
    matrix = {(1, 1): 0.0, (1, 2): 2e-4, (2, 1): 1e-4, (2, 2): 0.0}
    cards = {form.format(*place): value for place, value in matrix.items()}
    save(IMAGE, {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"} | cards)
    assert_allclose([read("a.fits").steps[a].size for a in "XY"], [0.36, 0.72])


@pytest.mark.parametrize(
    ("own", "size"), [({}, None), ({"INHERIT": False}, None), ({"INHERIT": True}, (1, "arcsec"))]
)
def test_only_inherit_lends_the_primary_headers_scale(own, size):
    save(None, SKY | {"OBJECT": "M 1"}, fits.ImageHDU(IMAGE, fits.Header(own)))
    assert read("a.fits").steps.get("X") == (size and pytest.approx(size))
    assert read("a.fits").header["OBJECT"] == "M 1"


@pytest.mark.parametrize("output", ["b.tif", "b.ome.tif", "b.zarr"])
def test_other_formats_keep_the_pixel_size_and_the_unit(command, output):
    save(IMAGE, SKY | {"BUNIT": "MJy/sr"})
    assert command("restore", "a.fits", "--psf", PSF, *QUICK, "-o", output)[0] == 0
    assert (read(output).unit, read(output).steps["Y"]) == ("MJy/sr", pytest.approx((1, "arcsec")))


def with_distortion():
    wcs = WCS(SKY)
    table = DistortionLookupTable(IMAGE[:5, :5] / 100, (1, 1), (1, 1), (9, 9))
    wcs.cpdis1 = wcs.cpdis2 = wcs.det2im1 = wcs.det2im2 = table
    hdus = wcs.to_fits()
    hdus[0].data = IMAGE
    hdus.writeto("a.fits")
    return [9, 20]


def with_coordinate_table():
    column = fits.Column("WAVES", "2D", "m", dim="(1,2)", array=[[[5e-7], [9e-7]]])
    cards = {"CTYPE3": "WAVE-TAB", "CUNIT3": "m", "PS3_0": "WCS-TAB", "PS3_1": "WAVES"}
    save(CUBE, SKY | cards, fits.BinTableHDU.from_columns([column], name="WCS-TAB"))
    return [9, 20, 1]


@pytest.mark.parametrize("saver", [with_distortion, with_coordinate_table])
@pytest.mark.parametrize("output", ["b.fits", "b.fits.gz"])
def test_the_output_keeps_the_tables_of_its_coordinates(command, saver, output):
    pixel = saver()
    assert command("restore", "a.fits", "--psf", PSF, *QUICK, "-o", output)[0] == 0
    places = []
    for name in ("a.fits", output):
        with fits.open(name) as hdus:
            places.append(WCS(hdus[0].header, hdus, fix=False).all_pix2world([pixel], 0))
    assert_array_equal(*places)


def test_each_plane_has_its_beam_in_casas_table_which_is_kept(command):
    columns = [fits.Column(name, "E", "arcsec", array=[2, 4]) for name in ("BMAJ", "BMIN")]
    columns += [fits.Column("BPA", "E", "deg"), fits.Column("CHAN", "J", array=[1, 0])]
    table = fits.BinTableHDU.from_columns(columns, name="BEAMS")
    save(CUBE, SKY | {"CTYPE3": "FREQ", "CASAMBM": True}, table)
    assert command("restore", "a.fits", *QUICK, "-o", "b.fits")[0] == 0
    psfs = read("a.fits").beams
    assert_allclose([(beam.fwhm, beam.ratio) for beam in psfs], [(4, 1), (2, 1)])
    wanted = deflou.restore(CUBE, psfs, prior="gaussian", noise="white", channel_axis=0)
    assert_array_equal(read("b.fits").data, wanted.image)
    assert_array_equal(fits.getdata("b.fits", "INPUT_BEAMS")["BMAJ"], [2, 4])
    assert not read("b.fits").beams


def test_the_last_beam_in_the_history_of_aips_is_the_inputs_only(command):
    save(IMAGE, SKY)
    with fits.open("a.fits", "update") as hdus:
        hdus[0].header.add_history("AIPS   CLEAN BMAJ=  2.0000E-03 BMIN=  2.0000E-03 BPA=   0.00")
        hdus[0].header.add_history("AIPS   CLEAN BMAJ=  1.0000E-03 BMIN=  5.0000E-04 BPA= -30.00")
    beam = read("a.fits").beam
    assert_allclose([beam.fwhm, beam.ratio], [3.6, 0.5])
    assert command("restore", "a.fits", *QUICK, "-o", "b.fits")[0] == 0
    assert read("b.fits").beam is None


def test_a_ccd_frame_is_restored_with_its_own_psf(command):
    frame = CCDData(IMAGE, unit="adu", psf=DATA.psf)
    frame.write("a.fits")
    assert command("restore", "a.fits", *QUICK, "-o", "b.npy")[0] == 0
    wanted = deflou.restore(IMAGE, DATA.psf, prior="gaussian", noise="white").image
    assert_array_equal(np.load("b.npy"), wanted)
    assert_array_equal(deflou.restore(frame, prior="gaussian", noise="white").image.value, wanted)


def test_rubins_extensions_are_known_by_their_type():
    planes = {"IMAGE": IMAGE, "MASK": np.int32(IMAGE > 150), "VARIANCE": abs(IMAGE)}
    cards = (fits.Header({"EXTTYPE": kind, "MP_BAD": 0}) for kind in planes)
    save(None, {}, *map(fits.ImageHDU, planes.values(), cards, strict=True))
    found = read("a.fits")
    assert_array_equal([found.data, found.mask, found.uncertainty["variance"]], [*planes.values()])


def test_the_bands_own_unit_sets_the_law_and_the_maps_unit(command):
    frequencies = [100, 217] * units.GHz
    law = units.thermodynamic_temperature(frequencies, 2.7255 * units.K)
    kelvin = 1e-6 * np.stack([DATA.image, deflou.simulate((32, 36), PSF, scene=DATA.truth).image])
    save(kelvin * units.K.to("MJy/sr", 1, law)[:, None, None], {"BUNIT": "MJy/sr"})
    sky = ("--frequencies", "100,217", "--component", "cmb", "--prior", "diffuse")
    assert command("separate", "a.fits", "--psf", PSF, *sky, "-o", "b.fits")[0] == 0
    found = read("b.fits")
    assert_allclose(units.Unit(found.unit).to("K", found.data.mean()), kelvin.mean(), rtol=0.02)
