"""Writing a trained network as ONNX, and reading its weights back."""

import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from brainlens.errors import ModelError
from brainlens.io.atomic import replacing
from brainlens.models.model import Model

_HALF = ":half"


def export_onnx(
    network: nn.Module, input_shape: tuple[int, ...], path: Path, *, half: bool = False
) -> None:
    """`input_shape` is (channels, *sides) of an example. The file takes any batch and sides.

    With `half`, kernels are stored in 16 bits, and widened again as the file is loaded.
    """
    free_axes = {0: "batch"} | {axis + 1: f"side{axis}" for axis in range(1, len(input_shape))}
    with replacing(path) as temporary, warnings.catch_warnings():
        # The newer exporter takes seconds for each network, out of the user's time budget.
        warnings.simplefilter("ignore", DeprecationWarning)
        # An LSTM that starts from zeros takes any batch, whatever these say.
        warnings.filterwarnings("ignore", "Exporting a model to ONNX with a batch_size")
        warnings.filterwarnings("ignore", module="torch.nn.modules.rnn")
        torch.onnx.export(
            network,
            (torch.zeros(1, *input_shape),),
            temporary,
            input_names=["images"],
            output_names=["logits"],
            dynamic_axes={"images": free_axes},
            opset_version=17,
            # Unfolded, the file keeps every trained tensor under its name.
            do_constant_folding=False,
            dynamo=False,
        )
        if half:
            _halve(temporary)


def _halve(path: Path) -> None:
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype("float16")
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, name + _HALF))
            widen = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, widen)
    onnx.save(model, path)


def stored_weights(model: Model, name: str) -> dict[str, Tensor]:
    path = model.folder / f"{name}.onnx"
    try:
        tensors = onnx.load(path).graph.initializer
    except (OSError, DecodeError) as error:
        raise ModelError(f"{path} is missing or damaged: {error}") from error
    return {
        x.name.removesuffix(_HALF): torch.tensor(onnx.numpy_helper.to_array(x)) for x in tensors
    }


def starting_from(
    model: Model | None, name: str, build: Callable[[], nn.Module]
) -> Callable[[], nn.Module]:
    """`build`, but with every tensor of the model's network that has the same name and shape."""

    def load() -> nn.Module:
        network = build()
        own = network.state_dict()
        for key, tensor in (stored_weights(model, name) if model else {}).items():
            if key in own and tensor.shape == own[key].shape:
                own[key].copy_(tensor)
        return network

    return load
