"""Time and peak memory of every public function and command, each in a process of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from measuring import duration, table
from PIL import Image

import deflou

PSF = "gaussian:fwhm=3"
SIZES = [
    ((64, 64), "f4"),
    ((512, 512), "f4"),
    ((509, 521), "f8"),
    ((4096, 4096), "f4"),
    ((40, 127, 128), "f4"),
]
CALLS = {
    "restore": "d.restore(x, psf).image",
    "restore, stars": "d.restore(stars, psf).image",
    "restore, PSF from stars": "d.restore(stars, 'stars').image",
    "restore, fitted family": "d.restore(x, 'gaussian').image",
    "restore, blind": "d.restore(x, 'blind').image",
    "restore, 3 x 3 grid": "d.restore(stars, grid).image",
    "combine, of 3": "d.combine(frames, psf).image",
    "restore, gaussian": "d.restore(x, psf, prior='gaussian').image",
    "the same, with std": "d.restore(x, psf, prior='gaussian').std",
    "the same, with check": "d.restore(x, psf, prior='gaussian').check()",
    "select_model": "d.select_model(x, psf, boundary='periodic', priors=['powerlaw', 'white'])",
    "select_psf": "d.select_psf(x, ['gaussian', 'moffat'])",
    "compare": "d.compare(x, stars)",
    "compare_all, of 4": "d.compare_all([x, stars, -x, -stars])",
    "check_residual": "d.check_residual(x, noise_std=1)",
    "entropy": "d.entropy(p)",
    "cross_entropy": "d.cross_entropy(p, q)",
    "kl_divergence": "d.kl_divergence(p, q)",
    "mutual_information": "d.mutual_information(p[:, :2], q[:, :2])",
    "simulate": "d.simulate(x.shape, psf)",
    "read": "d.read('x.tif')",
}
COMMANDS = {
    "restore to TIFF": f"restore x.tif --psf {PSF} -o out.tif",
    "restore to FITS": f"restore x.tif --psf {PSF} -o out.fits",
    "restore a JPEG, blind": "restore x.jpg --psf blind -o out.jpg --clip",
    "combine, of 3": f"combine frames.npy --psf {PSF} -o out.tif",
    "select": f"select x.tif --psf {PSF} --boundary periodic --prior powerlaw --prior white",
    "compare": "compare x.tif stars.tif",
    "check": "check x.tif --std 1",
}
SET_UP = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
import deflou as d, numpy as np, measuring, tifffile
x, stars, psf = tifffile.imread('x.tif'), tifffile.imread('stars.tif'), {PSF!r}
frames = np.load('frames.npy', 'r')
widths = 2.5 + np.add.outer(range(3), range(3)) / 4
nodes = np.array([[d.psf.Gaussian(w).array((6,) * x.ndim) for w in row] for row in widths])
grid = d.psf.Grid(nodes if x.ndim == 2 else nodes[None])
p, q = np.random.default_rng(0).normal(size=(2, min(x.size // 12, {{most}}), 6))
"""
# A child's peak memory starts at its parent's, so a small process starts it.
WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
printed = subprocess.check_output(sys.argv[1:], text=True).split()
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak, *printed[-1:])
"""


def run(arguments, folder, own_time=False):
    line = [sys.executable, "-c", WATCH, sys.executable, *arguments]
    done = subprocess.run(line, cwd=folder, text=True, capture_output=True)
    if "InputError" in done.stderr or "exit status 2" in done.stderr:
        return "refused"
    done.check_returncode()
    elapsed, peak, *last = done.stdout.split()
    return f"{duration(float(last[0] if own_time else elapsed))}, {int(peak) // 1024}"


def call(code, folder):
    set_up = SET_UP.format(most=10**9 if "(p" in code else 0)
    return run(["-c", f"{set_up}\nprint(measuring.seconds(lambda: {code}))"], folder, True)


def folders(root):
    for number, (shape, dtype) in enumerate(SIZES):
        (folder := Path(root) / str(number)).mkdir()
        for name, scene in (("x", "shapes" if len(shape) == 2 else "fibres"), ("stars", "stars")):
            image = deflou.simulate(shape, PSF, scene=scene, noise_std=3).image
            tifffile.imwrite(folder / f"{name}.tif", image.astype(dtype))
        save_others(folder, shape, dtype)
        yield folder


def save_others(folder, shape, dtype):
    """Write three shifted exposures, and a photograph. Those of a volume are refused."""
    truth = deflou.simulate(np.add(shape, 6), "none", scene="stars", noise_std=0).truth
    wholes = (deflou.simulate(truth.shape, PSF, scene=truth, rng=n).image for n in range(3))
    frames = [x[*(slice(3 * n, 3 * n + side) for side in shape)] for n, x in enumerate(wholes)]
    np.save(folder / "frames.npy", np.array(frames, dtype))
    if len(shape) == 2:
        shaken = deflou.simulate(shape, "motion:length=7,angle=30").image
        Image.fromarray(np.uint8(shaken.clip(0, 255))).save(folder / "x.jpg", quality=92)


HEADER = [" x ".join(map(str, shape)) + ", float64" * (dtype == "f8") for shape, dtype in SIZES]


def functions():
    with tempfile.TemporaryDirectory() as root:
        places = list(folders(root))
        table(
            ["Time, peak MiB", *HEADER],
            ([name, *(call(code, f) for f in places)] for name, code in CALLS.items()),
        )


def commands():
    with tempfile.TemporaryDirectory() as root:
        places = list(folders(root))
        lines = (
            (name, ["-m", "deflou", *line.split(), "--overwrite"])
            for name, line in COMMANDS.items()
        )
        table(
            ["Time, peak MiB", *HEADER], ([name, *(run(x, f) for f in places)] for name, x in lines)
        )

        others = {"--help": "--help", "demo": "demo", "simulate, 256²": "simulate -o a.tif"}
        others["restore, 256²"] = f"restore a.tif --psf {PSF} -o b.tif"
        for size in (64, 512, 2048):
            sky = deflou.simulate_sky(size)
            np.save(Path(root) / f"{size}.npy", np.float32(sky.bands))
            np.savetxt(Path(root) / "m.csv", sky.mixing.matrix, delimiter=",")
            psfs = " ".join(f"--psf {psf}" for psf in sky.psfs)
            others[f"separate, 6 x {size}²"] = (
                f"separate {size}.npy {psfs} --mixing m.csv -o {size}.fits"
            )
        table(
            ["Command", "Time, peak MiB"],
            ([name, run(["-m", "deflou", *x.split()], root)] for name, x in others.items()),
        )
