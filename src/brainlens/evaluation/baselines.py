"""What plain classifiers reach on thumbnails and texture, for scale."""

import warnings
from typing import Any

import numpy as np

from brainlens.errors import InputError, missing_extra
from brainlens.io.datasets import Case, Dataset
from brainlens.stages.framing import MAX_INTENSITY, frame, resized
from brainlens.stages.texture import quantize, texture_maps

_SIDE, _THUMBNAIL_SIDE, _LEVELS = 64, 24, 8
_COMPONENTS = 64


def baseline_rows(data: Dataset, split: str) -> dict[str, list[dict[str, Any]]]:
    """Each classifier is fitted to `train`, and gives a row for each case of `split`."""
    try:
        from sklearn.decomposition import PCA
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neighbors import KNeighborsClassifier
        from sklearn.neural_network import MLPClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from sklearn.svm import SVC
    except ModuleNotFoundError as error:
        raise missing_extra("--baselines", "train") from error
    train, cases = data.split("train"), data.split(split)
    if not data.holds_pictures or len({data.class_of(case) for case in train}) < 2:
        raise InputError("Baselines need pictures of two or more classes in the train split.")
    known, unknown = (np.array([_features(data, case) for case in x]) for x in (train, cases))
    reduce = make_pipeline(StandardScaler(), PCA(min(_COMPONENTS, len(train)), random_state=0))
    known, unknown = reduce.fit_transform(known), reduce.transform(unknown)
    classifiers = {
        "svm": SVC(C=10),
        "knn": KNeighborsClassifier(min(5, len(train))),
        "mlp": MLPClassifier(alpha=1, max_iter=100, random_state=0),
    }
    rows = {}
    for name, classifier in classifiers.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = classifier.fit(known, [data.class_of(case) for case in train]).predict(unknown)
        rows[name] = [
            {"patient": case.patient, "scores": {"accuracy": float(label == data.class_of(case))}}
            for case, label in zip(cases, found, strict=True)
        ]
    return rows


def _features(data: Dataset, case: Case) -> np.ndarray:
    image = frame(data.read_images(case)[0], _SIDE).data[:, :, 0]
    textures = texture_maps(quantize(image, _LEVELS, MAX_INTENSITY), _LEVELS)
    return np.hstack(
        [resized(image, _THUMBNAIL_SIDE).ravel(), *(resized(x, 4).ravel() for x in textures)]
    )
