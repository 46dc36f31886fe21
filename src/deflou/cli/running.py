"""Carry out a command's work, on one file or on many, and say how it went."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from deflou.cli import terminal
from deflou.cli.options import Results
from deflou.core.errors import InputError, require_count
from deflou.core.remarks import collecting
from deflou.io.formats import FORMATS, split_hdu, suffix_of
from deflou.pipeline.outcome import Outcome, Outputs
from deflou.pipeline.restore_files import Restorer, Targets

_MISTAKES = (InputError, OSError, MemoryError)
_TEXT_SUFFIXES = (".html", ".json", ".csv", ".ecsv")


def run(work: Callable[[Outputs], Outcome], results: Results, clip: bool = False) -> None:
    """Do the work, and print its outcome."""
    outcome = _carried_out(work, results, clip)
    if results.json:
        terminal.print_json(outcome.as_json())
    else:
        terminal.show(outcome)


def run_each(
    restorer: Restorer, names: Sequence[str], folders: Targets, results: Results, clip: bool
) -> None:
    """Restore into `folders`, under the inputs' names. A bad file does not stop the others."""
    files = [_output_name(name) for name in names]
    if len(set(files)) < len(files):
        raise InputError(f"two inputs would both be written as {max(files, key=files.count)}")
    needed = [folder for folder in (*folders.paths, results.report) if folder]
    for folder in needed:
        if not folder.is_dir() and (suffix_of(folder) or folder.suffix in _TEXT_SUFFIXES):
            raise InputError(f"several images need a folder for their results, got {folder}")
    answers: list[dict[str, object]] = []
    for name, file in zip(names, files, strict=True):
        targets = Targets(
            folders.image / file,
            std=folders.std and folders.std / file,
            model=folders.model and folders.model / f"{file}.json",
            residual=folders.residual and folders.residual / file,
            sources=folders.sources and folders.sources / f"{file}.ecsv",
        )
        work = partial(restorer.run, name, targets)
        own = replace(results, report=results.report and results.report / f"{file}.html")
        try:
            for folder in needed:
                folder.mkdir(exist_ok=True)
            outcome = _carried_out(work, own, clip)
        except _MISTAKES as error:
            names_its_file = str(split_hdu(name)[0]) in str(error)
            terminal.complain(error if names_its_file else f"{name}: {error}")
            answers.append({"input": name, "error": str(error)})
        else:
            answers.append({"input": name} | outcome.as_json())
            if not results.json:
                terminal.show(outcome)
    if results.json:
        terminal.print_json(answers)
    if failed := sum("error" in answer for answer in answers):
        raise InputError(f"{failed} of {len(names)} files failed")


def _carried_out(work: Callable[[Outputs], Outcome], results: Results, clip: bool) -> Outcome:
    require_count("--seed", results.seed, 0)
    command = shlex.join(["deflou", *sys.argv[1:]])
    with terminal.progress_bars(), collecting() as remarks:
        outcome = work(Outputs(results.overwrite, results.report, command, clip))
    outcome.notes += remarks
    return outcome


def _output_name(name: str) -> str:
    """Keep the input's format where it can hold any value."""
    path, hdu = split_hdu(name)
    suffix = suffix_of(path)
    stem = path.name[: len(path.name) - len(suffix)]
    if hdu:
        stem += "_" + hdu.replace("/", "_")
    if suffix and FORMATS[suffix].writable and suffix != ".png":
        return stem + suffix
    return stem + {".fz": ".fits", ".npz": ".npy"}.get(suffix, ".tif")
