"""Brain MRI measurement on an ordinary computer. For research; not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from brainlens.errors import BrainlensError, InputError, ModelError

if TYPE_CHECKING:
    from brainlens.cohort.run import run
    from brainlens.image.image import Image
    from brainlens.methods.registry import derive_method
    from brainlens.results.result import Result
    from brainlens.tasks.anatomy import anatomy
    from brainlens.tasks.compare import compare
    from brainlens.tasks.demo import demo
    from brainlens.tasks.evaluate import evaluate
    from brainlens.tasks.glioma import glioma
    from brainlens.tasks.info import info
    from brainlens.tasks.predict import predict
    from brainlens.tasks.stroke import stroke
    from brainlens.tasks.train import train
    from brainlens.tasks.tumor import tumor
    from brainlens.web.server import serve

__version__ = "0.3.0"
__all__ = [
    "BrainlensError",
    "Image",
    "InputError",
    "ModelError",
    "Result",
    "anatomy",
    "compare",
    "demo",
    "derive_method",
    "evaluate",
    "glioma",
    "info",
    "predict",
    "run",
    "serve",
    "stroke",
    "train",
    "tumor",
]

_HOMES = {
    "Image": "image.image",
    "Result": "results.result",
    "derive_method": "methods.registry",
    "run": "cohort.run",
    "serve": "web.server",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `brainlens --help` quick.
    if name not in __all__:
        raise AttributeError(f"module 'brainlens' has no attribute {name!r}")
    return getattr(import_module(f"brainlens.{_HOMES.get(name, f'tasks.{name}')}"), name)
