"""What the tests and the docstrings' examples share."""

import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def on_one_thread(request, monkeypatch):
    """Tests already run side by side, where idle threads would spin on each other's cores."""
    threads = 2 if request.node.get_closest_marker("threaded") else 1
    monkeypatch.setenv("DEFLOU_THREADS", str(threads))
