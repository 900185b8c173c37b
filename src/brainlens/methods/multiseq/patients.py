"""Multiseq's training patients, from data sets that differ in sequences and labels."""

import logging
from dataclasses import dataclass

import numpy as np

from brainlens.errors import InputError
from brainlens.image.resample import resample
from brainlens.io.datasets import Case, Dataset
from brainlens.io.roles import TUMOR_REGIONS, WHOLE_TUMOR
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.multiseq import prepare
from brainlens.methods.multiseq.prepare import SEQUENCES
from brainlens.models.model import Model
from brainlens.training.appearance import repaint_t1

IMAGES, BRAIN, REGIONS = slice(0, 4), 4, slice(5, 8)
_SAMPLED_VOXELS = 500

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Patient:
    layers: np.ndarray  # At 2 mm: the four sequences, the brain's outline and the three regions.
    present: np.ndarray  # Which sequences it has.
    labelled: np.ndarray  # Which regions its data set labels.
    healthy: bool
    stripped: bool
    tumor_voxels: np.ndarray
    brain_voxels: np.ndarray


def load_patients(locator: Model, dataset: Dataset) -> list[Patient]:
    """A data set of T1 scans with tissue labels gives healthy people."""
    sequences = [sequence_from_name(channel) for channel in dataset.channels]
    if sequences == ["T1"] and "white" in dataset.roles:
        loaded = (_load(locator, dataset, case, [prepare.T1C]) for case in dataset.split("train"))
        return [patient for patient in loaded if patient]
    if not {*sequences} <= {*SEQUENCES} or not {*sequences} & {"T1c", "FLAIR"}:
        raise InputError(
            f"{dataset.root}: the multiseq method takes channels named T1, T1c, T2 and FLAIR, "
            "and needs T1c or FLAIR. Use --method unet otherwise."
        )
    if WHOLE_TUMOR not in dataset.roles:
        raise InputError(
            f"{dataset.root}: the multiseq method needs labels named necrosis, edema and "
            'enhancing, or one named "whole tumor". Use --method unet otherwise.'
        )
    slots = [SEQUENCES.index(str(sequence)) for sequence in sequences]
    loaded = (_load(locator, dataset, case, slots) for case in dataset.split("train"))
    return [patient for patient in loaded if patient]


def _load(locator: Model, dataset: Dataset, case: Case, slots: list[int]) -> Patient | None:
    scans, labels = dataset.read(case)
    found = (prepare.find_head(locator, scan) for scan in scans)
    heads = {slot: head for slot, head in zip(slots, found, strict=True) if head}
    if not heads.keys() & {prepare.T1C, prepare.FLAIR}:
        log.warning("%s is left out: no brain was found in its T1c or FLAIR.", case.name)
        return None
    insides = [head.found.inside for head in heads.values()]
    brain = prepare.brain_mask(insides, labels.grid.with_spacing(prepare.SPACING_MM))
    layers = np.zeros((8, *brain.data.shape), np.float16)
    layers[BRAIN] = brain.data
    for slot, head in heads.items():
        layers[slot] = resample(head.image, brain.grid).data
    healthy = WHOLE_TUMOR not in dataset.roles
    if healthy:
        _paint_sequences(layers, resample(labels.above(0), brain.grid).data)
    for layer, region in zip(layers[REGIONS], TUMOR_REGIONS, strict=True):
        mask = labels.with_data(np.isin(labels.data, dataset.roles.get(region, [])))
        layer[...] = resample(mask, brain.grid).data

    def sample(mask: np.ndarray, count: int = _SAMPLED_VOXELS) -> np.ndarray:
        voxels = np.argwhere(mask)
        return voxels[:: len(voxels) // count + 1]

    whole, core, _ = layers[REGIONS] > 0.5
    return Patient(
        layers=layers,
        present=np.isin(range(len(SEQUENCES)), list(heads)) | healthy,
        labelled=np.array([region in dataset.roles for region in TUMOR_REGIONS]) | healthy,
        healthy=healthy,
        stripped=bool(np.mean(layers[IMAGES].max(0)[brain.data] == 0) > 0.03),
        tumor_voxels=np.vstack([sample(whole), sample(core, _SAMPLED_VOXELS // 2)]),
        brain_voxels=sample(brain.data),
    )


def _paint_sequences(layers: np.ndarray, inside: np.ndarray) -> None:
    """The T1 stands for the T1c too: its bright white matter must not pass for enhancement."""
    t1 = layers[prepare.T1] = layers[prepare.T1C].astype(np.float32)
    rng, tissue = np.random.default_rng(int(inside.sum())), inside > 0.5
    for slot in (prepare.T2, prepare.FLAIR):
        painted = repaint_t1(t1 / np.percentile(t1[tissue], 85), SEQUENCES[slot], rng)
        layers[slot] = t1 + inside * (painted / np.median(painted[tissue]) - t1)
