"""An 8-bit copy of an exported U-Net, which prediction prefers. It is kept if it is as good."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from torch import Tensor

from brainlens.io.atomic import write_files
from brainlens.models.sessions import int8_path, onnx_runtime, open_session
from brainlens.training.loop import Lesson

_MOST_EXAMPLES = 32
_MOST_ADDED_LOSS = 0.003


def export_int8(path: Path, lesson: Lesson, steps: int) -> None:
    """Ranges come from some of the lesson's examples, and the check from as many others."""
    rng, count = np.random.default_rng(0), min(steps, _MOST_EXAMPLES)
    int8_path(path).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "trial.onnx")
        _quantize(path, trial, [lesson.draw(rng)[0] for _ in range(count)])
        examples = [lesson.draw(rng) for _ in range(count)]
        if _loss(trial, lesson, examples) - _loss(path, lesson, examples) < _MOST_ADDED_LOSS:
            write_files({int8_path(path): trial.read_bytes()})


def _quantize(source: Path, target: Path, inputs: list[Tensor]) -> None:
    onnx_runtime()
    from onnxruntime import quantization

    # The first layer has too few channels to gain, and the last would round the probabilities.
    nodes = onnx.load(source).graph.node
    layers = [index for index, node in enumerate(nodes) if node.op_type.startswith("Conv")]
    feeds = iter({"images": x[None].numpy()} for x in inputs)
    with _quietly():
        quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
        quantization.quantize_static(
            target,
            target,
            SimpleNamespace(get_next=partial(next, feeds, None)),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Relu", "Add"],
            nodes_to_quantize=[node.name for node in nodes[layers[1] : layers[-1]]],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # With 7-bit weights no sum saturates on CPUs without VNNI, so all CPUs agree.
            reduce_range=True,
        )


def _loss(path: Path, lesson: Lesson, examples: list[Sequence[Tensor]]) -> float:
    session = open_session(path)
    inputs, *targets = (torch.stack(parts) for parts in zip(*examples, strict=True))
    logits = np.concatenate([session.run(None, {"images": x[None].numpy()})[0] for x in inputs])
    return lesson.loss(torch.from_numpy(logits), *targets).item()


@contextmanager
def _quietly() -> Iterator[None]:
    """The quantizer gives its advice to the root logger."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
