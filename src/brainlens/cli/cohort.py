"""The commands for many studies: in a terminal, and in a web page."""

import signal
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import brainlens
from brainlens.cli import printing
from brainlens.cli.options import DicomSeg, Force, Out

if TYPE_CHECKING:
    from brainlens.cohort.run import Cohort
    from brainlens.results.table import Row

Jobs = Annotated[int | None, Option("--jobs", "-j", min=1, help="How many cores to use.")]
_TASKS_HELP = "Only these, joined by commas: anatomy, glioma, stroke, tumor, compare."
_WRITE_HELP = "Save the series as a CSV to correct. It holds patients' IDs and paths."


def run(
    folder: Annotated[Path, Argument(help="A BIDS data set, or a folder or zip of studies.")],
    out: Out,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the plan.")] = False,
    tasks: Annotated[list[str] | None, Option(help=_TASKS_HELP)] = None,
    jobs: Jobs = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    model: Annotated[list[Path] | None, Option(help="A model in place of a shipped one.")] = None,
    write: Annotated[Path | None, Option(help=_WRITE_HELP)] = None,
    series: Annotated[Path | None, Option(help="A corrected file from --write.")] = None,
    force: Force = False,
    dicom_seg: DicomSeg = False,
) -> None:
    """Measure a whole cohort. The same command resumes an interrupted run."""
    cohort = brainlens.run(
        folder,
        out,
        tasks=tasks,
        jobs=jobs,
        scheduler=scheduler,
        dry_run=dry_run,
        model=model,
        series=series,
        write=write,
        force=force,
        dicom_seg=dicom_seg,
        progress=_print_progress,
    )
    if dry_run:
        print(_plan_text(cohort))
        return
    print(_outcome_text(cohort, out))
    if cohort.table_error:
        printing.error(cohort.table_error)
    failed = cohort.table_error or any(x.standing in ("error", "fail") for x in cohort.rows)
    raise typer.Exit(int(bool(failed)) if any(row.records for row in cohort.rows) else 2)


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    browser: Annotated[bool, Option(help="Open the page in a web browser.")] = True,
    limit_gb: Annotated[float, Option(min=0, help="The most that one upload may hold.")] = 4,
    jobs: Jobs = None,
) -> None:
    """Measure scans in a web page that only this computer can reach."""
    # Ending as on Ctrl-C deletes the temporary folder.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    brainlens.serve(port=port, browser=browser, limit_gb=limit_gb, jobs=jobs)


def _print_progress(done: int, total: int, row: "Row") -> None:
    print(f"[{done}/{total}] {row.case}: {row.standing}", file=sys.stderr, flush=True)


def _plan_text(cohort: "Cohort") -> str:
    lines = []
    for case in cohort.cases:
        todo = ", ".join(cohort.todo[case.name])
        lines.append(f"{case.name}: {case.problem or todo or 'done'}")
        lines += (f"  {doubt}" for doubt in case.doubts)
        lines += (f"  {visit.name}" for visit in case.visits)
        lines += (
            f"  {one.sequence or '-':<9}  {case.title_of(one)}  {one.description}".rstrip()
            for one in case.series
            if not one.error
        )
    studies = [case for case in cohort.cases if not case.visits]
    counts = {
        "Subjects": len({case.subject for case in cohort.cases}),
        "Studies": len(studies),
        "Comparisons": len(cohort.cases) - len(studies),
        "Cases to do": sum(bool(cohort.todo[case.name]) for case in cohort.cases),
    }
    return "\n".join(
        [*lines, " ".join(f"{name}: {n}." for name, n in counts.items()), *_hint(cohort)]
    )


def _outcome_text(cohort: "Cohort", out: Path) -> str:
    failed = [row for row in cohort.rows if row.standing in ("error", "fail")]
    counts = Counter(row.standing for row in cohort.rows)
    skipped = sum(not cohort.todo[case.name] and not case.problem for case in cohort.cases)
    return "\n".join(
        [
            *(f"{row.case}: {row.standing}. {' '.join(row.reasons)}" for row in failed),
            ", ".join(f"{counts[x]} {x}" for x in ("pass", "check", "fail", "error"))
            + (f". Already done: {skipped}." if skipped else "."),
            *_hint(cohort),
            f"Overview  {out / 'index.html'}",
            f"Table     {out / 'measurements.csv'}",
        ]
    )


def _hint(cohort: "Cohort") -> list[str]:
    hidden = any(case.private for case in cohort.cases)
    return ["Patients have pseudonyms. --write FILE saves who is who, and where."] * hidden
