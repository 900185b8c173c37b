"""Train xaiss with a median filter in place of its bilateral filter.

python examples/swap_stage.py DATASET MODEL STEPS
"""

import sys

from scipy import ndimage

import brainlens


def median(image):
    return ndimage.median_filter(image, 3)


brainlens.derive_method("xaiss-median", "xaiss", bilateral=median)
dataset, folder, steps = sys.argv[1:]
model = brainlens.train(dataset, folder, method="xaiss-median", steps=int(steps))
print(brainlens.evaluate(model, dataset)["scores"]["accuracy"])
