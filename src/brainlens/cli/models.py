"""The commands that train, run and score a model."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import brainlens
from brainlens.cli import printing
from brainlens.cli.options import DicomSeg, Force, Json, Out, Series
from brainlens.cli.outcomes import run_cases

ModelName = Annotated[str, Argument(metavar="MODEL", help="A model folder, or a task's name.")]
Label = Annotated[str | None, Option(help="The column of cases.csv with the classes of slices.")]
_METHOD_HELP = (
    "unet (the default), ss-dnfil, slns or bts-neunet; for slices spotter, xaiss or iyolo; "
    "cascade, multiseq and infarct retrain anatomy, glioma and stroke."
)
_DATASET_HELP = "A folder of labelled scans or pictures, in any usual layout."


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


def predict(
    model: ModelName,
    inputs: Annotated[list[str], Argument(help="Scans or pictures, or folders of them.")],
    out: Out,
    series: Series = None,
    force: Force = False,
    dicom_seg: DicomSeg = False,
) -> None:
    """Outline and measure with a trained model."""
    from brainlens.io.arguments import cases_for, expand
    from brainlens.models.model import open_model

    opened = open_model(model)
    task = partial(brainlens.predict, opened, series=series, force=force)
    card = opened.card
    paths = cases_for(expand(inputs), card.channels, of_pictures=card.spacing_mm is None)
    run_cases(task, paths, out, dicom_seg=dicom_seg)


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
