"""Running a task over its cases, and ending with the right status."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import brainlens
from brainlens.cli import printing

if TYPE_CHECKING:
    from brainlens.results.result import Result
    from brainlens.tasks.batch import Saved


def run_cases(
    task: Callable[[Path], "Result"], paths: list[Path], out: Path, *, dicom_seg: bool = False
) -> None:
    from brainlens.tasks.batch import run_each

    finish(run_each(task, paths, out, dicom_seg=dicom_seg), len(paths), out)


def finish(outcomes: Iterable["Saved | brainlens.BrainlensError"], count: int, out: Path) -> None:
    """Print each outcome, write the table, and exit."""
    from brainlens.results.table import write_measurements
    from brainlens.tasks.batch import Saved

    saved = measured = 0
    for number, outcome in enumerate(outcomes, 1):
        if count > 1:
            print(f"[{number}/{count}]", file=sys.stderr)
        if isinstance(outcome, Saved):
            print(printing.result_text(outcome.result, outcome.folder), flush=True)
            saved += 1
            measured += outcome.result.quality.verdict != "fail"
        else:
            printing.error(outcome)
    if not saved:
        raise typer.Exit(2)
    try:
        write_measurements(out)
    except brainlens.BrainlensError as error:
        printing.error(error)
        raise typer.Exit(1) from error
    raise typer.Exit(int(measured < count))
