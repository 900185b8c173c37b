"""Scores and summaries that the benchmarks share. They use no code of brainlens."""

import numpy as np

GLIOMA_REGIONS = {"whole_tumor": [1, 2, 3], "tumor_core": [1, 3], "enhancing": [3]}


def dice(predicted: np.ndarray, true: np.ndarray) -> float:
    return 2 * (predicted & true).sum() / (predicted.sum() + true.sum())


def show(title: str, values: list[float]) -> None:
    if values:
        summary = f"{np.mean(values):7.3f}  from {min(values):.3f} to {max(values):.3f}"
        print(f"{title:<58}{summary}  n={len(values)}", flush=True)
