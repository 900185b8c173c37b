"""What a worker does: one case's tasks, from its files to its folder."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from brainlens.cohort.files import digest, without_name
from brainlens.cohort.search import Found
from brainlens.cohort.tasks import task_function
from brainlens.errors import BrainlensError, InputError
from brainlens.io.dicom import sort_dicom
from brainlens.io.scans import dicom_headers
from brainlens.io.series import Selection, Series
from brainlens.models.model import Model, open_model
from brainlens.results.folders import read_records

if TYPE_CHECKING:
    from brainlens.results.result import Result


@dataclass(frozen=True)
class Job:
    folder: Path
    tasks: dict[str, list[Found]]  # For a comparison, the baseline's series.
    models: dict[str, tuple[Path, str]]  # The folder and digest of those not shipped.
    force: bool
    dicom_seg: bool
    visits: list[Path] = field(default_factory=list)
    compared: str = ""
    left_out: list[str] = field(default_factory=list)


def work(job: Job) -> dict[str, str | None]:
    """Each task's error, or None. No message holds an input's path."""
    errors: dict[str, str | None] = {}
    for task, series in job.tasks.items():
        try:
            for unfinished in job.folder.glob(".[0-9]*.*"):
                unfinished.unlink()
            name = job.visits[0].name if job.visits else job.folder.name
            with _opened(name, series) as study:
                result = _compare(job, study) if job.visits else _measure(job, task, study)
                result.write(job.folder, dicom_seg=job.dicom_seg)
            errors[task] = None
        except Exception as error:  # Whatever is wrong with one study, the others go on.
            errors[task] = _cause(
                error, [job.folder.parent, *(x.place for one in series for x in one.files)]
            )
    return errors


def _cause(error: Exception, folders: list[Path]) -> str:
    if isinstance(error, BrainlensError):
        paths = "|".join(re.escape(f"{folder}{os.sep}") for folder in folders)
        return " ".join(re.sub(paths, "", str(error)).split())
    if isinstance(error, OSError):
        return f"A file cannot be read or written: {error.strerror}."
    if isinstance(error, MemoryError):
        return "It needs more memory than is free."
    return f"An unforeseen {type(error).__name__} stopped it. Measure it alone to see more."


@lru_cache(8)
def _model(folder: Path, _digest: str) -> Model:
    """A cluster's workers outlive a run, so a model is known by its content too."""
    return open_model(folder)


def _measure(job: Job, task: str, study: Selection) -> "Result":
    model = _model(*job.models[task]) if task in job.models else None
    verb = partial(task_function(task), model=model, force=job.force)
    if task != "tumor":
        return verb(study)
    (series,) = study.series
    path = series.source if isinstance(series.source, Path) else next(iter(series.source.files))
    try:
        result = verb(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), series.name)) from error
    named = {"case": study.name, "name": series.name, "place_sha256": digest(series.id)}
    return replace(result, scans={x: replace(scan, **named) for x, scan in result.scans.items()})


def _compare(job: Job, baseline: Selection) -> "Result":
    result = task_function("compare")(job.visits, task=job.compared, force=job.force)
    if job.left_out and result.quality.verdict != "fail":
        reason = f"Left out, since they were not measured: {', '.join(job.left_out)}."
        reasons = [*result.quality.reasons, reason]
        result = replace(result, quality=replace(result.quality, verdict="check", reasons=reasons))
    drawn_on = next(iter(read_records(job.visits[0])[job.compared]["inputs"].values()))["name"]
    for series in baseline.series:
        if series.name == drawn_on:
            return replace(result, drawn_on=partial(dicom_headers, baseline, series.id))
    return result


@contextmanager
def _opened(case: str, found: list[Found]) -> Iterator[Selection]:
    with ExitStack() as stack:
        series = [_series(case, one, stack) for one in found]
        yield Selection(
            case, series, any(x.corrected and x.sequence in ("T1", "T1c") for x in found)
        )


def _series(case: str, one: Found, stack: ExitStack) -> Series:
    name, paths = case + (" " if one.kind == "dicom" else "/") + one.title, []
    for files in one.files:
        try:
            paths += stack.enter_context(files.fetched())[1]
        except InputError as error:
            raise InputError(f"{name}: {without_name(error, files.place)}") from error
    sources = sort_dicom(paths)[0] if one.kind == "dicom" else list(filter(Path.exists, paths[:1]))
    if len(sources) != 1:
        raise InputError(f"{name} is missing, or has changed since the run began.")
    return Series(one.id, name, sources[0], one.sequence, one.description, one.derived)
