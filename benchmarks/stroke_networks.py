"""The plain and the nested U-Net as the stroke network, on the same simulated patients.

python benchmarks/stroke_networks.py ../shared/data/anatomy ../shared/data/stroke
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from brainlens.io.layouts import open_dataset
from brainlens.measure.scores import dice
from brainlens.methods.infarct.examples import Example, Examples, as_example
from brainlens.methods.infarct.fit import STAGES, WIDTHS, lesion_loss, load_heads
from brainlens.methods.infarct.predict import lesion_chances, near_sure
from brainlens.methods.infarct.prepare import CHANNELS
from brainlens.methods.simulator.lesions import PATTERNS
from brainlens.methods.simulator.patients import simulate
from brainlens.models.settings import Budget
from brainlens.nets.nested import NestedUNet
from brainlens.nets.unet import UNet
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import on_every_node

# The steps give each about the same CPU time.
NETWORKS = {
    "plain": (partial(UNet, 2, CHANNELS, 1, WIDTHS), lesion_loss, 600),
    "nested": (partial(NestedUNet, 2, CHANNELS, 1, WIDTHS), on_every_node(lesion_loss), 240),
}


@torch.no_grad()
def mean_dice(network: nn.Module, examples: list[Example]) -> float:
    overlaps = []
    for example in examples:
        chances = lesion_chances(lambda x: network(torch.from_numpy(x)).numpy(), example.slices)
        overlaps.append(dice(near_sure(chances) > 0.5, example.lesion.transpose(1, 2, 0) > 0.5))
    return float(np.mean(overlaps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    datasets = [open_dataset(root, None) for root in parser.parse_args().datasets]
    train, val = (load_heads(datasets, x)[0] for x in ("train", "val"))
    rng, source = np.random.default_rng(0), Examples(train, [], STAGES)
    pool = [as_example(source.patient(rng), rng) for _ in range(100)]
    simulated = (simulate(val[n // 6], [PATTERNS[n % 5]], rng) for n in range(6 * len(val)))
    checked = [as_example(x, rng) for x in simulated if (x.lesion.data > 0.5).any()]

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return pool[rng.integers(len(pool))].patch(rng)

    print(
        f"| Network | Steps | CPU s | Dice, {len(checked)} simulated val cases |\n|---|---|---|---|"
    )
    for name, (build, loss, steps) in NETWORKS.items():
        started = time.process_time()
        with tempfile.TemporaryDirectory() as scratch:
            lesson = Lesson(name, draw, loss, 16, muon=True)
            network, _ = fit_network(build, lesson, Budget(1, steps), Path(scratch), 0)
        spent_s = time.process_time() - started
        print(
            f"| {name} | {steps} | {spent_s:.0f} | {mean_dice(network, checked):.3f} |", flush=True
        )


if __name__ == "__main__":
    main()
