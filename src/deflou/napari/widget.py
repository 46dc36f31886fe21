"""The dock widget: pick an image layer and a PSF, and get the result as layers."""

from dataclasses import replace
from functools import partial

from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QLineEdit,
    QPlainTextEdit,
    QProgressBar,
    QPushButton,
    QWidget,
)

from deflou.core.errors import InputError
from deflou.io import ImageFile
from deflou.io.units import Step
from deflou.napari import layers
from deflou.napari.worker import Worker

#: What the list of PSFs shows, and the word that each entry stands for.
_KINDS = {
    "a layer": "layer",
    "widefield microscope": "widefield",
    "confocal microscope": "confocal",
    "Gaussian, fitted": "gaussian",
    "from beads or stars": "stars",
    "a formula": "formula",
    "none: denoise": "none",
}
#: The label, the largest value and the decimals of each of a microscope's numbers.
_OPTICS = {
    "na": ("Numerical aperture", 2, 2),
    "index": ("Immersion index", 2, 3),
    "wavelength": ("Emission, nm", 5000, 0),
    "pixel": ("Pixel size, nm", 1e5, 2),
    "step": ("Plane distance, nm", 1e6, 1),
}


class RestoreWidget(QWidget):
    """A form whose rows follow the kind of PSF."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.worker: Worker | None = None
        self.image, self.kind, self.psf = QComboBox(), QComboBox(), QComboBox()
        for text, word in _KINDS.items():
            self.kind.addItem(text, word)
        self.has_depth = QCheckBox("The axis before y is depth")
        self.formula = QLineEdit(placeholderText="moffat:fwhm=3")
        self.optics = {key: _number_box(top, places) for key, (_, top, places) in _OPTICS.items()}
        self.button = QPushButton("Restore")
        self.bar = QProgressBar()
        self.told = QPlainTextEdit(readOnly=True)
        self.form = self._laid_out()

        self.image.currentIndexChanged.connect(self._take_from_layer)
        self.kind.currentIndexChanged.connect(self._show_rows)
        self.has_depth.toggled.connect(self._show_rows)
        self.button.clicked.connect(self._start_or_cancel)
        events = self.viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            event.connect(self._list_layers)
        self._list_layers()
        self._show_rows()

    def _laid_out(self) -> QFormLayout:
        form = QFormLayout(self)
        form.addRow("Image", self.image)
        form.addRow(self.has_depth)
        form.addRow("PSF", self.kind)
        form.addRow("PSF layer", self.psf)
        form.addRow("Formula", self.formula)
        for key, box in self.optics.items():
            form.addRow(_OPTICS[key][0], box)
        for widget in (self.button, self.bar, self.told):
            form.addRow(widget)
        self.bar.setAlignment(Qt.AlignmentFlag.AlignCenter)
        return form

    def _list_layers(self) -> None:
        """Change only the entries that must change, so that the choices stay."""
        present = [layer for layer in self.viewer.layers if isinstance(layer, Image)]
        for box in (self.image, self.psf):
            for row in reversed(range(box.count())):
                if box.itemData(row) in present:
                    box.setItemText(row, box.itemData(row).name)
                else:
                    box.removeItem(row)
            listed = [box.itemData(row) for row in range(box.count())]
            for layer in present:
                if layer not in listed:
                    box.addItem(layer.name, layer)

    def _take_from_layer(self) -> None:
        if (layer := self.image.currentData()) is not None:
            self.has_depth.setChecked(layers.may_have_depth(layer))
            steps = layers.steps_of(layer)
            for key, letter in (("pixel", "X"), ("step", "Z")):
                size, unit = steps.get(letter, (0.0, ""))
                self.optics[key].setValue(1000 * size if unit == "um" else 0)
        self._show_rows()

    def _show_rows(self) -> None:
        layer, kind = self.image.currentData(), self.kind.currentData()
        self.form.setRowVisible(self.has_depth, layer is not None and layer.ndim > 2)
        self.form.setRowVisible(self.psf, kind == "layer")
        self.form.setRowVisible(self.formula, kind == "formula")
        for key, box in self.optics.items():
            self.form.setRowVisible(box, key in self._optics_needed())
        self.form.setRowVisible(self.bar, self.worker is not None)
        self.button.setText("Restore" if self.worker is None else "Cancel")

    def _optics_needed(self) -> list[str]:
        if self.kind.currentData() not in ("widefield", "confocal"):
            return []
        return [key for key in _OPTICS if key != "step" or self.has_depth.isChecked()]

    def _start_or_cancel(self) -> None:
        if self.worker is not None:
            self.worker.cancel()
            self.told.setPlainText("Stopping...")
            return
        try:
            image, psf = self._chosen()
        except InputError as error:
            self.told.setPlainText(str(error))
            return
        self._source: Image = self.image.currentData()
        self.worker = Worker(partial(layers.restored, image, psf))
        self.worker.progressed.connect(self._show_progress)
        self.worker.ended.connect(self._finish)
        self.told.clear()
        self._show_progress("Starting", 0, 1)
        self._show_rows()
        self.worker.start()

    def _chosen(self) -> tuple[ImageFile, ImageFile | str]:
        """Return the image and its PSF, as the form has them."""
        layer, kind = self.image.currentData(), self.kind.currentData()
        if layer is None:
            raise InputError("Open an image first.")
        has_depth = self.has_depth.isChecked()
        image = layers.file_of(layer, has_depth)
        if kind == "layer":
            if self.psf.currentData() is layer:
                raise InputError("Choose another layer as the PSF, or another kind of PSF.")
            return image, layers.file_of(self.psf.currentData(), has_depth)
        if self._optics_needed():
            return self._with_optics(image, kind)
        return image, self.formula.text().strip() if kind == "formula" else kind

    def _with_optics(self, image: ImageFile, kind: str) -> tuple[ImageFile, str]:
        """The form gives the pixel's width, and the layer the ratio of its sides."""
        values = {key: self.optics[key].value() for key in self._optics_needed()}
        if missing := [_OPTICS[key][0] for key, value in values.items() if not value]:
            raise InputError(f"Fill in: {'; '.join(missing)}.")
        width = values.pop("pixel") / 1000
        height = width * image.steps["Y"].size / image.steps["X"].size
        steps = {"Y": Step(height, "um"), "X": Step(width, "um")}
        numbers = ",".join(f"{key}={value:g}" for key, value in values.items())
        return replace(image, steps=steps), f"{kind}:{numbers}"

    def _show_progress(self, label: str, done: int, total: int) -> None:
        self.bar.setRange(0, total)
        self.bar.setValue(done)
        self.bar.setFormat(label)

    def _finish(self, outcome: layers.Restored | str) -> None:
        self.worker = None
        self._show_rows()
        if isinstance(outcome, str):
            self.told.setPlainText(outcome)
            return
        self.told.setPlainText("\n\n".join(outcome.notes))
        self.viewer.layers.extend(outcome.layers(self._source))


def _number_box(largest: float, decimals: int) -> QDoubleSpinBox:
    """Its least value, 0, shows as not given."""
    box = QDoubleSpinBox(decimals=decimals, maximum=largest)
    box.setSpecialValueText(" ")
    box.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
    return box
