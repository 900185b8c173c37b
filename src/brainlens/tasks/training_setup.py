"""What comes before training: checking the options and the data, and claiming the folder."""

import hashlib
import math
import shutil
from pathlib import Path

from brainlens.errors import BrainlensError, InputError
from brainlens.io.atomic import write_files
from brainlens.io.checks import Checked, check_datasets
from brainlens.io.layouts import open_dataset, open_for_model
from brainlens.methods.catalog import method_named
from brainlens.methods.registry import trainer
from brainlens.models.settings import PRESETS, TrainingRun
from brainlens.tasks.cross_validation import folds_of


def check_options(run: TrainingRun, preset: str) -> None:
    name, method, stages = run.method, method_named(run.method), trainer(run.method).STAGES
    if unknown := run.without - {*stages}:
        raise BrainlensError(
            f"The {name} method has no stage named {min(unknown)!r} to switch off. "
            f"It has: {', '.join(stages) or 'none'}."
        )
    if preset not in PRESETS or (run.paper and not method.from_paper):
        raise BrainlensError(f"The {name} method has no preset named {preset!r}.")
    if run.backbone and not method.has_backbone:
        raise BrainlensError(f"The {name} method has no backbone to choose.")
    if run.start and run.start.card.method != name:
        raise BrainlensError(f"--from names a {run.start.card.method} model, not a {name} one.")
    if run.start and (lost := run.without & {*method.structural} & {*run.start.card.stages}):
        raise InputError(
            f"--from keeps the model's networks and their inputs, so {min(lost)} must stay on."
        )


def open_datasets(
    roots: list[Path], run: TrainingRun, labels: str | None, label: str | None, labelled: int | None
) -> Checked:
    """Grouped, split and read once through. The options are those of `train`."""
    method = method_named(run.method)
    first, *others = (
        open_for_model(root, run.start.card.channels, label)
        if run.start
        else open_dataset(root, label)
        for root in roots
    )
    first = first.grouped(labels)
    if labelled is None and run.paper and not run.start and method.paper_labelled_share:
        labelled = math.ceil(method.paper_labelled_share * len(first.split("train")))
    datasets = [first if labelled is None else first.with_labelled(labelled, run.seed), *others]
    if not method.cross_validates or not folds_of(datasets[0]):
        datasets[0] = datasets[0].with_held_out()
    teaches_itself = run.start is not None and method.remembers_labels
    for data in datasets:
        if not data.split("train") and not (teaches_itself and data.unlabelled):
            raise InputError(
                f"{data.root} has no labelled case in its train split. Only an slns model, given "
                "with --from, learns from scans without labels alone."
            )
    stages = run.stages(trainer(run.method).STAGES)
    return check_datasets(datasets, needs_unlabelled=method.self_teaching in stages)


def claim_folder(run: TrainingRun, checked: Checked) -> None:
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
