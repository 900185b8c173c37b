"""`train`: a model folder from labelled data sets."""

import logging
import math
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from brainlens.errors import BrainlensError
from brainlens.evaluation.doubt import rank_unlabelled
from brainlens.evaluation.report import WORST_CASES
from brainlens.evaluation.scoring import record_scores, score
from brainlens.evaluation.summary import summarize_all
from brainlens.io.checks import Checked
from brainlens.io.datasets import Dataset
from brainlens.methods.catalog import method_named
from brainlens.methods.merging import counterparts, labels_of
from brainlens.models.model import CARD_FILE, Model, ModelSource, open_model
from brainlens.models.settings import Budget, TrainingRun
from brainlens.tasks.cross_validation import Scored, cross_validate, folds_of
from brainlens.tasks.fitting import fit_model
from brainlens.tasks.training_report import write_report
from brainlens.tasks.training_setup import check_options, claim_folder, open_datasets

# For what follows training: the export and the pages, and each case to be scored or ranked.
_CLOSING_S = 2.5
_RANKED_IN_TIME = 30

log = logging.getLogger(__name__)


def train(
    dataset: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    method: str | None = None,
    minutes: float = 10,
    steps: int | None = None,
    labels: str | None = None,
    label: str | None = None,
    labelled: int | None = None,
    start: ModelSource | None = None,
    without: str | Sequence[str] = (),
    preset: str = "default",
    backbone: str | None = None,
    seed: int = 0,
) -> Model:
    """Train on the `train` split, score on `val`, and write the model to the folder `out`.

    Few patients without a `val` split are cross-validated, and then all learnt from. It ends
    after `minutes`, or after `steps` if given. The same call goes on with a run that was
    interrupted. `labels` names a grouping in `dataset.json`, and `labelled` limits how many
    cases keep their labels; both apply to the first data set. `label` is the column with the
    classes of pictures, and `start` is the command's `--from`.
    """
    started, folder = time.monotonic(), Path(out)
    if not 0 < minutes < math.inf or (steps is not None and steps < 1) or seed < 0:
        raise BrainlensError("Minutes and steps must be above 0, and the seed not negative.")
    if (folder / CARD_FILE).exists():
        raise BrainlensError(f"{folder} already holds a model. Choose another folder.")
    origin = None if start is None else open_model(start)
    method = method or (origin.card.method if origin else "unet")
    off = sorted({without} if isinstance(without, str) else {*without})
    run = TrainingRun(
        folder,
        Budget(minutes, steps),
        seed,
        method,
        frozenset(off),
        preset == "paper",
        origin,
        backbone,
    )
    check_options(run, preset)
    roots = [dataset] if isinstance(dataset, str | os.PathLike) else dataset
    checked = open_datasets(list(map(Path, roots)), run, labels, label, labelled)
    datasets = checked.datasets
    for fault in checked.skipped:
        log.warning("Left out: %s", fault)
    claim_folder(run, checked)

    options = {
        "method": method,
        **({"steps": steps} if steps else {"minutes": f"{minutes:g}"}),
        "labels": labels,
        "label": label,
        "labelled": labelled,
        "from": origin and origin.card.name,
        "preset": run.paper and preset,
        "backbone": backbone,
        "seed": seed,
    }
    given = [*options.items(), *(("without", stage) for stage in off)]
    command = ["brainlens", "train", *(x.name for x in datasets), "-o", folder.resolve().name]
    command += [word for key, value in given if value for word in (f"--{key}", str(value))]
    deadline = started + run.budget.seconds
    model, scored = _fit_in_time(checked, run, shlex.join(command), deadline)
    model.card.grouping = labels or (
        origin.card.grouping if origin and not datasets[0].cases else None
    )
    model.card.label_column = label
    _close(model, datasets, run, scored, deadline)
    return model


def _fit_in_time(
    checked: Checked, run: TrainingRun, command: str, deadline: float
) -> tuple[Model, Scored | None]:
    """The model, and its scores if they came from cross-validation."""
    datasets, method = checked.datasets, method_named(run.method)
    fit, scored, last = partial(fit_model, command=command), None, run
    if method.cross_validates and (folds := folds_of(datasets[0])):
        scored, last = cross_validate(folds, datasets[1:], run, fit)
    if run.budget.steps is None:
        closing = sum(len(data.split("val")) for data in datasets)
        closing += min(closing, WORST_CASES) + min(len(datasets[0].unlabelled), _RANKED_IN_TIME)
        closing_s = _CLOSING_S + closing * checked.read_s * method.readings_per_prediction
        left_s = deadline - time.monotonic() - min(closing_s, run.budget.seconds / 4)
        left = last.budget.less(last.budget.seconds - min(left_s, last.budget.seconds))
        last = replace(last, budget=left, parent=run)
    model = fit(datasets, last)
    model.card.notes += [scored.note] if scored and scored.rows else []
    return model, scored


def _close(
    model: Model, datasets: list[Dataset], run: TrainingRun, scored: Scored | None, deadline: float
) -> None:
    """Score the model, write its report, and only then its card."""
    first = datasets[0]
    for data in (x for x in datasets if x.split("val") and _taught(x, model)):
        if data is first:
            scored = Scored.of(model, data)
        else:
            record_scores(model, score(model, data, "val"))
    scores = {"split": "val", **summarize_all(scored.rows)} if scored and scored.rows else None
    if scores:
        record_scores(model, scores)
    suits = _taught(first, model) or not first.labels
    doubts = rank_unlabelled(model, first, deadline) if suits else []
    write_report(run, model.card, scores, scored.worst if scored else [], doubts)
    model.save_card()
    shutil.rmtree(run.checkpoints)


def _taught(data: Dataset, model: Model) -> bool:
    """Whether the model has any of its labels. Some data sets only lend their images."""
    return any(counterparts(label, data, model.card.labels) for label in labels_of(data))
