"""`train`: a model folder from a labelled data set."""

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
from brainlens.io.datasets import Dataset, open_dataset
from brainlens.methods.registry import trainer
from brainlens.models.card import Card, DataCredit
from brainlens.models.model import CARD_FILE, Model
from brainlens.models.settings import Budget, TrainingRun


def train(
    dataset: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    method: str = "unet",
    minutes: float = 10,
    steps: int | None = None,
    labels: str | None = None,
    seed: int = 0,
) -> Model:
    """Train on the `train` split, score on `val`, and write the model to the folder `out`.

    It stops after `minutes`, or after `steps` if given. The same call goes on with a run that
    was interrupted. `labels` names a grouping in `dataset.json`. Of several data sets, the
    first has the labels and is scored.
    """
    folder = Path(out)
    if not 0 < minutes < math.inf or (steps is not None and steps < 1) or seed < 0:
        raise BrainlensError("Minutes and steps must be above 0, and the seed not negative.")
    if (folder / CARD_FILE).exists():
        raise BrainlensError(f"{folder} already holds a model. Choose another folder.")
    roots = [dataset] if isinstance(dataset, str | os.PathLike) else dataset
    first, *others = (open_dataset(Path(root)) for root in roots)
    data = first.grouped(labels)
    datasets = [data, *others]
    if not data.split("train"):
        raise InputError(f"{data.root} has no case in its train split.")
    fit = trainer(method)
    _check_cases(data)
    run = TrainingRun(folder, Budget(minutes, steps), seed)
    _claim(run, datasets, method)
    recipe = fit(datasets, run)

    name = folder.resolve().name
    command = ["brainlens", "train", *(x.name for x in datasets), "-o", name, "--method", method]
    command += ["--steps", str(steps)] if steps else ["--minutes", f"{minutes:g}"]
    command += (["--labels", labels] if labels else []) + (["--seed", str(seed)] if seed else [])
    card = Card(
        **recipe.model_dump(),
        name=name,
        method=method,
        brainlens_version=__version__,
        channels=data.channels,
        grouping=labels,
        command=shlex.join(command),
        data=[DataCredit(name=x.name, licence=x.licence) for x in datasets],
    )
    model = Model(folder, card)
    if data.split("val"):
        record_scores(model, score(model, data, "val"))
    model.save_card()
    shutil.rmtree(run.checkpoints)
    return model


def _check_cases(data: Dataset) -> None:
    """Name every bad case now, and not one at a time or after the training."""
    problems = []
    for case in (*data.split("train"), *data.split("val")):
        try:
            data.read(case)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))


def _claim(run: TrainingRun, datasets: list[Dataset], method: str) -> None:
    """Checkpoints may only be resumed by the run that made them."""
    cases = [(case.name, case.mask.stat().st_size) for x in datasets for case in x.split("train")]
    settings = (method, run.seed, [(x.channels, x.labels) for x in datasets], cases)
    fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()
    claim = run.checkpoints / "run.txt"
    ours = claim.exists() and claim.read_text() == fingerprint
    if not ours and any(path != claim for path in run.checkpoints.glob("*")):
        raise BrainlensError(
            f"{run.checkpoints} is from a run with other data or settings. "
            "Repeat that run's command, or choose another folder."
        )
    write_files({claim: fingerprint})
