import os
import subprocess
import sys

import pytest

# The guard ends the process before the library can load with its telemetry on.
GUARD = """
import os, sys

class Guard:
    def find_spec(name, *rest):
        if name == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(3)

sys.meta_path.insert(0, Guard)
import deflou

def work():
    deflou.restore(deflou.simulate((32, 32), "airy:fwhm=3").image, "airy:fwhm=3", prior="learned")
    return "onnxruntime" in sys.modules
"""
HERE_THEN_FORK = """
import signal
assert work()
if os.fork() == 0:
    signal.alarm(20)
    sys.exit()
assert os.wait()[1] == 0
"""
IN_A_WORKER = """
if __name__ == "__main__":
    import multiprocessing
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(work).get(60)
"""


@pytest.mark.parametrize("use", [HERE_THEN_FORK, IN_A_WORKER], ids=["here", "worker"])
def test_the_network_runs_without_telemetry(use, tmp_path):
    script, home = tmp_path / "script.py", tmp_path / "home"
    script.write_text(GUARD + use)
    home.mkdir()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, script], env=kept | {"HOME": str(home)}, check=True)
    assert not list(home.iterdir())
