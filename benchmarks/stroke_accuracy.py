"""The stroke command on the real scans and on simulated ones, beside a fixed ADC threshold.

python benchmarks/stroke_accuracy.py DATA/stroke OUT/strokes

The second data set is from stroke_data.py.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import brainlens
from brainlens.image.resample import place_labels, resample
from brainlens.io.layouts import open_dataset
from brainlens.measure.scores import dice
from brainlens.tasks.stroke_measures import MASK_FILE


def scored(data, case) -> tuple[brainlens.Result, float | None, float | None]:
    (_, adc), true = data.read(case)
    result = brainlens.stroke(case.images[0], force=True)
    found = place_labels(result.masks[MASK_FILE].image, true.grid).data > 0
    inside = resample(result.layout.region, true.grid).data > 0.5
    low = inside & (adc.data > 200) & (adc.data < 620)
    return result, dice(found, true.data > 0), dice(low, true.data > 0)


def main() -> None:
    real, simulated = (open_dataset(Path(root), None) for root in sys.argv[1:3])
    for case in real.cases:
        result, overlap, baseline = scored(real, case)
        found = {x: result.measurements[x] for x in ("lesion_ml", "lesion_count", "normal_adc")}
        print(case.name, case.split, result.quality, found, overlap, baseline, flush=True)
    overlaps, verdicts = defaultdict(list), Counter()
    for case in simulated.split("test"):
        result, *pair = scored(simulated, case)
        verdicts[result.quality.verdict] += 1
        if simulated.read(case)[1].data.any():
            for group in (case.name.split("-")[1], "all"):
                overlaps[group].append(pair)
    for group, pairs in overlaps.items():
        print(group, len(pairs), np.mean(pairs, axis=0).round(3))
    print(dict(verdicts))


if __name__ == "__main__":
    main()
