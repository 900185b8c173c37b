"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Out = Annotated[Path, Option("--out", "-o", help="The folder for the results.")]
Series = Annotated[Path | None, Option(help="A corrected file from `info --write`.")]
Force = Annotated[bool, Option("--force", help="Measure a scan that fails the quality checks.")]
DicomSeg = Annotated[
    bool, Option("--dicom-seg", help="For DICOM input, also write each mask as a DICOM SEG.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
OtherModel = Annotated[Path | None, Option(help="A model in place of the shipped one.")]
