"""Carry out a command's work, on one file or on many, and say how it went."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from deflou.cli import terminal
from deflou.cli.options import Results
from deflou.core.errors import InputError, require_count
from deflou.io.formats import FORMATS, split_hdu, suffix_of
from deflou.pipeline.outcome import Outcome, Outputs

MISTAKES = (InputError, OSError, MemoryError)


def _outputs(results: Results, clip: bool) -> Outputs:
    require_count("--seed", results.seed, 0)
    return Outputs(results.overwrite, results.report, shlex.join(["deflou", *sys.argv[1:]]), clip)


def run(work: Callable[[Outputs], Outcome], results: Results, clip: bool = False) -> None:
    with terminal.progress_bars():
        outcome = work(_outputs(results, clip))
    if results.json:
        terminal.print_json(terminal.as_json(outcome))
    else:
        terminal.show(outcome)


def run_each(
    work: Callable[[str, Path, Path | None, Outputs], Outcome],
    names: Sequence[str],
    folders: tuple[Path, Path | None],
    results: Results,
    clip: bool,
) -> None:
    """Outputs go to `folders` under their inputs' names. A bad file does not stop the others."""
    files = [_output_name(name) for name in names]
    if len(set(files)) < len(files):
        raise InputError(f"two inputs would both be written as {max(files, key=files.count)}")
    for folder in filter(None, (*folders, results.report)):
        if not folder.is_dir() and (suffix_of(folder) or folder.suffix == ".html"):
            raise InputError(f"several images need a folder for their results, got {folder}")
    answers, failed = [], 0
    for name, file in zip(names, files, strict=True):
        own = replace(results, report=results.report and results.report / f"{file}.html")
        try:
            for folder in filter(None, (*folders, results.report)):
                folder.mkdir(exist_ok=True)
            with terminal.progress_bars():
                outcome = work(
                    name, folders[0] / file, folders[1] and folders[1] / file, _outputs(own, clip)
                )
        except MISTAKES as error:
            terminal.complain(
                error if str(split_hdu(name)[0]) in str(error) else f"{name}: {error}"
            )
            answers.append({"input": name, "error": str(error)})
            failed += 1
        else:
            answers.append({"input": name} | terminal.as_json(outcome))
            if not results.json:
                terminal.show(outcome)
    if results.json:
        terminal.print_json(answers)
    if failed:
        raise InputError(f"{failed} of {len(names)} files failed")


def _output_name(name: str) -> str:
    """The input's format is kept where it can hold any value."""
    path, hdu = split_hdu(name)
    suffix = suffix_of(path)
    stem = path.name[: len(path.name) - len(suffix)] + (f"_{hdu}".replace("/", "_") if hdu else "")
    lossless = suffix and FORMATS[suffix][1] and suffix != ".png"
    return stem + (suffix if lossless else {".fz": ".fits", ".npz": ".npy"}.get(suffix, ".tif"))
