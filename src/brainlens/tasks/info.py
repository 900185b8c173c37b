"""`info`: which series are here, and how each will be read."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from brainlens.errors import InputError
from brainlens.io.corrections import check_unwritten
from brainlens.io.series import Series, open_series
from brainlens.io.tables import write_table

_FACTS = ("shape", "volumes", "spacing_mm", "center_of_mass_mm", "mean")


def info(
    path: str | os.PathLike[str],
    *,
    series: str | os.PathLike[str] | None = None,
    write: str | os.PathLike[str] | None = None,
) -> list[dict[str, Any]]:
    """Describe each series in a file, folder or zip. Sizes are in RAS axis order.

    A series that cannot be read has an `error` and no facts. `write` saves a `series.csv`,
    which can be corrected and given back as `series`.
    """
    check_unwritten(write)
    with open_series(Path(path), Path(series) if series else None) as found:
        described = [_describe(one) for one in found]
    if all(row["error"] for row in described):
        raise InputError("\n".join(row["error"] for row in described))
    if write:
        columns = ("sequence", "name", "description", "id")
        write_table(Path(write), [{name: row[name] for name in columns} for row in described])
    return described


def _describe(series: Series) -> dict[str, Any]:
    row = {
        "id": series.id,
        "name": series.name,
        "description": series.description,
        "sequence": series.sequence,
        **dict.fromkeys(_FACTS),
        "error": None,
    }
    try:
        volumes = series.read()
    except InputError as error:
        return row | {"error": str(error)}
    first = volumes[0]
    values, grid = first.data, first.canonical().grid
    # A large scan is copied only where it has to be.
    if not np.isfinite([values.min(), values.max()]).all():
        values = np.nan_to_num(values, posinf=0, neginf=0)
    row |= {
        "shape": list(grid.shape),
        "volumes": len(volumes),
        "mean": float(values.mean(dtype=float)),
    }
    if not series.is_picture:
        row["spacing_mm"] = grid.spacing_mm.round(5).tolist()
        if values.max() > 0:
            weights = np.maximum(values, 0) if values.min() < 0 else values
            center = first.with_data(weights).center_of_mass_mm()
            row["center_of_mass_mm"] = center.round(5).tolist()
    return row
