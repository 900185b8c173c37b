"""The one training loop: it keeps to a budget and goes on from its checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress, TextColumn
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from brainlens.errors import BrainlensError
from brainlens.io.atomic import replacing
from brainlens.models.settings import CURVE_SUFFIX, Budget
from brainlens.training.muon import Muon

_CHECKPOINT_EVERY_S = 30
_WARM_UP_SHARE = 0.02
_FROZEN_NORM_SHARE = 0.2
_REVIEW_SHARE = 0.35
_LEAST_MUON_CHANNELS = 16


@dataclass(frozen=True)
class Lesson:
    """What a network learns from. `draw` gives an input and then the targets that `loss` takes."""

    name: str
    draw: Callable[[np.random.Generator], Sequence[Tensor]]
    loss: Callable[..., Tensor]
    batch_size: int
    learning_rate: float = 8e-3
    momentum: float = 0.9
    weight_decay: float = 0.02
    sgd: bool = False
    muon: bool = False  # For the inner kernels. The rest stays with AdamW.
    accuracy: Callable[..., Tensor] | None = None  # It takes what `loss` takes.
    shown: bool = True  # Whether it gets a progress bar and curves.
    # Called once part-way, and again by a run that resumes after that. It may change `draw`.
    review: Callable[[nn.Module], None] | None = None


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def fit_network(
    build: Callable[[], nn.Module], lesson: Lesson, budget: Budget, checkpoints: Path, seed: int
) -> tuple[nn.Module, int]:
    """Train with a rate that falls linearly to zero. Returns the network and its steps."""
    torch.manual_seed(seed)
    device = best_device()
    network = build().to(device)
    optimizers, review = _optimizers(network, lesson), lesson.review
    checkpoint = checkpoints / f"{lesson.name}.pt"
    step, spent_s, finished = 0, 0.0, False
    history: list[tuple[float, float]] = []  # Each step's loss and accuracy.
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device, weights_only=True)
        network.load_state_dict(state["network"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        step, spent_s, history = state["step"], state["spent_s"], state["history"]
        finished = state["finished"]

    def save(*, finished: bool = False) -> None:
        state = {
            "network": network.state_dict(),
            "optimizers": [x.state_dict() for x in optimizers],
            "finished": finished,
        }
        with replacing(checkpoint) as temporary:
            torch.save({**state, "step": step, "spent_s": spent_s, "history": history}, temporary)

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
    with Progress(*columns, console=Console(stderr=True, quiet=not lesson.shown)) as progress:
        bar = progress.add_task(lesson.name, total=1, note="")
        progress.update(bar, completed=budget.share_used(step, spent_s))
        started, saved_s, losses = time.monotonic() - spent_s, spent_s, []
        while not finished and (done := budget.share_used(step, spent_s)) < 1:
            if review and done >= _REVIEW_SHARE:
                review(network.eval())
                network.train()
                review = None
            _set_phase(network, optimizers, lesson.learning_rate, done)
            # A generator for each step makes a resumed run draw what an unbroken one would.
            history.append(_step(network, optimizers, lesson, np.random.default_rng([seed, step])))
            losses.append(history[-1][0])
            step, spent_s = step + 1, time.monotonic() - started
            note = f"step {step}, loss {np.mean(losses):.4f}"
            progress.update(bar, completed=budget.share_used(step, spent_s), note=note)
            if spent_s - saved_s > _CHECKPOINT_EVERY_S:
                save()
                saved_s, losses = spent_s, []
                if not progress.console.is_terminal:
                    progress.console.print(f"{lesson.name}: {done:.0%}, {note}")
    save(finished=True)
    if review:
        review(network.eval())
    if lesson.shown:
        np.save(checkpoints / f"{lesson.name}{CURVE_SUFFIX}", np.array(history))
    return network.cpu().eval(), step


def _optimizers(network: nn.Module, lesson: Lesson) -> list[Optimizer]:
    weights, decay = list(network.parameters()), lesson.weight_decay
    if lesson.sgd:
        return [SGD(weights, momentum=lesson.momentum, weight_decay=decay)]

    def is_inner(x: Tensor) -> bool:
        return lesson.muon and x.ndim > 2 and min(x.shape[:2]) >= _LEAST_MUON_CHANNELS

    kernels, rest = list(filter(is_inner, weights)), [x for x in weights if not is_inner(x)]
    adam = AdamW(rest, weight_decay=decay, betas=(lesson.momentum, 0.99))
    return [adam, Muon(kernels, lesson.momentum, decay)] if kernels else [adam]


def _set_phase(
    network: nn.Module, optimizers: list[Optimizer], peak_rate: float, done: float
) -> None:
    for group in (group for x in optimizers for group in x.param_groups):
        group["lr"] = peak_rate * min(0.05 + done / _WARM_UP_SHARE, 1 - done)
    # Small batches give noisy statistics, so the last steps use the ones that prediction will.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.train(done < 1 - _FROZEN_NORM_SHARE)


def _step(
    network: nn.Module, optimizers: list[Optimizer], lesson: Lesson, rng: np.random.Generator
) -> tuple[float, float]:
    device = next(network.parameters()).device
    examples = [lesson.draw(rng) for _ in range(lesson.batch_size)]
    inputs, *targets = (torch.stack(parts).to(device) for parts in zip(*examples, strict=True))
    outputs = network(inputs).contiguous()
    loss = lesson.loss(outputs, *targets)
    if not loss.isfinite():
        raise BrainlensError(f"Training of {lesson.name} diverged. Try another --seed.")
    network.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), 2)
    for optimizer in optimizers:
        optimizer.step()
    accuracy = lesson.accuracy(outputs.detach(), *targets).item() if lesson.accuracy else math.nan
    return loss.item(), accuracy
