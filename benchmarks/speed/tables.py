"""Measures a group's cases, and writes them as a Markdown table."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.speed.case import Call, Case, Command
from benchmarks.speed.timing import Timing, time_job

COLUMNS = ("Case", "Clock", "CPU", "Peak MB", "Times our clock / CPU", "Target", "Accuracy")
FAILED = "could not run"


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "/") for cell in cells) + " |"


def heading(*columns: str) -> Iterator[str]:
    yield row(*columns)
    yield "|---" * len(columns) + "|"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.1 else (seconds * 1000, "ms")
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def failure(name: str, error: Exception) -> str:
    """A row with the error's last line. The rest goes to stderr."""
    traceback.print_exception(error)
    reason = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
    return row(name, f"{FAILED}: {reason[:120]}")


def timed_table(cases: Iterable[Case], peer_python: Path | None, scratch: Path) -> Iterator[str]:
    yield from heading(*COLUMNS)
    for case in cases:
        ours = None
        try:
            ours, accuracy = _scored(case, case.ours, Path(sys.executable), scratch)
            target = ""
            if case.target_s:
                target = _verdict(f"{case.target_s:g} s", ours.wall_s <= case.target_s)
            yield row(case.name, *_cells(ours), "", target, accuracy)
        except Exception as error:
            yield failure(case.name, error)
        for name, job in case.peers.items() if peer_python else ():
            try:
                theirs, accuracy = _scored(case, job, peer_python, scratch)
                yield row(f"↳ {name}", *_cells(theirs), *_compared(case, ours, theirs), accuracy)
            except Exception as error:
                yield failure(f"↳ {name}", error)


def _scored(case: Case, job: Call | Command, python: Path, scratch: Path) -> tuple[Timing, str]:
    timing = time_job(job, python, scratch)
    return timing, case.score(timing.answer) if case.score and timing.answer is not None else ""


def _cells(timing: Timing) -> tuple[str, str, str]:
    return duration(timing.wall_s), duration(timing.cpu_s), f"{timing.peak_mb:.0f}"


def _compared(case: Case, ours: Timing | None, theirs: Timing) -> tuple[str, str]:
    if ours is None:
        return "", ""
    ratios = theirs.wall_s / ours.wall_s, theirs.cpu_s / ours.cpu_s
    target = case.target_ratio and _verdict(
        f"{case.target_ratio:g}×", min(ratios) >= case.target_ratio
    )
    return " / ".join(f"{ratio:,.1f}×" for ratio in ratios), target or ""


def _verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"
