"""The detector's speed at four sizes, and how near the cuckoo search comes to the best thresholds.

python benchmarks/iyolo_parts.py DATA MODEL
"""

import sys
import time
from pathlib import Path

import numpy as np

from brainlens.io.layouts import open_dataset
from brainlens.measure.boxes import boxes_of
from brainlens.methods.iyolo.predict import weigh
from brainlens.models.model import open_model
from brainlens.stages import thresholds
from brainlens.stages.framing import frame
from brainlens.stages.search import cuckoo_search

data, model = open_dataset(Path(sys.argv[1], "tumor-slices")), open_model(sys.argv[2])
cases = [data.read(x) for x in data.split("test")[::5] if x.facts["source"] == "cheng"]
for side in (160, 320, 640, 1280):
    image = frame(cases[0][0][0], side).data[:, :, 0]
    weigh(model, image)
    started = time.process_time()
    for _ in range(5):
        weigh(model, image)
    print(f"{side} pixels: {(time.process_time() - started) * 200:.0f} CPU ms")

gaps, spent_s = [], np.zeros(2)
for (picture,), mask in cases:
    x0, y0, x1, y1 = boxes_of(mask.data[:, :, 0] > 0)[0].astype(int)
    counts = np.histogram(picture.data[x0:x1, y0:y1], thresholds.BINS)[0]
    times = [time.process_time()]
    exact = thresholds.exact_thresholds(counts, 3)
    times.append(time.process_time())
    found = thresholds.searched_thresholds(counts, 3, cuckoo_search)
    spent_s += np.diff([*times, time.process_time()])
    best, reached = thresholds.kapur_entropy(
        thresholds.band_entropies(counts), np.array([exact, found])
    )
    gaps.append(100 * (1 - reached / best))
print(f"Entropy under the optimum: mean {np.mean(gaps):.3f}%, most {max(gaps):.2f}%, n={len(gaps)}")
print("CPU ms, exact and cuckoo:", (1000 * spent_s / len(gaps)).round(2))
