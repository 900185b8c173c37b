"""Which backbone a method for pictures is built on."""

from brainlens.errors import BrainlensError
from brainlens.models.settings import TrainingRun
from brainlens.nets.backbones import BACKBONES


def choose_backbone(run: TrainingRun, default: str = "mobilenet") -> tuple[str, dict[str, int]]:
    """The starting model's, else the one asked for, and the settings that record it on a card."""
    names = list(BACKBONES)
    name = names[run.start.card.settings["backbone"]] if run.start else run.backbone or default
    if name not in names or run.backbone not in (None, name):
        allowed = f"{name}, as in the starting model" if run.start else ", ".join(names)
        raise BrainlensError(f"--backbone can be: {allowed}.")
    return name, {"backbone": names.index(name)}
