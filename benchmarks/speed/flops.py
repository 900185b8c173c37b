"""How much arithmetic the shipped models do, and how near the commands come to the machine's."""

import math
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.case import OUT, Call, Command
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.tables import duration, failure, heading, row
from benchmarks.speed.timing import time_job

Shape = tuple[int, ...]
# The multiplications of a node, from the shapes of its two operands and of its result.
_PRODUCTS: dict[str, Callable[[Shape, Shape, Shape], int]] = {
    "Conv": lambda _, weights, result: math.prod(result) * math.prod(weights[1:]),
    "ConvTranspose": lambda images, weights, _: math.prod(images) * math.prod(weights[1:]),
    "Gemm": lambda left, _, result: math.prod(left) * result[1],
    "MatMul": lambda left, _, result: math.prod(result) * left[-1],
}
_MATRIX_SIDE = 3072


def count_flops(network: Path, shape: Shape) -> int:
    """Two for each multiplication and addition. The graph is run, to learn its true shapes."""
    import onnx
    import onnxruntime

    model = onnx.load(network)
    graph = model.graph
    counted = [node for node in graph.node if node.op_type in _PRODUCTS]
    asked = [[*node.input[:2], node.output[0]] for node in counted]
    tensors = list({name for names in asked for name in names})
    outputs = [f"shape of {name}" for name in tensors]
    for name, output in zip(tensors, outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Shape", [name], [output]))
        graph.output.append(onnx.helper.make_empty_tensor_value_info(output))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = session.run(outputs, {graph.input[0].name: np.zeros(shape, np.float32)})
    shapes = {name: tuple(sides.tolist()) for name, sides in zip(tensors, found, strict=True)}
    return 2 * sum(
        _PRODUCTS[node.op_type](*map(shapes.get, names))
        for node, names in zip(counted, asked, strict=True)
    )


def network_flops(arguments: list[Any]) -> Callable[[], Counter[str]]:
    """Runs the command in this process, and notes each call of a network."""
    from brainlens.cli.app import main
    from brainlens.models.model import Model

    calls, run = [], Model.run

    def noted(model: Model, network: str, images: np.ndarray) -> np.ndarray:
        calls.append((model.folder / f"{network}.onnx", images.shape))
        return run(model, network, images)

    def work() -> Counter[str]:
        Model.run, flops = noted, Counter()
        with tempfile.TemporaryDirectory() as out, suppress(SystemExit):
            sys.argv[1:] = [*map(str, arguments), "-o", out]
            main()
        for (network, shape), count in Counter(calls).items():
            flops[network.stem] += count * count_flops(network, shape)
        return flops

    return work


def matrix_rate() -> Callable[[], float]:
    """FLOPs a second, in the best of several products."""
    left, right, result = np.random.default_rng(0).random((3, _MATRIX_SIDE, _MATRIX_SIDE), "f4")

    def seconds() -> float:
        started = time.perf_counter()
        np.matmul(left, right, out=result)
        return time.perf_counter() - started

    return lambda: 2 * _MATRIX_SIDE**3 / min(seconds() for _ in range(5))


def flops(inputs: Inputs) -> Iterator[str]:
    """The convolutions and matrix products of all network calls, counted on the float graphs. The
    share sets them, over the whole command's time from start to exit, against the machine's
    float32 rate. A network that runs in int8 can pass that rate."""

    def timed(job: Call | Command) -> Any:
        return time_job(job, Path(sys.executable), inputs.scratch)

    rate = timed(Call(matrix_rate, repeats=1)).answer
    yield f"NumPy multiplies float32 matrices of {_MATRIX_SIDE}² at {rate / 1e9:.0f} GFLOP/s.\n"
    yield from heading("Command", "GFLOP", "By network", "Clock", "GFLOP/s", "Share")
    commands = {
        "`anatomy`, 256³ head": ["anatomy", inputs.head()],
        "`glioma`, 1 mm study": ["glioma", inputs.glioma(1)],
        "`stroke`": ["stroke", inputs.stroke(inputs.test_names("stroke")[0], 1)],
        "`tumor`, one slice": ["tumor", inputs.picture()],
        "`tumor --explain`": ["tumor", inputs.picture(), "--explain"],
        "`tumor`, 200 slices": ["tumor", inputs.pictures(200), "--force"],
    }
    for name, arguments in commands.items():
        try:
            wall_s = timed(Command(*arguments, "-o", OUT, repeats=3)).wall_s
            counts = timed(Call(network_flops, arguments, repeats=1)).answer
            parts = ", ".join(f"{network} {x / 1e9:.1f}" for network, x in counts.most_common())
            reached = counts.total() / wall_s
            shares = f"{reached / 1e9:.1f}", f"{reached / rate:.0%}"
            yield row(name, f"{counts.total() / 1e9:.1f}", parts, duration(wall_s), *shares)
        except Exception as error:
            yield failure(name, error)
