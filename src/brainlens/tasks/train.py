"""`train`: a model folder from labelled data sets."""

import hashlib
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

from brainlens import __version__
from brainlens.errors import BrainlensError, InputError
from brainlens.evaluation.doubt import rank_unlabelled
from brainlens.evaluation.report import WORST_CASES
from brainlens.evaluation.scoring import record_scores, score
from brainlens.evaluation.summary import summarize_all
from brainlens.io.atomic import write_files
from brainlens.io.checks import Checked, check_datasets
from brainlens.io.datasets import Dataset
from brainlens.io.layouts import open_dataset, open_for_model
from brainlens.methods.merging import counterparts, labels_of
from brainlens.methods.registry import trainer
from brainlens.models.card import Card, DataCredit
from brainlens.models.model import (
    CARD_FILE,
    LEARNT_FILE,
    Model,
    ModelSource,
    open_model,
    shipped_model,
)
from brainlens.models.settings import PRESETS, Budget, TrainingRun
from brainlens.tasks import cross_validation
from brainlens.tasks.cross_validation import Scored, cross_validate, folds_of
from brainlens.tasks.stand_in_masks import NOTE, lacking_masks, with_masks
from brainlens.tasks.training_report import write_report

# For what follows training: the export and the pages, and each case to be scored or ranked.
_CLOSING_S = 2.5
_READINGS_PER_PREDICTION = 12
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
    _check_options(run, preset)
    roots = [dataset] if isinstance(dataset, str | os.PathLike) else dataset
    checked = _open(list(map(Path, roots)), run, labels, label, labelled)
    datasets = checked.datasets
    for fault in checked.skipped:
        log.warning("Left out: %s", fault)
    _claim(run, checked)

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
    datasets, fit = checked.datasets, partial(fit_model, command=command)
    crosses = getattr(trainer(run.method), "CROSS_VALIDATES", False)
    folds, scored, last = folds_of(datasets[0]) if crosses else [], None, run
    if folds:
        scored, start = cross_validate(folds, datasets[1:], run, fit)
        rest = run.budget.part(1 - cross_validation.FOLDS_SHARE)
        last = replace(run, budget=rest, start=start, parent=run)
    if run.budget.steps is None:
        closing = sum(len(data.split("val")) for data in datasets)
        closing += min(closing, WORST_CASES) + min(len(datasets[0].unlabelled), _RANKED_IN_TIME)
        readings = getattr(trainer(run.method), "READINGS_PER_PREDICTION", _READINGS_PER_PREDICTION)
        closing_s = _CLOSING_S + closing * checked.read_s * readings
        left_s = deadline - time.monotonic() - min(closing_s, run.budget.seconds / 4)
        left = last.budget.less(last.budget.seconds - min(left_s, last.budget.seconds))
        last = replace(last, budget=left, parent=run)
    model = fit(datasets, last)
    model.card.notes += [cross_validation.NOTE.format(len(folds))] * bool(scored and scored.rows)
    return model, scored


def _close(
    model: Model, datasets: list[Dataset], run: TrainingRun, scored: Scored | None, deadline: float
) -> None:
    """Score the model, write its report, and only then its card."""
    first = datasets[0]
    for data in datasets:
        # Some data sets only lend their images.
        taught = any(counterparts(x, data, model.card.labels) for x in labels_of(data))
        if data.split("val") and data is first and (taught or run.method == "cascade"):
            scored = Scored.of(model, data)
        elif data.split("val") and taught:
            record_scores(model, score(model, data, "val"))
    scores = {"split": "val", **summarize_all(scored.rows)} if scored and scored.rows else None
    if scores:
        record_scores(model, scores)
    doubts = rank_unlabelled(model, first, deadline)
    write_report(run, model.card, scores, scored.worst if scored else [], doubts)
    model.save_card()
    shutil.rmtree(run.checkpoints)


