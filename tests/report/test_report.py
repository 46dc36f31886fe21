import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import deflou

NAME = "<img src=x onerror=\"document.title='run'\">&.npy"
DATA = deflou.simulate((48, 56), "gaussian:fwhm=3", noise_std=2)
PROBE = """<script>onload = () => {
  const split = document.getElementById('split');
  split.value = 20;
  split.dispatchEvent(new Event('input'));
  document.body.dataset.found = JSON.stringify({
    title: document.title, heading: document.querySelector('h1').textContent,
    clip: getComputedStyle(document.getElementById('before')).clipPath,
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
    assert not found["fetched"] and not found["overflow"]
    assert all(text in page for text in ("residual is", "Choice of noise", "deflou restore"))


@pytest.mark.parametrize(
    ("line", "heading"),
    [
        ("restore volume.npy --psf gaussian:fwhm=2 --prior gaussian -o b.npy", "projected"),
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
