"""Training ss-dnfil: on the labels, then in rounds on its own labels for the other scans."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from brainlens.errors import InputError
from brainlens.io.atomic import replacing
from brainlens.io.datasets import Dataset
from brainlens.methods.ss_dnfil.atlases import ATLAS_FILE, MOST_ATLASES
from brainlens.methods.ss_dnfil.features import (
    INPUT_STAGES,
    MAP_SIDES,
    Hierarchy,
    descriptors,
    layer_count,
)
from brainlens.methods.ss_dnfil.school import FIRST_SHARE, School, atlases_of
from brainlens.methods.unet.design import plan_training
from brainlens.methods.unet.examples import Plan
from brainlens.methods.unet.review import LEAST_CASES, around_labels, reviewing
from brainlens.methods.unet.store import Stored, prepare_cases
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.stages import som
from brainlens.training.export import export_onnx, starting_from

STAGES = ("cnn", "atlases", *INPUT_STAGES, "iterative-learning", "clean-up")
_MAP_CASES = 6


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started, stages = time.monotonic(), run.stages(STAGES)
    if not {"cnn", "atlases"} & {*stages}:
        raise InputError("ss-dnfil needs its cnn or its atlases.")
    plan, design = plan_training(datasets, run, "cnn", axial=run.paper)
    plain, cases, notes = prepare_cases(datasets, plan, run)
    if "cnn" not in stages:
        atlases = atlases_of(plain, MOST_ATLASES)
        arrays = {f"{k}{n}": x for n, atlas in enumerate(atlases) for k, x in vars(atlas).items()}
        _save(arrays, run.folder / ATLAS_FILE)
        used = [stage for stage in stages if stage in ("atlases", "clean-up")]
        return plan.recipe(used, {}, len(atlases), [])

    stack = _hierarchy(plain, plan, stages, run) if "dhsofm" in stages else None
    school = School(plan, design, stages, run, stack, started + run.budget.seconds, Stored())
    named = zip(plain.folders, plain, strict=True)
    described = Stored(school.in_time((school.described(x.name, y) for x, y in named), 0.25))
    if len(described) < len(cases):
        cases, notes = cases[: len(described)], [f"There was time for {len(described)} cases."]
    school.labelled = Stored(described.folders)
    iterates = "iterative-learning" in stages
    raw = school.describe_unlabelled(datasets) if iterates else []
    review = reviewing(school.labelled, cases, plan, run) if iterates else None
    layers = layer_count(len(plan.merged.channels), stages)
    build = starting_from(run.start, "cnn", partial(design.network, layers, plan.class_count))
    # Until the masks are reviewed, it is not known whether any round has work to do.
    may_iterate = iterates and bool(raw or len(cases) >= LEAST_CASES)
    share = (FIRST_SHARE if raw else 2 * FIRST_SHARE) if may_iterate else 1
    network = school.teach("cnn", build, Stored(), share, review)
    doubted = [x for x in described.folders if x not in school.labelled.folders]
    if may_iterate:
        pupils = [school.corrigible(folder) for folder in doubted] + raw
        network, note = school.iterate(network, pupils, school.describe_validation(datasets[0]))
        notes.append(note)
    if doubted:
        notes.append(f"Training corrected {len(doubted)} of {len(cases)} masks as likely wrong.")
    export_onnx(network, (layers, *design.patch), run.folder / "cnn.onnx")
    return plan.recipe(stages, school.steps, len(cases), notes, design.recorded())


def _save(arrays: dict[str, Any], path: Path) -> None:
    with replacing(path.with_suffix(".npz")) as temporary:
        np.savez_compressed(temporary, **arrays)


def _hierarchy(plain: Stored, plan: Plan, stages: list[str], run: TrainingRun) -> Hierarchy:
    """A starting model's network has learnt to read its maps, so only their labels are new."""
    parts = [around_labels(example) for example in plain[:_MAP_CASES]]
    images = [descriptors(x.images, stages, plan.settings.get("slice_axis", 2)) for x in parts]
    if run.start:
        maps = Hierarchy.from_arrays(run.start.arrays("maps")).maps
    else:
        maps = som.train_stack(images, MAP_SIDES, np.random.default_rng(run.seed))
    stack = Hierarchy(maps, som.label_neurons(maps, images, [x.classes > 0 for x in parts]))
    _save(stack.to_arrays(), run.folder / "maps")
    return stack
