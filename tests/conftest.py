import sys

import pytest
from hypothesis import settings

from deflou.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("quick")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line; returns the status, the output and the errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["deflou", *map(str, arguments)])
        try:
            main()
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
