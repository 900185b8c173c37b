"""`train`: a model folder from labelled data sets."""

import hashlib
import math
import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from brainlens import __version__
from brainlens.errors import BrainlensError, InputError
from brainlens.evaluation.evaluate import record_scores, score
from brainlens.io.atomic import write_files
from brainlens.io.datasets import Dataset
from brainlens.io.layouts import open_dataset, open_for_model
from brainlens.methods.registry import trainer
from brainlens.models.card import Card, DataCredit
from brainlens.models.model import CARD_FILE, Model, ModelSource, open_model
from brainlens.models.settings import PRESETS, Budget, TrainingRun


def train(
    dataset: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    method: str | None = None,
    minutes: float = 10,
    steps: int | None = None,
    labels: str | None = None,
    labelled: int | None = None,
    start: ModelSource | None = None,
    without: str | Sequence[str] = (),
    preset: str = "default",
    seed: int = 0,
) -> Model:
    """Train on the `train` split, score on `val`, and write the model to the folder `out`.

    It stops after `minutes`, or after `steps` if given. The same call goes on with a run that
    was interrupted. `labels` names a grouping in `dataset.json`, and `labelled` limits how many
    cases keep their labels; both apply to the first data set. `start` is the command's `--from`.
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
        folder, Budget(minutes, steps), seed, frozenset(off), preset == "paper", origin
    )
    _check_options(method, run, preset)
    roots = [dataset] if isinstance(dataset, str | os.PathLike) else dataset
    datasets = _open(list(map(Path, roots)), method, run, labels, labelled)
    _claim(run, datasets, method)
    recipe = trainer(method).fit(datasets, run)

    name = folder.resolve().name
    options = {
        "method": method,
        **({"steps": steps} if steps else {"minutes": f"{minutes:g}"}),
        "labels": labels,
        "labelled": labelled,
        "from": origin and origin.card.name,
        "preset": run.paper and preset,
        "seed": seed,
    }
    given = [*options.items(), *(("without", stage) for stage in off)]
    command = ["brainlens", "train", *(x.name for x in datasets), "-o", name]
    command += [word for key, value in given if value for word in (f"--{key}", str(value))]
    credits = [DataCredit(name=x.name, licence=x.licence) for x in datasets]
    card = Card(
        **recipe.model_dump(),
        name=name,
        method=method,
        brainlens_version=__version__,
        grouping=labels or (origin.card.grouping if origin and not datasets[0].cases else None),
        command=shlex.join(command),
        data=credits + [x for x in (origin.card.data if origin else []) if x not in credits],
    )
    model = Model(folder, card)
    for data in datasets[:1] if method == "cascade" else datasets:
        if data.split("val"):
            record_scores(model, score(model, data, "val"))
    model.save_card()
    shutil.rmtree(run.checkpoints)
    return model


def _check_options(method: str, run: TrainingRun, preset: str) -> None:
    module = trainer(method)
    if unknown := run.without - {*module.STAGES}:
        raise BrainlensError(
            f"The {method} method has no stage named {min(unknown)!r} to switch off. "
            f"It has: {', '.join(module.STAGES) or 'none'}."
        )
    if preset not in PRESETS or (run.paper and not getattr(module, "FROM_PAPER", False)):
        raise BrainlensError(f"The {method} method has no preset named {preset!r}.")
    if run.start and run.start.card.method != method:
        raise BrainlensError(f"--from names a {run.start.card.method} model, not a {method} one.")


def _open(
    roots: list[Path], method: str, run: TrainingRun, labels: str | None, labelled: int | None
) -> list[Dataset]:
    module = trainer(method)
    teaches_itself = run.start is not None and "self-learning" in module.STAGES
    first, *others = (
        open_for_model(root, run.start.card.channels) if run.start else open_dataset(root)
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
    options = (method, run.seed, sorted(run.without), run.paper, run.start and run.start.sha256)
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
