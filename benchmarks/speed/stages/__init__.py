"""Every stage and measure, on a glioma study that none was tuned on, and at ten times the size.

On a picture, OpenCV's bilateral filter is the quicker, by less than its import takes.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.case import Case
from benchmarks.speed.stages.clusters import clusters
from benchmarks.speed.stages.filters import filters, intensities
from benchmarks.speed.stages.inputs import Inputs
from benchmarks.speed.stages.learning import learning
from benchmarks.speed.stages.measures import measures
from benchmarks.speed.stages.regions import regions


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    sizes = [Inputs(data, size) for size in (1, 10)]
    for group in (filters, intensities, clusters, regions, learning, measures):
        for small, large in zip(*map(group, sizes), strict=True):
            if not large.peers:
                large.ours.repeats = 1
            yield from (small, large)
