"""Searches, small learners and LIME."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.speed.case import Call, Case
from benchmarks.speed.stages.calls import Work, agreement, call, stage
from benchmarks.speed.stages.inputs import Inputs


def rastrigin(points: np.ndarray, _: float = 1) -> np.ndarray:
    offsets = points - [1.3, -2.1, 0.7, 3.2]
    return (offsets**2 + 10 * (1 - np.cos(2 * np.pi * offsets))).sum(-1)


def our_search(name: str, evaluations: int, reach: int) -> Work:
    from brainlens.stages import search

    problem = search.Problem(rastrigin, np.full(4, -reach), np.full(4, reach), evaluations)
    method = getattr(search, name)
    return lambda: np.median([method(problem, np.random.default_rng(n)).cost for n in range(5)])


def brightness(batch: np.ndarray) -> np.ndarray:
    """A classifier that takes no time, so that only LIME's own work is counted."""
    return batch[:, ::8, ::8].reshape(len(batch), -1).mean(1)


def our_lime(picture: np.ndarray, tiles: np.ndarray) -> Work:
    from brainlens.stages.lime import region_weights

    return partial(region_weights, picture, tiles, brightness, picture * 0, 200, tiles.max() + 1)


def lime_lime(picture: np.ndarray, tiles: np.ndarray) -> Work:
    from lime.lime_image import LimeImageExplainer

    def explain() -> list[float]:
        found = LimeImageExplainer(random_state=0).explain_instance(
            picture,
            lambda batch: brightness(batch)[:, None],
            hide_color=0,
            top_labels=1,
            num_samples=200,
            segmentation_fn=lambda _: tiles,
        )
        return [weight for _, weight in sorted(found.local_exp[0])]

    return explain


def learning(x: Inputs) -> Iterator[Case]:
    for name in ("irmo", "cuckoo_search", "white_shark", "hybrid_grid_search"):
        # A grid search spends its evaluations only on a grid that has enough cells.
        reach = round(20 * x.size**0.5) if "grid" in name else 5
        yield Case(
            f"`{name}`, 5 runs of {1000 * x.size:,} evaluations",
            Call(our_search, name, 1000 * x.size, reach),
            score="Rastrigin cost {:.2f}".format,
        )
    yield Case(
        f"Lévy steps, {10_000 * x.size:,}",
        stage("search.stable_steps", 0.5, (10_000 * x.size,), np.random.default_rng(0)),
        {
            "SciPy": call(
                "scipy.stats.levy_stable.rvs", 0.5, 0, size=10_000 * x.size, random_state=0
            )
        },
        target_ratio=2,
        score=lambda steps: f"median length {np.median(abs(steps)):.2f}",
    )
    samples, inside = x.features(2000 * x.size)
    yield Case(
        f"BRANN, {len(samples):,} samples",
        stage("brann.fit_brann", samples, inside[:, None] * 1.0, 8),
        score=lambda net: (
            f"accuracy {np.mean((net.predict(samples)[0][:, 0] > 0.5) == inside):.3f}"
        ),
    )
    wide = np.hstack([samples, x.rng.normal(size=(len(samples), 60))], dtype=np.float32)
    halves = [(wide[n::2], inside[n::2].astype(int)) for n in (0, 1)]
    yield Case(
        f"Selection among 64 features, {len(samples):,} samples",
        stage("selection.select_features", *halves, np.random.default_rng(0), evaluations=300),
        score=lambda kept: f"kept {sum(kept < 4)} of 4 real, {sum(kept >= 4)} of 60 noise",
    )
    rows = np.arange(len(x.picture)) * 8 // len(x.picture)
    tiles = rows[:, None] * 8 + rows
    yield Case(
        f"LIME, 200 samples of {x.square}",
        Call(our_lime, x.picture, tiles),
        {"lime": Call(lime_lime, x.picture, tiles, repeats=1)},
        target_ratio=2,
        score=agreement(),
    )
