"""Training the infarct method."""

import logging
import time
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from brainlens.errors import InputError
from brainlens.image.resample import resample
from brainlens.io.datasets import Dataset
from brainlens.io.roles import LESION, WHOLE_TUMOR
from brainlens.methods.infarct import prepare
from brainlens.methods.infarct.examples import Example, Examples
from brainlens.methods.infarct.screen import KINDS
from brainlens.methods.infarct.screen_examples import ScreenExamples
from brainlens.methods.infarct.survey import survey
from brainlens.methods.merging import channel_slots
from brainlens.methods.simulator import patients
from brainlens.methods.simulator.heads import Head, is_anatomy, labelled_heads, scanned_head
from brainlens.methods.simulator.scanner import B_RANGE
from brainlens.models.card import Label, Recipe
from brainlens.models.model import shipped_model
from brainlens.models.settings import TrainingRun
from brainlens.nets.classifier import Classifier
from brainlens.nets.unet import UNet
from brainlens.training.export import stored_weights
from brainlens.training.loop import Lesson
from brainlens.training.teaching import fit_and_export

STAGES = patients.STAGES
CHANNELS = ["DWI", "ADC"]
WIDTHS = (16, 32, 48, 64)
_SCREEN_SHARE, _SCREENED = 0.1, 70
_SIMULATED = (
    "The model learnt from simulated strokes only, and has not been validated on patients. "
    "Look at every outline."
)

log = logging.getLogger(__name__)


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    others = [data for data in datasets if WHOLE_TUMOR in data.roles]
    own = [data for data in datasets if data not in others]
    heads, real = load_heads(own, "train")
    stages = [stage for stage in STAGES if stage not in run.without]
    examples, steps = Examples(heads, real, stages), {}
    budget = run.budget.less(time.monotonic() - started)
    if others:
        others += filter(is_anatomy, own)
        part = budget.part(_SCREEN_SHARE)
        shown = ScreenExamples(others, examples, min(part.steps or _SCREENED, _SCREENED), run.seed)
        loss = partial(functional.cross_entropy, label_smoothing=0.01)
        lesson = Lesson("screen", shown.draw, loss, 8, 3e-3, muon=True)
        # A model that learnt from strokes alone has no screen to go on from.
        own_run = run if run.stages(["screen"]) else replace(run, start=None)
        _, steps["screen"] = fit_and_export(_screen_network, lesson, part, own_run)
    # Going on from a model at the full rate would wipe out what it knows.
    rate = 1e-3 if run.start else 6e-3
    lesson = Lesson("lesion", examples.draw, lesion_loss, 16, rate, muon=True)
    rest = budget.part(1 - _SCREEN_SHARE * bool(others))
    _, steps["lesion"] = fit_and_export(_lesion_network, lesson, rest, run)

    strokes = sum(head.has_lesions for head in heads)
    strokes += run.start.card.settings["real_strokes"] if run.start else 0
    mixed = f"The model learnt from simulated strokes and from {strokes} real ones."
    return Recipe(
        stages=["simulation", *stages, *steps],
        channels=CHANNELS,
        spacing_mm=[prepare.SPACING_MM] * 3,
        labels=[_label(own)],
        settings={"b_least": B_RANGE[0], "b_most": B_RANGE[1], "real_strokes": strokes},
        steps=steps,
        training_cases=len(heads),
        notes=[mixed if strokes else _SIMULATED],
    )


def load_heads(datasets: list[Dataset], split: str) -> tuple[list[Head], list[Example]]:
    """The heads to simulate in, and the diffusion scans as they are."""
    heads, real = [], []
    for data in datasets:
        if is_anatomy(data):
            heads += labelled_heads(data, split)
            continue
        slots = channel_slots(CHANNELS, data.channels)
        if None in slots or len(data.labels) != 1:
            raise InputError(
                f"{data.root}: the infarct method takes channels named DWI and ADC with one label, "
                "or T1 scans with labels for gray and white matter. Use --method unet otherwise."
            )
        for case in data.split(split):
            scans, labels = data.read(case)
            dwi, adc = (scans[slot] for slot in slots if slot is not None)
            study = survey(dwi, adc)
            if study is None:
                log.warning("%s is left out: no brain was found in its DWI.", case.name)
                continue
            lesions = labels.above(0)
            heads.append(scanned_head(case.name, study, lesions))
            shares = resample(lesions, study.inside.grid).data
            real.append(Example.of(study.slices(), shares, np.random.default_rng(0)))
    if not heads:
        raise InputError(
            f"The {split} split has no brain in a DWI with an ADC, or in a labelled T1."
        )
    return heads, real


def _lesion_network() -> nn.Module:
    network = UNet(2, prepare.CHANNELS, 1, WIDTHS)
    # Lesions are rare, and the first steps need not be spent on learning that.
    nn.init.constant_(network.head.bias, -3)  # type: ignore[arg-type]
    return network


def _screen_network() -> nn.Module:
    """It begins as glioma's, which knows all but the two diffusion classes."""
    network = Classifier(3, 2, len(KINDS), (16, 32, 48, 64))
    own = network.state_dict()
    for name, tensor in stored_weights(shipped_model("glioma"), "screen").items():
        own[name][: len(tensor)] = tensor
    return network


def lesion_loss(logits: Tensor, target: Tensor) -> Tensor:
    found = logits.sigmoid()
    overlap, sizes = (found * target).sum((1, 2, 3)), (found**2 + target**2).sum((1, 2, 3))
    # Each patch's own Dice counts too, or territories would drown out the lacunes.
    pooled, single = (2 * overlap.sum() + 5) / (sizes.sum() + 5), (2 * overlap + 4) / (sizes + 4)
    entropy = functional.binary_cross_entropy_with_logits(logits, target)
    return 5 * entropy + 1 - (pooled + single.mean()) / 2


def _label(datasets: list[Dataset]) -> Label:
    named = (item for data in datasets if not is_anatomy(data) for item in data.labels.items())
    name, value = next(named, (LESION, 1))
    return Label(name=name, value=value, roles=[LESION])
