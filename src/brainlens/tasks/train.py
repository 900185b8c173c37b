"""`train`: a model folder from labelled data sets."""

import hashlib
import math
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from brainlens import __version__
from brainlens.errors import BrainlensError, InputError
from brainlens.evaluation.scoring import record_scores, score
from brainlens.io.atomic import write_files
from brainlens.io.datasets import Dataset
from brainlens.io.layouts import open_dataset, open_for_model
from brainlens.methods.merging import counterparts, labels_of
from brainlens.methods.registry import trainer
from brainlens.models.card import Card, DataCredit
from brainlens.models.model import CARD_FILE, Model, ModelSource, open_model, shipped_model
from brainlens.models.settings import PRESETS, Budget, TrainingRun
from brainlens.tasks.curves import write_curves
from brainlens.tasks.stand_in_masks import NOTE, lacking_masks, with_masks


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

    It stops after `minutes`, or after `steps` if given. The same call goes on with a run that
    was interrupted. `labels` names a grouping in `dataset.json`, and `labelled` limits how many
    cases keep their labels; both apply to the first data set. `label` is the column with the
    classes of pictures, and `start` is the command's `--from`.
    """
    folder = Path(out)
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
    _check_options(method, run, preset)
    roots = [dataset] if isinstance(dataset, str | os.PathLike) else dataset
    datasets = _open(list(map(Path, roots)), method, run, labels, label, labelled)
    _claim(run, datasets, method)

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
    model = fit_model(datasets, run, shlex.join(command))
    model.card.grouping = labels or (
        origin.card.grouping if origin and not datasets[0].cases else None
    )
    model.card.label_column = label
    for data in datasets:
        # Some data sets only lend their images.
        taught = any(counterparts(x, data, model.card.labels) for x in labels_of(data))
        if data.split("val") and (taught or (method == "cascade" and data is datasets[0])):
            record_scores(model, score(model, data, "val"))
    write_curves(run)
    model.save_card()
    shutil.rmtree(run.checkpoints)
    return model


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
    return Model(run.folder, card)


def _check_options(method: str, run: TrainingRun, preset: str) -> None:
    module = trainer(method)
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
    method: str,
    run: TrainingRun,
    labels: str | None,
    label: str | None,
    labelled: int | None,
) -> list[Dataset]:
    module = trainer(method)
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
    for data in datasets:
        if not data.split("train") and not (teaches_itself and data.unlabelled):
            raise InputError(
                f"{data.root} has no labelled case in its train split. Only an slns model, given "
                "with --from, learns from scans without labels alone."
            )
    _check_cases(datasets, with_unlabelled="self-learning" in run.stages(module.STAGES))
    return datasets


def _check_cases(datasets: list[Dataset], *, with_unlabelled: bool) -> None:
    """Name every bad case now, and not one at a time or after the training."""
    problems = []
    for data in datasets:
        for case in (*data.split("train"), *data.split("val"), *data.unlabelled * with_unlabelled):
            try:
                data.read(case) if case.mask else data.read_images(case)
            except InputError as error:
                problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))


def _claim(run: TrainingRun, datasets: list[Dataset], method: str) -> None:
    """Checkpoints may only be resumed by the run that made them."""
    cases = [
        (case.name, (case.mask or case.images[0]).stat().st_size)
        for data in datasets
        for case in data.split("train") + data.unlabelled
    ]
    options = (
        method,
        run.seed,
        sorted(run.without),
        run.paper,
        run.backbone,
        run.start and run.start.sha256,
    )
    settings = (options, [(x.channels, x.labels) for x in datasets], cases)
    fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()
    claim = run.checkpoints / "run.txt"
    ours = claim.exists() and claim.read_text() == fingerprint
    if not ours and any(path != claim for path in run.checkpoints.glob("*")):
        raise BrainlensError(
            f"{run.checkpoints} is from a run with other data or settings. "
            "Repeat that run's command, or choose another folder."
        )
    write_files({claim: fingerprint})
