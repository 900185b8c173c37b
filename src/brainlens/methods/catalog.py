"""The methods, and what a task may ask about one without loading it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from brainlens.errors import ModelError
from brainlens.methods.swaps import base_of


@dataclass(frozen=True)
class Method:
    """Its code is `methods/<name>/fit.py` and `predict.py`. Every default is the plain case."""

    cross_validates: bool = False  # On few patients. It must then go on well from a fold's model.
    from_paper: bool = False  # Whether it has `--preset paper`.
    paper_labelled_share: float | None = None  # Of the training cases, in that preset.
    has_backbone: bool = False
    readings_per_prediction: float = 12  # Its time for a case, against that of reading one.

    # Stages, by the part that they play.
    swappable: tuple[str, ...] = ()  # By `derive_method`.
    structural: tuple[str, ...] = ()  # They shape a network, so `--from` cannot switch them off.
    self_teaching: str | None = None  # It learns from unlabelled scans.
    explaining: str | None = None  # The model explains itself only with it.
    borrowed: Mapping[str, str] = field(default_factory=dict)  # With its shipped model's name.

    remembers_labels: bool = False  # So `--from` can go on with unlabelled scans alone.
    takes_study: bool = False  # Its `predict.py` has `segment`, for aligned whole heads.
    scores_batches: bool = False  # Its `predict.py` has `score_batch`, for framed pictures.


METHODS = {
    "unet": Method(cross_validates=True),
    "cascade": Method(),
    "multiseq": Method(borrowed={"locator": "anatomy"}, takes_study=True),
    "infarct": Method(borrowed={"screen": "glioma"}),
    "slns": Method(
        from_paper=True,
        paper_labelled_share=0.2,
        structural=("contourlet", "glcm", "haris", "lstm"),
        self_teaching="self-learning",
        remembers_labels=True,
    ),
    "bts-neunet": Method(from_paper=True, structural=("nested", "attention")),
    "ss-dnfil": Method(
        cross_validates=True,
        from_paper=True,
        readings_per_prediction=30,
        structural=("cnn", "enhancement", "glcm", "dhsofm", "scb-fcm"),
        self_teaching="iterative-learning",
    ),
    "spotter": Method(has_backbone=True, scores_batches=True),
    "xaiss": Method(
        from_paper=True,
        has_backbone=True,
        swappable=("bilateral", "irmo"),
        structural=("medu-net",),
        explaining="lime",
    ),
    "iyolo": Method(
        from_paper=True,
        has_backbone=True,
        swappable=("diffusion", "hgsoa", "cuckoo"),
        structural=("imagenet",),
    ),
}


def method_named(name: str) -> Method:
    """A derived method is described by its base."""
    if (base := base_of(name)) not in METHODS:
        raise ModelError(f"There is no method named {base!r}. Known: {', '.join(METHODS)}.")
    return METHODS[base]
