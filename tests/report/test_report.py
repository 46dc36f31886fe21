import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

import deflou

NAME = "<img src=x onerror=\"document.title='run'\">&.npy"
DATA = deflou.simulate((48, 56), "gaussian:fwhm=3", noise_std=2)
PROBE = """<script>onload = () => {
  for (const [name, value] of [['.split', 20], ['.zoom', 2]]) {
    document.querySelector(name).value = value;
    document.querySelector(name).dispatchEvent(new Event('input', { bubbles: true }));
  }
  const [stack, image] = ['.stack', '.before img'].map(x => document.querySelector(x));
  const left = image.getBoundingClientRect().left;
  stack.dispatchEvent(new PointerEvent('pointermove', { buttons: 1, movementX: 30 }));
  document.body.dataset.found = JSON.stringify({
    title: document.title, heading: document.querySelector('h1').textContent,
    clip: getComputedStyle(document.querySelector('.before')).clipPath,
    zoom: image.getBoundingClientRect().width / stack.getBoundingClientRect().width,
    dragged: image.getBoundingClientRect().left - left,
    widths: [...document.images].map(image => image.naturalWidth),
    fetched: performance.getEntriesByType('resource').length,
    overflow: document.documentElement.scrollWidth > innerWidth,
  });
}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_in_a_browser_and_names_stay_text(command, tmp_path):
    np.save(NAME, DATA.image)
    assert (
        command("restore", NAME, "--psf", "gaussian:fwhm=3", "-o", "b.npy", "--report", "r.html")[0]
        == 0
    )
    Path("probe.html").write_text(Path("r.html").read_text() + PROBE)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    line = ["chromium", *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    page = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search('data-found="([^"]*)"', page)[1]))
    assert found["title"] == found["heading"] == f"Restoration of {NAME}"
    assert "80%" in found["clip"] and len(found["widths"]) == 7 and all(found["widths"])
    assert [found["zoom"], found["dragged"]] == pytest.approx([4, 30], abs=0.1)
    assert not found["fetched"] and not found["overflow"]
    assert all(text in page for text in ("residual is", "Choice of noise", "deflou restore"))


@pytest.mark.parametrize(
    ("line", "heading"),
    [
        ("restore volume.npy --psf gaussian:fwhm=2 --prior gaussian -o b.npy", "xz view"),
        ("restore volume.npy --channel-axis 0 --psf gaussian:fwhm=2 -o b.npy", "central"),
        ("restore line.npy --psf gaussian:fwhm=2 -o b.npy", "Before and after"),
        (
            "select a.npy --psf gaussian:fwhm=3 --prior powerlaw --boundary periodic",
            "The best model",
        ),
        ("compare a.npy a.npy", "The divergence is 0"),
        ("check a.npy", "Structure is left"),
        (
            "separate a.npy --psf gaussian:fwhm=3 --component cmb --frequencies 90 -o b.fits",
            "Components",
        ),
    ],
)
def test_every_command_writes_its_report(command, line, heading):
    np.save("a.npy", DATA.image)
    np.save("line.npy", DATA.image.ravel())
    np.save("volume.npy", DATA.image.reshape(4, 12, 56))
    assert command(*line.split(), "--report", "r.html")[0] == 0
    assert heading in Path("r.html").read_text()


def test_a_stack_is_shown_from_above_and_beside_to_scale_and_not_burnt_out(command):
    psf = "widefield:na=1.3,wavelength=520,pixel=100,step=300"
    stack = deflou.simulate((10, 40, 60), psf, scene="fibres", photon_noise=True).image
    stated = {"axes": "ZYX", "unit": "nm", "spacing": 300}
    tifffile.imwrite(
        "a.tif", np.float32(stack), imagej=True, resolution=(0.01, 0.01), metadata=stated
    )
    assert command("restore", "a.tif", "--psf", psf, "-o", "b.tif", "--report", "r.html")[0] == 0
    page = Path("r.html").read_text()
    aspects = [float(x) for x in re.findall(r'style="--aspect: ([\d.]+)', page)]
    assert aspects == pytest.approx([60 / 40, 60 / 30])
    sources = re.findall(r'alt="restored" src="data:image/png;base64,([^"]*)', page)
    views = [imagecodecs.png_decode(base64.b64decode(each))[..., 0] for each in sources]
    assert [view.shape for view in views] == [(40, 60), (10, 60)]
    assert all(np.mean(view == 255) < 0.01 and view.max() > 250 for view in views)


def test_colours_share_a_view_and_other_channels_have_one_each():
    stack = np.stack([DATA.image, 0.01 * DATA.image, DATA.image])
    for values, axis, views in ((stack, 0, 3), (stack.T, 2, 1)):
        result = deflou.restore(values, "gaussian:fwhm=3", prior="gaussian", channel_axis=axis)
        assert html.unescape(result._repr_html_()).count('<figure class="slider"') == views


def test_results_show_themselves_in_a_notebook():
    result = deflou.restore(DATA.image, DATA.psf)
    shown = {
        "Uncertainty": result,
        "Choice of noise": result.selection,
        "residual": result.check(),
        "divergence": deflou.compare(DATA.image, DATA.truth),
    }
    for text, value in shown.items():
        assert text in value._repr_html_()
