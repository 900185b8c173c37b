"""The commands and their options."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import brainlens
from brainlens.cli import printing, startup

if TYPE_CHECKING:
    from brainlens.results.result import Result
    from brainlens.tasks.batch import Saved

app = typer.Typer(
    help="Brain MRI measurement on an ordinary computer. For research; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path, Option("--out", "-o", help="The folder for the results.")]
Series = Annotated[Path | None, Option(help="A corrected file from `info --write`.")]
Force = Annotated[bool, Option("--force", help="Measure a scan that fails the quality checks.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A model folder, or a task's name.")]
Label = Annotated[str | None, Option(help="The column of cases.csv with the classes of slices.")]
OtherModel = Annotated[Path | None, Option(help="A model in place of the shipped one.")]
_METHOD_HELP = "unet (the default), slns, multiseq, cascade, or for slices spotter, xaiss or iyolo."
_DATASET_HELP = "A folder with a dataset.json, a cases.csv, or pictures by class."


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

    _run(lambda _: brainlens.demo(), [SAMPLE], out)


@app.command()
def anatomy(
    scans: Annotated[list[str], Argument(help="T1 scans: files, DICOM folders or zips.")],
    out: Out,
    model: OtherModel = None,
    series: Series = None,
    force: Force = False,
) -> None:
    """Measure tissues, hippocampi and intracranial volume."""
    from brainlens.tasks.anatomy import anatomy_model
    from brainlens.tasks.batch import expand

    task = partial(brainlens.anatomy, model=anatomy_model(model), series=series, force=force)
    _run(task, expand(scans), out)


@app.command()
def glioma(
    out: Out,
    folders: Annotated[list[str] | None, Argument(help="Studies: folders or zips.")] = None,
    t1: Annotated[Path | None, Option("--t1", help="The T1 without contrast agent.")] = None,
    t1c: Annotated[Path | None, Option("--t1c", help="The T1 with contrast agent.")] = None,
    t2: Annotated[Path | None, Option("--t2", help="The T2.")] = None,
    flair: Annotated[Path | None, Option(help="The FLAIR.")] = None,
    model: OtherModel = None,
    series: Series = None,
    force: Force = False,
) -> None:
    """Outline and measure gliomas. It needs a FLAIR or a contrast T1."""
    from brainlens.tasks.batch import expand, one_file_a_case, save_case
    from brainlens.tasks.glioma import glioma_model

    files = {"t1": t1, "t1c": t1c, "t2": t2, "flair": flair}
    paths = one_file_a_case(expand(folders or []))
    if len(paths) > 1 and any(files.values()):
        raise brainlens.InputError("Named files belong to one study, and several were given.")
    task = partial(brainlens.glioma, model=glioma_model(model), series=series, force=force, **files)
    if paths:
        _run(task, paths, out)
    _finish([save_case(task(), out)], 1, out)


@app.command()
def tumor(
    pictures: Annotated[list[str], Argument(help="PNG, JPEG, TIFF or DICOM slices, or folders.")],
    out: Out,
    explain: Annotated[bool, Option("--explain", help="Show what each answer rests on.")] = False,
    model: OtherModel = None,
    force: Force = False,
) -> None:
    """Find, type and outline tumors in single slices."""
    from brainlens.tasks.batch import expand, run_each, slices_in
    from brainlens.tasks.tumor import tumor_model

    chosen, paths = tumor_model(model, explain=explain), slices_in(expand(pictures), out)
    task = partial(brainlens.tumor, explain=explain, model=chosen, force=force)
    _finish(run_each(task, paths, out, ahead=2), len(paths), out)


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
) -> None:
    """Show the change between a patient's visits."""
    from brainlens.tasks.batch import expand, save_case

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
    )
    _finish([save_case(result, out)], 1, out)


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


