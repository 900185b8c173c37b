"""Searches for the point with the least cost. Each is `search(problem, rng) -> Found`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

_C1, _C2 = 0.4, 0.5
_ABANDONED_SHARE = 0.25
_LEVY_STEP = 0.01
_HALVING_EFFORTS = (1 / 9, 1 / 3, 1)
_CONSTRICTION, _LEAST_PULL, _MOST_PULL = 0.703, 0.5, 1.5
_LEAST_WAVES, _MOST_WAVES = 0.07, 0.75
# Braik's a0, a1 and a2: how a shark's hearing and smell sharpen as the hunt goes on.
_HEARING, _HEARING_ROUNDS, _SMELL = 6.25, 100, 0.0005


@dataclass(frozen=True)
class Problem:
    """`cost(points, effort)` gives a number for each row. Effort under 1 asks for a quick guess."""

    cost: Callable[[np.ndarray, float], np.ndarray]
    low: np.ndarray
    high: np.ndarray
    evaluations: int  # At full effort.

    def scatter(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, (count, len(self.low)))


@dataclass(frozen=True)
class Found:
    point: np.ndarray
    cost: float

    @classmethod
    def among(cls, points: np.ndarray, costs: np.ndarray) -> "Found":
        return cls(points[costs.argmin()].copy(), float(costs.min()))


Search = Callable[[Problem, np.random.Generator], Found]


def irmo(problem: Problem, rng: np.random.Generator) -> Found:
    """Improved radial movement optimization: a cloud that shrinks about a moving centre."""
    count, size = _population(problem), len(problem.low)
    generations = problem.evaluations // count
    points = problem.scatter(count, rng)
    costs = problem.cost(points, 1)
    best = Found.among(points, costs)
    center = best.point
    for generation in range(1, generations):
        reach = (problem.high - problem.low) * (1 - generation / generations)
        first, second = rng.random((2, count, size))
        redrawn = (first < 0.1) | (second < np.arange(1, size + 1) / size)
        drawn = center + rng.uniform(-0.5, 0.5, points.shape) * reach
        tried = np.where(redrawn, drawn, points).clip(problem.low, problem.high)
        found = problem.cost(tried, 1)
        points, costs = np.where((found < costs)[:, None], tried, points), np.minimum(found, costs)
        best, current = Found.among(points, costs), Found.among(tried, found)
        center = center + _C1 * (best.point - center) + _C2 * (current.point - center)
    return best


def stable_steps(alpha: float, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Symmetric alpha-stable numbers, by the formula of Chambers, Mallows and Stuck."""
    omega, phi = -np.log(1 - rng.random(shape)), (rng.random(shape) - 0.5) * np.pi
    tail = (np.cos((1 - alpha) * phi) / omega) ** (1 / alpha - 1)
    return np.sin(alpha * phi) / np.cos(phi) ** (1 / alpha) * tail


def cuckoo_search(problem: Problem, rng: np.random.Generator) -> Found:
    """Each nest takes a Lévy flight, and the worst quarter is rebuilt near the better ones."""
    count = _population(problem)
    abandoned = math.ceil(_ABANDONED_SHARE * count)
    nests = problem.scatter(count, rng)
    costs = problem.cost(nests, 1)
    for _ in range((problem.evaluations - count) // (count + abandoned)):
        steps = _LEVY_STEP * (problem.high - problem.low) * stable_steps(0.5, nests.shape, rng)
        flown = (nests + steps).clip(problem.low, problem.high)
        found = problem.cost(flown, 1)
        nests, costs = np.where((found < costs)[:, None], flown, nests), np.minimum(found, costs)
        order = costs.argsort()
        gaps = rng.choice(nests, abandoned) - rng.choice(nests, abandoned)
        rebuilt = nests[order[:abandoned]] + rng.random(gaps.shape) * gaps
        worst = order[-abandoned:]
        nests[worst] = rebuilt.clip(problem.low, problem.high)
        costs[worst] = problem.cost(nests[worst], 1)
    return Found.among(nests, costs)


def white_shark(problem: Problem, rng: np.random.Generator) -> Found:
    """The White Shark Optimizer of Braik et al. 2022.

    Each shark swims in waves toward the best place so far and toward another shark's best.
    """
    count = _population(problem)
    rounds = problem.evaluations // count
    points = problem.scatter(count, rng)
    speeds, bests, costs = np.zeros_like(points), points.copy(), problem.cost(points, 1)
    frequency = _LEAST_WAVES + (_MOST_WAVES - _LEAST_WAVES) / (_MOST_WAVES + _LEAST_WAVES)
    for number in range(1, rounds):
        prey, fading = bests[costs.argmin()], math.exp(-((4 * number / rounds) ** 2))
        first, second, swims, schools, reach, step, side = rng.random((7, *points.shape))
        speeds += (_MOST_PULL + fading) * first * (prey - points)
        speeds += (_LEAST_PULL + fading) * second * (rng.choice(bests, count) - points)
        speeds *= _CONSTRICTION
        listens = 1 / (_HEARING + math.exp(min((rounds / 2 - number) / _HEARING_ROUNDS, 50)))
        before, points = points, np.where(swims < listens, points, points + speeds / frequency)
        # In a school, a shark moves halfway to a place beside the prey.
        beside = prey + step * abs(reach * (prey - points)) * np.sign(side - 0.5)
        smells = 1 - math.exp(-_SMELL * number / rounds)
        points = np.where(schools < smells, (points + beside) / 2, points)
        # Stopping on the wall itself would trap the whole school there.
        inside = points.clip(problem.low, problem.high)
        points = np.where(inside == points, points, (before + inside) / 2)
        found = problem.cost(points, 1)
        bests, costs = np.where((found < costs)[:, None], points, bests), np.minimum(found, costs)
    return Found.among(bests, costs)


def hybrid_grid_search(
    problem: Problem, rng: np.random.Generator, first: int | None = None
) -> Found:
    """HGSOA, over whole numbers: the `first` coordinates, and then the rest.

    Only the best third of the cells goes on to each greater effort. A grid that is too large
    for the budget is sampled.
    """
    size = len(problem.low)
    first = first or math.ceil(size / 2)
    best = Found((problem.low + problem.high) // 2, math.inf)
    for axes in filter(None, (range(first), range(first, size))):
        values = (range(int(problem.low[axis]), int(problem.high[axis]) + 1) for axis in axes)
        cells = rng.permutation(np.array(list(product(*values))))
        points = np.tile(best.point, (len(cells), 1))
        points[:, axes] = cells
        # A cell costs a third of an evaluation over all its rounds, and each stage has half.
        points = points[: max(problem.evaluations * 3 // 2, 1)]
        for effort in _HALVING_EFFORTS:
            costs = problem.cost(points, effort)
            found = Found.among(points, costs)
            points = points[costs.argsort(kind="stable")[: math.ceil(len(points) / 3)]]
        best = min(best, found, key=lambda x: x.cost)
    return best


def _population(problem: Problem) -> int:
    return min(max(round(math.sqrt(problem.evaluations) / 1.5), 2), 30)
