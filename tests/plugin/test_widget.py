import os
import pkgutil
from importlib.resources import files
from threading import Event

import numpy as np
import pytest
from napari.components import ViewerModel
from npe2 import PluginManifest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import QEventLoop
from qtpy.QtWidgets import QApplication

import deflou
from deflou.core.progress import track
from deflou.napari import layers

DATA = deflou.simulate((40, 48), "gaussian:fwhm=3", noise_std=2)


@pytest.fixture(scope="module")
def application():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    return QApplication.instance() or QApplication([])


@pytest.fixture
def widget(application):
    """The widget that the manifest names, on a viewer without a canvas, which needs OpenGL."""
    manifest = PluginManifest.from_file(files("deflou.napari") / "napari.yaml")
    (command,) = manifest.contributions.commands
    assert manifest.contributions.widgets[0].command == command.id
    return pkgutil.resolve_name(command.python_name)(ViewerModel())


def choose(widget, kind):
    widget.kind.setCurrentIndex(widget.kind.findData(kind))


def wait(widget):
    while widget.worker is not None:
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def restore(widget):
    widget.button.click()
    wait(widget)
    return widget.told.toPlainText()


def test_the_result_and_its_std_lie_where_the_image_does(widget):
    placed = {"scale": (0.2, 0.2), "translate": (5, 7), "units": ("um", "um")}
    source = widget.viewer.add_image(DATA.image, name="cells", colormap="green", **placed)
    widget.viewer.add_image(DATA.psf, name="bead", units=placed["units"], scale=placed["scale"])
    widget.psf.setCurrentText("bead")
    wanted = deflou.restore(DATA.image, DATA.psf)
    assert restore(widget).endswith(wanted.check().verdict)
    for name, values in (("cells restored", wanted.image), ("cells std", wanted.std)):
        layer = widget.viewer.layers[name]
        assert_array_equal(layer.data, values)
        assert_allclose(layer.data_to_world((3, 4)), source.data_to_world((3, 4)))
        assert layer.units == source.units
    assert widget.viewer.layers["cells restored"].colormap.name == "green"
    assert (widget.image.currentText(), widget.psf.currentText()) == ("cells", "bead")


def test_a_microscopes_psf_takes_the_voxel_from_the_layer(widget):
    psf = deflou.psf.Confocal(na=1.2, index=1.333, wavelength=520, pixel=100, step=300)
    stack = deflou.simulate((6, 24, 24), psf, scene="fibres", photon_noise=True).image
    widget.viewer.add_image(stack, scale=(300, 100, 100), units=("nm",) * 3)
    choose(widget, "confocal")
    assert restore(widget) == "Fill in: Numerical aperture; Immersion index; Emission, nm."
    for key, value in {"na": 1.2, "index": 1.333, "wavelength": 520}.items():
        widget.optics[key].setValue(value)
    restore(widget)
    assert_array_equal(widget.viewer.layers[-1].data, deflou.restore(stack, psf).image)


@pytest.mark.parametrize(
    ("options", "axis"), [({"axis_labels": ("time", "y", "x")}, 0), ({"rgb": True}, 2)]
)
def test_frames_and_colours_are_not_blurred_together(widget, options, axis):
    stack = np.stack([DATA.image, DATA.image[::-1], 2 * DATA.image], axis)
    widget.viewer.add_image(stack, **options)
    choose(widget, "formula")
    widget.formula.setText("gaussian:fwhm=3")
    restore(widget)
    wanted = deflou.restore(stack, "gaussian:fwhm=3", channel_axis=axis).image
    assert_array_equal(widget.viewer.layers[-1].data, wanted)


def test_a_run_shows_its_progress_and_can_be_cancelled(widget, monkeypatch):
    steps = []

    def slow(*_):
        for step in track(range(100), "Tiles"):
            steps.append(step)
            reported.wait()

    reported = Event()
    monkeypatch.setattr(layers, "restored", slow)
    widget.viewer.add_image(DATA.image)
    choose(widget, "none")
    widget.button.click()
    while widget.bar.format() != "Tiles":
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    assert widget.button.text() == "Cancel"
    widget.button.click()
    reported.set()
    wait(widget)
    assert steps == [0] and len(widget.viewer.layers) == 1
    assert (widget.told.toPlainText(), widget.button.text()) == ("Cancelled.", "Restore")


def test_mistakes_are_told_as_text_and_the_lists_follow_the_layers(widget):
    assert restore(widget) == "Open an image first."
    layer = widget.viewer.add_image(DATA.image)
    widget.viewer.add_points([[1, 2]])
    assert "another layer" in restore(widget)
    choose(widget, "formula")
    widget.formula.setText("<b>bold</b>")
    assert "<b>bold</b>" in restore(widget)
    layer.name = "renamed"
    assert (widget.image.count(), widget.image.currentText()) == (1, "renamed")
    widget.viewer.layers.remove(layer)
    assert widget.image.count() == 0
