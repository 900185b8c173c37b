"""One pass of a method's recipe over data sets, and the card of the model that comes of it."""

import time
from dataclasses import replace

from brainlens import __version__
from brainlens.io.atomic import write_files
from brainlens.io.datasets import Dataset
from brainlens.methods.catalog import method_named
from brainlens.methods.registry import trainer
from brainlens.models.card import Card, DataCredit
from brainlens.models.model import LEARNT_FILE, Model, shipped_model
from brainlens.models.settings import TrainingRun
from brainlens.tasks.stand_in_masks import NOTE, lacking_masks, with_masks


def fit_model(datasets: list[Dataset], run: TrainingRun, command: str) -> Model:
    """The networks are written to the run's folder, but not yet the card."""
    started = time.monotonic()
    unmasked = sum(len(lacking_masks(data)) for data in datasets)
    complete = [with_masks(x, run.checkpoints / f"masks{n}") for n, x in enumerate(datasets)]
    budget = run.budget.less(time.monotonic() - started)
    recipe = trainer(run.method).fit(complete, replace(run, budget=budget))
    recipe.notes += [NOTE.format(unmasked)] * bool(unmasked)
    borrowed = method_named(run.method).borrowed
    teachers = [run.start, shipped_model("tumor") if unmasked else None]
    teachers += [shipped_model(borrowed[stage]) for stage in recipe.stages if stage in borrowed]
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
