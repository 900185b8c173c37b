"""Write the data sets that the stroke and bts-neunet benchmarks use.

python benchmarks/stroke_data.py DATA OUT

OUT gets `strokes` (DWI and ADC), `four-classes` (T1, T2, DWI and PWI), both simulated, and
`miccai`, the 1 mm scans of DATA/anatomy that raters labelled.
"""

import shutil
import sys
from pathlib import Path

from data_sets import rows, write_rows

from brainlens.methods.simulator.export import write_dataset


def copy_miccai(anatomy: Path, out: Path) -> None:
    shutil.copytree(anatomy, out, ignore=shutil.ignore_patterns("ixi_*", "aomic_*", "cases.csv"))
    write_rows(out, [row for row in rows(anatomy) if "miccai" in row["id"]])


if __name__ == "__main__":
    anatomy, out = Path(sys.argv[1], "anatomy"), Path(sys.argv[2])
    write_dataset(anatomy, out / "strokes", {"val": 40, "test": 35})
    write_dataset(
        anatomy,
        out / "four-classes",
        {"train": 20, "val": 2, "test": 10},
        channels=("T1", "T2", "DWI", "PWI"),
        tissues=True,
        slice_mm=6,
    )
    copy_miccai(anatomy, out / "miccai")
