"""The commands and their options."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import brainlens
from brainlens.cli import cohort, models, printing, startup, studies
from brainlens.cli.options import DicomSeg, Force, Json, OtherModel, Out, Series
from brainlens.cli.outcomes import finish, run_cases

app = typer.Typer(
    help="Brain MRI measurement on an ordinary computer. For research; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"brainlens {brainlens.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    startup.load_libraries()


@app.command()
def demo(out: Out = Path("brainlens-demo")) -> None:
    """Make the anatomy report of a sample scan."""
    from brainlens.tasks.demo import SAMPLE

    run_cases(lambda _: brainlens.demo(), [SAMPLE], out)


@app.command()
def anatomy(
    scans: Annotated[list[str], Argument(help="T1 scans: files, DICOM folders or zips.")],
    out: Out,
    model: OtherModel = None,
    series: Series = None,
    force: Force = False,
    dicom_seg: DicomSeg = False,
) -> None:
    """Measure tissues, hippocampi and intracranial volume."""
    from brainlens.io.arguments import expand
    from brainlens.tasks.anatomy import anatomy_model

    task = partial(brainlens.anatomy, model=anatomy_model(model), series=series, force=force)
    run_cases(task, expand(scans), out, dicom_seg=dicom_seg)


app.command()(studies.glioma)
app.command()(studies.stroke)


@app.command()
def tumor(
    pictures: Annotated[list[str], Argument(help="PNG, JPEG, TIFF or DICOM slices, or folders.")],
    out: Out,
    explain: Annotated[bool, Option("--explain", help="Show what each answer rests on.")] = False,
    model: OtherModel = None,
    force: Force = False,
) -> None:
    """Find, type and outline tumors in single slices."""
    from brainlens.io.arguments import expand, slices_in
    from brainlens.tasks.batch import run_each
    from brainlens.tasks.tumor import tumor_model

    chosen, paths = tumor_model(model, explain=explain), slices_in(expand(pictures), out)
    task = partial(brainlens.tumor, explain=explain, model=chosen, force=force)
    finish(run_each(task, paths, out, ahead=2), len(paths), out)


@app.command()
def compare(
    visits: Annotated[list[str], Argument(help="Scans, studies, or their result folders.")],
    out: Out,
    baseline: Annotated[str | None, Option(help="A visit, or its place in order from 1.")] = None,
    region: Annotated[str, Option(help="enhancing, core or whole.")] = "enhancing",
    task: Annotated[str | None, Option(help="glioma or anatomy, where both would do.")] = None,
    model: OtherModel = None,
    series: Series = None,
    force: Force = False,
    dicom_seg: DicomSeg = False,
) -> None:
    """Show the change between a patient's visits."""
    from brainlens.io.arguments import expand
    from brainlens.tasks.batch import save_case

    paths = [path for visit in visits for path in expand([visit])]
    result = brainlens.compare(
        paths,
        baseline=baseline,
        region=region,
        task=task,
        model=model,
        series=series,
        force=force,
        keep=out,
        dicom_seg=dicom_seg,
    )
    finish([save_case(result, out, dicom_seg=dicom_seg)], 1, out)


app.command()(cohort.run)
app.command()(cohort.serve)


@app.command()
def info(
    path: Annotated[Path, Argument(help="A file, a folder or a zip.")],
    as_json: Json = False,
    write: Annotated[Path | None, Option(help="Save the series as a CSV to correct.")] = None,
    series: Series = None,
) -> None:
    """Show which series are here, and how each will be read."""
    found = brainlens.info(path, series=series, write=write)
    print(json.dumps(found, indent=2) if as_json else printing.series_text(found))
    raise typer.Exit(int(any(row["error"] for row in found)))


for _command in (models.train, models.predict, models.evaluate):
    app.command()(_command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A console that lacks a name's letters must not end the run.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="brainlens")
    except (brainlens.BrainlensError, OSError, MemoryError) as error:
        printing.error(str(error) or "There is not enough memory.")
        sys.exit(2)
