"""What the user chooses about a training run."""

from dataclasses import dataclass
from pathlib import Path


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

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"