def fit_model(datasets: list[Dataset], run: TrainingRun, command: str) -> Model:
    """The networks are written to the run's folder, but not yet the card."""
    started = time.monotonic()
    unmasked = sum(len(lacking_masks(data)) for data in datasets)
    complete = [with_masks(x, run.checkpoints / f"masks{n}") for n, x in enumerate(datasets)]
    budget = run.budget.less(time.monotonic() - started)
    recipe = trainer(run.method).fit(complete, replace(run, budget=budget))
    recipe.notes += [NOTE.format(unmasked)] * bool(unmasked)
    teachers = [run.start, shipped_model("tumor") if unmasked else None]
    teachers += [shipped_model("anatomy")] * (run.method == "multiseq" and not run.start)
    teachers += [shipped_model("glioma")] * (run.method == "infarct" and "screen" in recipe.steps)
    credits = [DataCredit(name=data.name, licence=data.licence) for data in datasets]
    credits += [credit for model in teachers if model for credit in model.card.data]
    card = Card(
        **recipe.model_dump(),
        name=run.folder.resolve().name,
        method=run.method,
        brainlens_version=__version__,
        command=command,
        data=list({credit.licence + credit.name: credit for credit in credits}.values()),
    )
    learnt = {case.digest for x in datasets if not x.holds_pictures for case in x.split("train")}
    if learnt := (learnt | (run.start.learnt if run.start else set())) - {""}:
        write_files({run.folder / LEARNT_FILE: "\n".join(sorted(learnt))})
    return Model(run.folder, card)


def _check_options(run: TrainingRun, preset: str) -> None:
    method, module = run.method, trainer(run.method)
    if unknown := run.without - {*module.STAGES}:
        raise BrainlensError(
            f"The {method} method has no stage named {min(unknown)!r} to switch off. "
            f"It has: {', '.join(module.STAGES) or 'none'}."
        )
    if preset not in PRESETS or (run.paper and not getattr(module, "FROM_PAPER", False)):
        raise BrainlensError(f"The {method} method has no preset named {preset!r}.")
    if run.backbone and not getattr(module, "FOR_PICTURES", False):
        raise BrainlensError(f"The {method} method has no backbone to choose.")
    if run.start and run.start.card.method != method:
        raise BrainlensError(f"--from names a {run.start.card.method} model, not a {method} one.")


def _open(
    roots: list[Path],
    run: TrainingRun,
    labels: str | None,
    label: str | None,
    labelled: int | None,
) -> Checked:
    module = trainer(run.method)
    teaches_itself = run.start is not None and "self-learning" in module.STAGES
    first, *others = (
        open_for_model(root, run.start.card.channels, label)
        if run.start
        else open_dataset(root, label)
        for root in roots
    )
    first = first.grouped(labels)
    if labelled is None and run.paper and not run.start and hasattr(module, "PAPER_LABELLED_SHARE"):
        labelled = math.ceil(module.PAPER_LABELLED_SHARE * len(first.split("train")))
    datasets = [first if labelled is None else first.with_labelled(labelled, run.seed), *others]
    if not getattr(module, "CROSS_VALIDATES", False) or not folds_of(datasets[0]):
        datasets[0] = datasets[0].with_held_out()
    for data in datasets:
        if not data.split("train") and not (teaches_itself and data.unlabelled):
            raise InputError(
                f"{data.root} has no labelled case in its train split. Only an slns model, given "
                "with --from, learns from scans without labels alone."
            )
    learning = {"self-learning", "iterative-learning"} & {*run.stages(module.STAGES)}
    return check_datasets(datasets, needs_unlabelled=bool(learning))


def _claim(run: TrainingRun, checked: Checked) -> None:
    """Checkpoints may only be resumed by the run that made them."""
    options = (
        run.method,
        run.seed,
        sorted(run.without),
        run.paper,
        run.backbone,
        run.start and run.start.sha256,
    )
    settings = (options, [(x.channels, x.labels) for x in checked.datasets], checked.digest)
    fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()
    claim = run.checkpoints / "run.txt"
    ours = claim.exists() and claim.read_text() == fingerprint
    if claim.exists() and not ours and not any(run.checkpoints.rglob("*.pt")):
        shutil.rmtree(run.checkpoints)  # That run ended before it had learnt anything.
    if not ours and any(path != claim for path in run.checkpoints.glob("*")):
        raise BrainlensError(
            f"{run.checkpoints} is from a run with other data or settings. "
            "Repeat that run's command, or choose another folder."
        )
    write_files({claim: fingerprint})
