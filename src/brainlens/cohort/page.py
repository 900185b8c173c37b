"""`index.html`: the cohort on one page, with the cases that need a look first."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from brainlens.io.atomic import write_keeping_changes
from brainlens.results.table import Row
from brainlens.results.templating import templates

_STANDINGS = ("error", "fail", "check", "pass")
_OUTLIER_Z, _FEWEST_CASES = 3.5, 8
_MAD_PER_SD = 0.6745
_HEADLINES = {
    "brain_ml": "Brain",
    "whole_tumor_ml": "Whole tumor",
    "lesion_ml": "Stroke lesion",
    "type": "Type",
    "brain_change_pct": "Brain",
    "whole_tumor_change_pct": "Whole tumor",
    "category": "Category",
}


def write_page(out: Path, rows: list[Row]) -> None:
    values: dict[str, dict[str, float]] = defaultdict(dict)
    for row in rows:
        for name, value in row.measurements().items():
            if name.endswith(("_ml", "_pct")) and value is not None and not row.forced:
                values[name][row.case] = value
    outliers: dict[str, dict[str, float]] = defaultdict(dict)
    for name, by_case in values.items():
        for case, z in zip(by_case, robust_z(list(by_case.values())), strict=True):
            if abs(z) > _OUTLIER_Z:
                outliers[case][name] = z

    def urgency(row: Row) -> tuple[int, float, str]:
        farthest = max(map(abs, outliers[row.case].values()), default=0)
        return _STANDINGS.index(row.standing), -farthest, row.case

    links = {x.case: quote(x.case, errors="replace") + "/report.html" for x in rows if x.records}
    page = templates().get_template("cohort.html")
    content = page.render(
        case="Cohort",
        rows=sorted(rows, key=urgency),
        counts={name: Counter(row.standing for row in rows)[name] for name in _STANDINGS},
        links=links,
        outliers=outliers,
        headlines=_HEADLINES,
        strips={x: _strip(found) for x, found in values.items() if len(found) >= _FEWEST_CASES},
    )
    write_keeping_changes(out / "index.html", content)


def robust_z(values: list[float]) -> np.ndarray:
    """Distances from the median in robust standard deviations. 0 if the values are too few."""
    offsets = np.array(values, float) - np.median(values)
    spread = np.median(abs(offsets)) / _MAD_PER_SD
    return offsets / spread if len(values) >= _FEWEST_CASES and spread else offsets * 0


def _strip(by_case: dict[str, float]) -> dict[str, Any]:
    values = np.array(list(by_case.values()), float)
    low, high = values.min(), values.max()
    shares = (values - low) / (high - low) if high > low else values * 0 + 0.5
    dots = list(zip(by_case, values.tolist(), shares, strict=True))
    return {
        "low": float(low),
        "median": float(np.median(values)),
        "high": float(high),
        "dots": dots,
    }
