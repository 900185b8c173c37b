"""What the user chooses about a training run."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from brainlens.models.model import Model

PRESETS = ("default", "paper")


@dataclass(frozen=True)
class Budget:
    """How long to train: `steps` if given, which is repeatable, else `minutes` on the clock."""

    minutes: float
    steps: int | None = None

    def share_used(self, steps: int, spent_s: float) -> float:
        if self.steps is not None:
            return steps / self.steps
        return spent_s / (60 * self.minutes) if steps else 0

    def less(self, seconds: float) -> "Budget":
        """What is left after other work. Training keeps at least half."""
        return Budget(max(self.minutes - seconds / 60, self.minutes / 2), self.steps)

    def part(self, share: float) -> "Budget":
        steps = None if self.steps is None else max(round(self.steps * share), 1)
        return Budget(self.minutes * share, steps)


@dataclass(frozen=True)
class TrainingRun:
    folder: Path
    budget: Budget
    seed: int
    without: frozenset[str] = frozenset()
    paper: bool = False  # Whether to use the published settings.
    start: Model | None = None  # The model to go on from.

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    def stages(self, offered: Iterable[str]) -> list[str]:
        """The stages that are on. Those that the starting model lacks stay off."""
        had = self.start.card.stages if self.start else offered
        return [stage for stage in offered if stage in had and stage not in self.without]
