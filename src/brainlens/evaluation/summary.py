"""Means over cases, with intervals from resampling the patients."""

from typing import Any

import numpy as np

from brainlens.evaluation.outlines import mean

_RESAMPLES = 2000


def summarize(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each row has a `patient` and its `scores`."""
    columns = {name: [row["scores"][name] for row in rows] for name in rows[0]["scores"]}
    patients = np.unique([row["patient"] for row in rows], return_inverse=True)[1]
    count = patients.max() + 1
    # How often each resample holds each case. A patient's cases come and go together.
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)
    return {
        "cases": len(rows),
        "patients": int(count),
        "scores": {name: mean(values) for name, values in columns.items()},
        "intervals": {name: _interval(values, patients, draws) for name, values in columns.items()},
        "sample_sizes": {name: len(rows) - values.count(None) for name, values in columns.items()},
    }


def _interval(
    values: list[float | None], patients: np.ndarray, draws: np.ndarray
) -> list[float] | None:
    """The central 95%. One patient gives none."""
    numbers = np.array(values, float)
    cases = np.bincount(patients, ~np.isnan(numbers))
    if np.count_nonzero(cases) < 2:
        return None
    sizes, totals = draws @ cases, draws @ np.bincount(patients, np.nan_to_num(numbers))
    return np.percentile(totals[sizes > 0] / sizes[sizes > 0], [2.5, 97.5]).round(6).tolist()
