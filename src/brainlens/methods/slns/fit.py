"""Training the slns method: on the labels, then on its own confident predictions."""

import time
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.methods.slns.features import FOREGROUND
from brainlens.methods.slns.generation import generate_examples
from brainlens.methods.slns.memory import MAX_SELF_LABELLED, Memory
from brainlens.methods.slns.school import School
from brainlens.methods.unet.design import may_mirror, surveys_of
from brainlens.methods.unet.examples import Example, Plan
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.training.export import export_onnx, starting_from

STAGES = ("contourlet", "glcm", "haris", "vae", "lstm", "class-weights", "self-learning", "impact")
_PAPER_SIDE = 228
_SHARES = {"vae": 0.1, "slns": 0.55, "self-learning": 0.35}


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    stages, plan = run.stages(STAGES), _plan(datasets, run)
    same_labels = run.start and run.start.card.labels == plan.merged.labels
    memory = Memory.load(run.start.folder) if run.start and same_labels else Memory()
    new = plan.examples(datasets, "train")
    memory.add(new, plan.examples(datasets, "val"))
    if not memory.labelled:
        raise InputError(
            "Self-learning needs labelled cases to replay and to validate on. The model has no "
            "private/memory.npz, so add some to the data set."
        )
    plan.settings.setdefault("lead_channel", _lead_channel(memory.labelled))
    # The remembered cases are learnt from again, and they may have had sides.
    mirrored_before = plan.settings.get("mirror", 1) if same_labels else 1
    plan.settings["mirror"] = int(mirrored_before and may_mirror(plan, surveys_of(datasets)))
    unlabelled = [(data, case) for data in datasets for case in data.unlabelled]
    phases = {
        "vae": bool(new) and "vae" in stages,
        "slns": bool(new),
        "self-learning": bool(unlabelled) and "self-learning" in stages,
    }
    if not any(phases.values()):
        raise InputError("There are no labels to learn from, and self-learning is off.")
    school = School.open(plan, stages, memory, run)
    # Describing and labelling a scan takes about three times as long as reading one did.
    per_scan_s = (time.monotonic() - started) / len(memory.labelled + memory.validation)
    chosen = unlabelled[:MAX_SELF_LABELLED] if phases["self-learning"] else []
    budget = run.budget.less(time.monotonic() - started + 3 * per_scan_s * len(chosen))
    total = sum(share for name, share in _SHARES.items() if phases[name])
    budgets = {name: budget.part(share / total) for name, share in _SHARES.items()}

    steps, notes = {}, []
    if phases["vae"]:
        made, steps["vae"] = generate_examples(new, plan, school.patch, budgets["vae"], run)
        school.generated = [school.described(example) for example in made]
    build = starting_from(run.start, "slns", school.build)
    if phases["slns"]:
        network, steps["slns"] = school.teach("slns", build, [], budgets["slns"], 8e-3)
    else:
        network = build().eval()
    if chosen:
        scans = (plan.images(data, data.read_images(case))[0] for data, case in chosen)
        raw, described = zip(*(school.self_label(network, x) for x in scans), strict=True)
        replayed = [*described, *map(school.described, memory.self_labelled)]
        pupil, steps["self-learning"] = school.teach(
            "self-learning", partial(deepcopy, network), replayed, budgets["self-learning"], 4e-3
        )
        before, after = school.validate(network), school.validate(pupil)
        if after >= before:
            network, memory.self_labelled = pupil, [*raw, *memory.self_labelled][:MAX_SELF_LABELLED]
        outcome = "kept" if after >= before else "discarded"
        checked = "validation" if memory.validation else "training"
        notes.append(
            f"Self-learning on {len(chosen)} unlabelled cases was {outcome}: Dice on the {checked} "
            f"cases went from {before:.3f} to {after:.3f}."
        )
    export_onnx(network, (school.layers, *school.patch), run.folder / "slns.onnx")
    if "self-learning" in stages:
        memory.save(run.folder)
    return plan.recipe(stages, steps, len(memory.labelled), notes)


def _plan(datasets: list[Dataset], run: TrainingRun) -> Plan:
    """The paper works on axial slices of 228 pixels."""
    plan = Plan.of(datasets, run)
    if not run.paper or run.start:
        return plan
    if plan.spacing_mm is None:
        return replace(plan, settings=plan.settings | {"picture_side": _PAPER_SIDE})
    scan = datasets[0].read_images(datasets[0].cases[0])[0]
    pixel_mm = round(float(scan.grid.extent_mm[:2].max()) / _PAPER_SIDE, 4)
    spacing_mm = [pixel_mm, pixel_mm, plan.spacing_mm[2]]
    return Plan(plan.merged, spacing_mm, plan.settings | {"slice_axis": 2})


def _lead_channel(examples: list[Example]) -> int:
    """The channel in which the labelled voxels stand out most."""
    gaps = []
    for example in (example for example in examples if example.centers):
        images = example.images.astype(np.float32)
        tissue = images[:, images.max(0) > FOREGROUND]
        marked = images[:, example.classes > 0]
        gaps.append(abs(marked.mean(1) - tissue.mean(1)) / (tissue.std(1) + 1e-6))
    return int(np.mean(gaps, axis=0).argmax()) if gaps else 0
