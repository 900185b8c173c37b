"""The tasks that a cohort can get, and which of them a study's series allow."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

from brainlens.cohort.search import Found
from brainlens.errors import InputError, ModelError
from brainlens.models.model import Model, ModelSource, open_model, shipped_model

# Each task needs one of the first sequences, and also reads the second.
SEQUENCES = {
    "anatomy": ({"T1"}, {"T1c"}),
    "glioma": ({"T1c", "FLAIR"}, {"T1", "T2"}),
    "stroke": ({"DWI"}, {"ADC", "b0", "T1", "T2", "Tmax", "PWI"}),
}
TASKS = (*SEQUENCES, "tumor", "compare")
COMPARED = ("anatomy", "glioma")


def chosen_tasks(names: str | Iterable[str] | None) -> list[str]:
    """Names may be joined by commas. None means all."""
    typed = ",".join([names] if isinstance(names, str) else names or TASKS).lower()
    wanted = set(typed.replace(",", " ").split())
    if not wanted or not wanted <= {*TASKS}:
        raise InputError(f"--tasks takes any of {', '.join(TASKS)}, and got {typed!r}.")
    return [task for task in TASKS if task in wanted]


def inputs_by_task(series: Sequence[Found]) -> dict[str, list[Found]]:
    scans = [x for x in series if x.sequence != "localizer" and x.kind != "unreadable"]
    used = [x for x in scans if x.sequence or not x.corrected]
    if len(scans) == len(used) == 1 and (used[0].kind == "picture" or used[0].lone_slice):
        return {"tumor": used}
    if len(scans) == len(used) == 1 and used[0].sequence is None:
        return {"anatomy": used}  # It is judged from the image.
    return {
        task: [x for x in used if x.sequence in needed | further]
        for task, (needed, further) in SEQUENCES.items()
        if any(x.sequence in needed for x in used)
    }


def task_function(task: str, name: str = "") -> Any:
    """Tasks are imported on use, so that a finished cohort is checked quickly."""
    return getattr(import_module(f"brainlens.tasks.{task}"), name or task)


def other_models(
    sources: ModelSource | Iterable[ModelSource] | None, tasks: Sequence[str]
) -> dict[str, Model]:
    """Each model takes the place of the shipped one in the first task that it suits."""
    models: dict[str, Model] = {}
    single = isinstance(sources, str | os.PathLike | Model)
    for source in [sources] if single else sources or ():  # type: ignore[union-attr]
        model = open_model(source)  # type: ignore[arg-type]
        task = next((x for x in tasks if x != "compare" and _suits(model, x)), None)
        if task is None:
            raise ModelError(f"{model.folder} suits none of the tasks {', '.join(tasks)}.")
        if task in models:
            raise ModelError(f"{models[task].folder} and {model.folder} are both for {task}.")
        models[task] = model
    return models


def model_for(task: str, others: dict[str, Model]) -> Model:
    return others.get(task) or shipped_model(task)


def _suits(model: Model, task: str) -> bool:
    try:
        task_function(task, f"{task}_model")(model)
    except ModelError:
        return False
    return True
