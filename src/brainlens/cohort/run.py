"""`run`: every task that a cohort's scans allow."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from brainlens.cohort.derivatives import write_derivatives
from brainlens.cohort.files import is_bids, open_top
from brainlens.cohort.page import write_page
from brainlens.cohort.paragraph import write_methods
from brainlens.cohort.plan import Case, make_plan, series_rows
from brainlens.cohort.search import Index, find_series, save_index
from brainlens.cohort.state import Settings, State
from brainlens.cohort.tables import participant_facts
from brainlens.cohort.tasks import chosen_tasks, other_models
from brainlens.cohort.work import work
from brainlens.cohort.workers import open_workers
from brainlens.errors import BrainlensError, InputError
from brainlens.io.corrections import Corrections, check_unwritten, read_corrections
from brainlens.io.tables import write_table
from brainlens.io.zips import is_zip
from brainlens.models.model import ModelSource
from brainlens.results.ledger import read_ledger
from brainlens.results.table import Row, case_row, read_rows, write_measurements

Progress = Callable[[int, int, Row], None]
_LOST = "Its worker stopped without an answer, perhaps for lack of memory."

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Cohort:
    """A cohort's cases, the tasks that each still needed, and after a run their rows."""

    out: Path
    cases: list[Case]
    todo: dict[str, list[str]]
    rows: list[Row] = field(default_factory=list)
    table_error: str | None = None  # Why `measurements.csv` could not be written.
    dicom_index: Index = field(default_factory=dict)  # What a dry run did not save.

    @property
    def measurements(self) -> dict[str, dict[str, Any]]:
        """Each case's row of `measurements.csv`."""
        return {row.case: row.cells() for row in self.rows}

    def __repr__(self) -> str:
        return f"Cohort({len(self.cases)} cases in {self.out})"


def run(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    tasks: str | Iterable[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    model: ModelSource | Iterable[ModelSource] | None = None,
    series: str | os.PathLike[str] | Corrections | None = None,
    write: str | os.PathLike[str] | None = None,
    force: bool = False,
    dicom_seg: bool = False,
    progress: Progress | None = None,
) -> Cohort:
    """Measure all studies in a folder or zip into `out`, and compare each patient's visits.

    A bad study does not stop the rest, and what an earlier run finished is skipped. `jobs` is
    the number of cores, and `scheduler` the address of a Dask scheduler. `write` saves a
    `series.csv`, which can be corrected and given back as `series`. `progress` is called with
    the number of cases done, the number to do, and the last one's row.
    """
    root, out = Path(folder).resolve(), Path(out).resolve()
    _check(root, out, jobs)
    check_unwritten(write)
    names = chosen_tasks(tasks)
    settings = Settings(names, other_models(model, names), force, dicom_seg)
    rows = read_corrections(Path(series)) if isinstance(series, str | os.PathLike) else series or {}
    workers = partial(open_workers, cores=jobs, scheduler=scheduler)

    def spread(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        if not items:
            return []
        with workers(len(items)) as pool:
            futures = [pool.submit(function, item) for item in items]
            return [_answer(future, {"error": _LOST}) for future in futures]

    with open_top(root) as top:
        found, index = find_series(root, top, out, spread)
    with _alone_in(out, needed=bool(found) and not dry_run):
        earlier = {x.name: ledger for x in sorted(out.glob("*")) if (ledger := read_ledger(x))}
        with open_top(root) as top:
            cases, bids = make_plan(root, top, out, found, earlier, rows), is_bids(top)
            participants = participant_facts(top, _spellings(cases))
        if not cases:
            raise InputError(f"{folder} holds no DICOM, NIfTI, MGZ, NRRD, MHA or picture.")
        if write:
            write_table(Path(write), series_rows(root, cases))
        state = State(root, out, earlier, settings)
        todo = {case.name: state.review(case, participants[case.subject]) for case in cases}
        asked = [x for x in cases if not x.tasks or any(state.asks_for(x, t) for t in x.tasks)]
        if not asked:
            raise InputError(f"No study in {folder} allows {' or '.join(names)}.")
        if dry_run:
            return Cohort(out, asked, todo, dicom_index=index)

        for reading in dict.fromkeys(case.reading for case in asked if case.reading):
            log.warning(reading)
        save_index(out, index)
        state.retire_others(cases)
        for name in dict.fromkeys([*(x.name for x in asked), *earlier]):
            state.save(name)
        for count, case in enumerate(_work_off(asked, todo, state, workers), 1):
            if progress and (row := case_row(out / case.name)):
                progress(count, sum(map(bool, todo.values())), row)
        return _summed_up(Cohort(out, asked, todo), settings, bids=bids)


def _check(root: Path, out: Path, jobs: int | None) -> None:
    if not root.is_dir() and not is_zip(root):
        raise InputError(f"{root} {'is no folder or zip' if root.exists() else 'does not exist'}.")
    if root.is_relative_to(out):
        raise InputError("The results need a folder of their own, which does not hold the scans.")
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be 1 or more.")


@contextmanager
def _alone_in(out: Path, *, needed: bool) -> Iterator[None]:
    if not needed:
        yield
        return
    import filelock

    out.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(out / ".run.lock", timeout=0):
            yield
    except filelock.Timeout as error:
        raise BrainlensError(f"Another run is at work in {out}.") from error


def _spellings(cases: list[Case]) -> dict[str, list[str]]:
    """The ids that `participants.tsv` may have for each subject."""
    ids = {case.subject: [case.subject] for case in cases}
    for case in cases:
        ids[case.subject] += {one.patient_id for one in case.series if one.patient_id}
    return ids


def _work_off(
    cases: list[Case], todo: dict[str, list[str]], state: State, workers: Callable[[int], Any]
) -> Iterator[Case]:
    """Studies first, and then the comparisons, which read their results."""
    if not any(todo.values()):
        return
    with workers(sum(map(bool, todo.values()))) as pool:
        yield from _finished([case for case in cases if not case.visits], todo, state, pool)
        comparisons = [case for case in cases if case.visits]
        for case in comparisons:
            todo[case.name] = state.review(case, state.ledgers[case.name].participant)
        yield from _finished(comparisons, todo, state, pool)


def _finished(
    cases: list[Case], todo: dict[str, list[str]], state: State, pool: Executor
) -> Iterator[Case]:
    running = {}
    for case in (case for case in cases if todo[case.name]):
        if job := state.job(case, todo[case.name]):
            running[pool.submit(work, job)] = case
        else:
            yield case
    for future in as_completed(running):
        case = running.pop(future)
        state.record(case, _answer(future, dict.fromkeys(todo[case.name], _LOST)))
        yield case


def _answer(future: Future[Any], if_lost: dict[str, str]) -> dict[str, Any]:
    try:
        return future.result()
    except Exception:  # Jobs catch their own errors, so this is the worker's or the network's.
        return if_lost


def _summed_up(cohort: Cohort, settings: Settings, *, bids: bool) -> Cohort:
    out, rows = cohort.out, read_rows(cohort.out)
    write_page(out, rows)
    dicom = any(one.kind == "dicom" for case in cohort.cases for one in case.series)
    write_methods(out, rows, settings.models, bids=bids, dicom=dicom)
    if bids:
        write_derivatives(out, cohort.cases, rows)
    table_error = None
    try:
        write_measurements(out, rows)
    except BrainlensError as error:
        table_error = str(error)
    names = {case.name for case in cohort.cases}
    return Cohort(out, cohort.cases, cohort.todo, [x for x in rows if x.case in names], table_error)
