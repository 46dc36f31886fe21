"""Carry out a command's work, on one file or on many, and say how it went."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from deflou.cli import terminal
from deflou.cli.options import Results
from deflou.core.errors import InputError, require_count
from deflou.core.progress import track
from deflou.core.remarks import collecting
from deflou.io.formats import split_hdu
from deflou.pipeline import batch, sixteen_bits
from deflou.pipeline.outcome import Outcome
from deflou.pipeline.outputs import Outputs
from deflou.pipeline.restore_files import Restorer, Targets

_MISTAKES = (InputError, OSError, MemoryError)
Work = Callable[[Outputs], Outcome]


def run(work: Work, results: Results) -> None:
    """Do the work, and print its outcome."""
    outputs = _outputs(results)
    with terminal.progress_bars():
        outcome = _carried_out(work, outputs)
    if results.json:
        terminal.print_json(outcome.as_json())
    else:
        terminal.show(outcome, results.verbose)


def run_one(
    restorer: Restorer, name: str, targets: Targets, results: Results, clip: bool, uint16: bool
) -> None:
    """Restore one image into files."""

    def work(outputs: Outputs) -> Outcome:
        outcome = restorer.run(name, targets, replace(outputs, clip=clip, uint16=uint16))
        if uint16:
            _in_sixteen_bits([outcome])
        return outcome

    run(work, results)


def run_each(
    restorer: Restorer,
    names: Sequence[str],
    folders: Targets,
    results: Results,
    clip: bool,
    uint16: bool,
) -> None:
    """Restore into `folders`, under the inputs' names. A bad file does not stop the others."""
    names = batch.images_in(names, restorer.inputs)
    files = batch.output_names(names, as_tiff=uint16)
    needed = [folder for folder in (*folders.paths, results.report) if folder]
    batch.require_folders(needed)
    shared = replace(_outputs(results), clip=clip, uint16=uint16, inputs=names)
    for folder in needed:
        folder.mkdir(exist_ok=True)
    done: dict[str, Outcome | str] = {}
    with terminal.progress_bars():
        for name, file in track(list(zip(names, files, strict=True)), "Files"):
            if batch.is_done(name, done.values()):
                continue
            report = results.report and results.report / f"{file}.html"
            work = partial(restorer.run, name, batch.targets_in(folders, file))
            others = set(names) - {name}
            command = [word for word in shared.command if word not in others]
            outputs = replace(shared, report=report, command=command, written=[])
            try:
                done[name] = _carried_out(work, outputs)
            except _MISTAKES as error:
                names_its_file = str(split_hdu(name)[0]) in str(error)
                terminal.complain(error if names_its_file else f"{name}: {error}")
                done[name] = str(error)
        if uint16:
            _in_sixteen_bits([each for each in done.values() if isinstance(each, Outcome)])
    if results.json:
        terminal.print_json([{"input": name} | _as_json(each) for name, each in done.items()])
    else:
        terminal.show_batch(done, needed, results.verbose)
    if failed := sum(isinstance(each, str) for each in done.values()):
        raise InputError(f"{failed} of {len(done)} files failed")


def _in_sixteen_bits(outcomes: Sequence[Outcome]) -> None:
    note = sixteen_bits.convert([outcome.image for outcome in outcomes if outcome.image])
    for outcome in outcomes:
        outcome.notes.append(note)


def _outputs(results: Results) -> Outputs:
    require_count("--seed", results.seed, 0)
    return Outputs(results.overwrite, results.report, ["deflou", *sys.argv[1:]])


def _carried_out(work: Work, outputs: Outputs) -> Outcome:
    with collecting() as remarks:
        outcome = work(outputs)
    outcome.notes += remarks
    return outcome


def _as_json(result: Outcome | str) -> dict[str, object]:
    return result.as_json() if isinstance(result, Outcome) else {"error": result}
