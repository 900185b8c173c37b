"""The commands for a study of several sequences."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import brainlens
from brainlens.cli.options import DicomSeg, Force, OtherModel, Out, Series
from brainlens.cli.outcomes import finish, run_cases

if TYPE_CHECKING:
    from brainlens.results.result import Result

Folders = Annotated[list[str] | None, Argument(help="Studies: folders or zips.")]


def glioma(
    out: Out,
    folders: Folders = None,
    t1: Annotated[Path | None, Option("--t1", help="The T1 without contrast agent.")] = None,
    t1c: Annotated[Path | None, Option("--t1c", help="The T1 with contrast agent.")] = None,
    t2: Annotated[Path | None, Option("--t2", help="The T2.")] = None,
    flair: Annotated[Path | None, Option(help="The FLAIR.")] = None,
    model: OtherModel = None,
    series: Series = None,
    force: Force = False,
    dicom_seg: DicomSeg = False,
) -> None:
    """Outline and measure gliomas. It needs a FLAIR or a contrast T1."""
    from brainlens.tasks.glioma import glioma_model

    files = {"t1": t1, "t1c": t1c, "t2": t2, "flair": flair}
    task = partial(brainlens.glioma, model=glioma_model(model), series=series, force=force)
    _run_studies(task, folders, files, out, dicom_seg=dicom_seg)


def stroke(
    out: Out,
    folders: Folders = None,
    dwi: Annotated[
        Path | None, Option(help="The trace DWI, or a 4-D series with b-values.")
    ] = None,
    adc: Annotated[Path | None, Option(help="The ADC, in any usual unit.")] = None,
    b0: Annotated[Path | None, Option("--b0", help="A b0, to derive the ADC from.")] = None,
    tmax: Annotated[Path | None, Option(help="A Tmax map in seconds, for the mismatch.")] = None,
    t1: Annotated[Path | None, Option("--t1", help="A T1, for the tissues.")] = None,
    t2: Annotated[Path | None, Option("--t2", help="A T2, to view or for --model.")] = None,
    pwi: Annotated[Path | None, Option(help="A perfusion-weighted image, for --model.")] = None,
    b_value: Annotated[
        float | None, Option(help="The DWI's b, where its files do not tell.")
    ] = None,
    adc_threshold: Annotated[float, Option(help="The core's limit, in 1e-6 mm²/s.")] = 620,
    mni: Annotated[bool, Option("--mni", help="Also write the mask in MNI space.")] = False,
    model: OtherModel = None,
    series: Series = None,
    force: Force = False,
    dicom_seg: DicomSeg = False,
) -> None:
    """Outline and measure acute infarcts. It needs a DWI, and an ADC or a b0."""
    from brainlens.tasks.stroke import stroke_model

    files = {"dwi": dwi, "adc": adc, "b0": b0, "tmax": tmax, "t1": t1, "t2": t2, "pwi": pwi}
    task = partial(
        brainlens.stroke,
        b_value=b_value,
        adc_threshold=adc_threshold,
        mni=mni,
        model=stroke_model(model),
        series=series,
        force=force,
    )
    _run_studies(task, folders, files, out, dicom_seg=dicom_seg)


def _run_studies(
    task: Callable[..., "Result"],
    folders: list[str] | None,
    files: dict[str, Path | None],
    out: Path,
    *,
    dicom_seg: bool,
) -> None:
    from brainlens.io.arguments import expand, one_file_a_case
    from brainlens.tasks.batch import save_case

    paths = one_file_a_case(expand(folders or []))
    if len(paths) > 1 and any(files.values()):
        raise brainlens.InputError("Named files belong to one study, and several were given.")
    if paths:
        run_cases(partial(task, **files), paths, out, dicom_seg=dicom_seg)
    finish([save_case(task(**files), out, dicom_seg=dicom_seg)], 1, out)
