"""The command line: arguments, messages and exit codes."""

from deflou.cli.commands import main

__all__ = ["main"]
