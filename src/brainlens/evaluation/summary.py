"""Scores over cases, with intervals from resampling the patients."""

from copy import deepcopy
from typing import Any

import numpy as np

from brainlens.evaluation.outlines import mean
from brainlens.evaluation.pictures import Pool

_RESAMPLES, _POOLED_RESAMPLES = 2000, 200
Row = dict[str, Any]  # A `patient`, a `source`, its `scores`, and for a picture its `answer`.


def summarize_all(rows: list[Row]) -> dict[str, Any]:
    sources = dict.fromkeys(row["source"] for row in rows)
    summary = summarize(rows)
    if len(sources) == 1:
        by_source = dict.fromkeys(sources, deepcopy(summary))
    else:
        by_source = {x: summarize([row for row in rows if row["source"] == x]) for x in sources}
    summary["by_source"] = by_source
    unseen = [row for row in rows if not row.get("repeats")]
    if len(unseen) < len(rows):
        summary["without_duplicates"] = summarize(unseen) if unseen else None
    return summary | {"per_case": rows}


def summarize(rows: list[Row]) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row["scores"])
    columns = {name: [row["scores"].get(name) for row in rows] for name in names}
    patients = np.unique([row["patient"] for row in rows], return_inverse=True)[1]
    count = patients.max() + 1
    # How often each resample holds each patient. A patient's cases come and go together.
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
    summary: dict[str, Any] = {
        "cases": len(rows),
        "patients": int(count),
        "scores": {name: mean(values) for name, values in columns.items()},
        "intervals": {name: _interval(values, patients, draws) for name, values in columns.items()},
        "sample_sizes": {name: len(rows) - values.count(None) for name, values in columns.items()},
    }
    if "answer" in rows[0]:
        pool = Pool([row["answer"] for row in rows])
        resampled = [pool.scores(draw[patients]) for draw in draws[:_POOLED_RESAMPLES]]
        for name, value in pool.scores(np.ones(len(rows), int)).items():
            known = [found for x in resampled if (found := x[name]) is not None]
            summary["scores"][name] = mean([value])
            summary["intervals"][name] = _central(np.array(known)) if known and count > 1 else None
            summary["sample_sizes"][name] = len(rows) * (value is not None)
        summary |= pool.tables()
    return summary


def _interval(
    values: list[float | None], patients: np.ndarray, draws: np.ndarray
) -> list[float] | None:
    """One patient gives none."""
    numbers = np.array(values, float)
    cases = np.bincount(patients, ~np.isnan(numbers))
    if np.count_nonzero(cases) < 2:
        return None
    sizes, totals = draws @ cases, draws @ np.bincount(patients, np.nan_to_num(numbers))
    return _central(totals[sizes > 0] / sizes[sizes > 0])


def _central(values: np.ndarray) -> list[float]:
    return np.percentile(values, [2.5, 97.5]).round(6).tolist()