@app.command()
def train(
    datasets: Annotated[list[Path], Argument(help=_DATASET_HELP)],
    out: Annotated[Path, Option("--out", "-o", help="The folder for the model.")],
    method: Annotated[str | None, Option(help=_METHOD_HELP)] = None,
    minutes: Annotated[float, Option(help="How long to train.")] = 10,
    steps: Annotated[int | None, Option(help="Train this many steps instead.")] = None,
    labels: Annotated[str | None, Option(help="A grouping named in dataset.json.")] = None,
    label: Label = None,
    labelled: Annotated[int | None, Option(help="Use the labels of only so many cases.")] = None,
    start: Annotated[str | None, Option("--from", help="A model to go on from.")] = None,
    without: Annotated[list[str] | None, Option(help="A stage to switch off.")] = None,
    preset: Annotated[
        str, Option(help="default, or paper for the published settings.")
    ] = "default",
    backbone: Annotated[str | None, Option(help="mobilenet, resnet18 or resnet50.")] = None,
    seed: Annotated[int, Option(help="The seed of all random choices.")] = 0,
) -> None:
    """Train a model. The same command resumes an interrupted run."""
    model = brainlens.train(
        datasets,
        out,
        method=method,
        minutes=minutes,
        steps=steps,
        labels=labels,
        label=label,
        labelled=labelled,
        backbone=backbone,
        start=start,
        without=without or (),
        preset=preset,
        seed=seed,
    )
    print(printing.model_text(model))


@app.command()
def predict(
    model: ModelName,
    inputs: Annotated[list[str], Argument(help="Scans or pictures, or folders of them.")],
    out: Out,
    series: Series = None,
    force: Force = False,
) -> None:
    """Outline and measure with a trained model."""
    from brainlens.models.model import open_model
    from brainlens.tasks.batch import cases_for, expand

    opened = open_model(model)
    task = partial(brainlens.predict, opened, series=series, force=force)
    _run(task, cases_for(opened.card, expand(inputs)), out)


@app.command()
def evaluate(
    model: ModelName,
    dataset: Annotated[Path, Argument(help=_DATASET_HELP)],
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    as_json: Json = False,
    label: Label = None,
    folds: Annotated[int | None, Option(help="Retrain and score on so many folds instead.")] = None,
    minutes: Annotated[float | None, Option(help="How long to train each fold.")] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Add an SVM, a k-NN and an MLP.")
    ] = False,
    record: Annotated[bool, Option("--record", help="Add the scores to the model's card.")] = False,
    out: Annotated[Path | None, Option("--out", "-o", help="A folder for a report.")] = None,
) -> None:
    """Score a model on a data set."""
    scores = brainlens.evaluate(
        model,
        dataset,
        split=split,
        label=label,
        folds=folds,
        minutes=minutes,
        baselines=baselines,
        record=record,
        out=out,
    )
    print(json.dumps(scores, indent=2) if as_json else printing.scores_text(scores))


def _run(task: Callable[[Path], "Result"], paths: list[Path], out: Path) -> None:
    from brainlens.tasks.batch import run_each

    _finish(run_each(task, paths, out), len(paths), out)


def _finish(outcomes: Iterable["Saved | brainlens.BrainlensError"], count: int, out: Path) -> None:
    """Print each outcome, write the table, and exit."""
    from brainlens.results.table import write_measurements
    from brainlens.tasks.batch import Saved

    saved = measured = 0
    for number, outcome in enumerate(outcomes, 1):
        if count > 1:
            print(f"[{number}/{count}]", file=sys.stderr)
        if isinstance(outcome, Saved):
            print(printing.result_text(outcome.result, outcome.folder), flush=True)
            saved += 1
            measured += outcome.result.quality.verdict != "fail"
        else:
            printing.error(outcome)
    if not saved:
        raise typer.Exit(2)
    try:
        write_measurements(out)
    except OSError as error:
        printing.error(
            f"{error.filename} cannot be written ({error.strerror}). Is it open in a spreadsheet? "
            "Each case's results are saved, and the next run adds them to the table."
        )
        raise typer.Exit(1) from error
    raise typer.Exit(int(measured < count))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A console that lacks a name's letters must not end the run.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="brainlens")
    except (brainlens.BrainlensError, OSError, MemoryError) as error:
        printing.error(str(error) or "There is not enough memory.")
        sys.exit(2)
