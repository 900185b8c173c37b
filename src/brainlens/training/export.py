"""Writing a trained network as ONNX."""

import warnings
from pathlib import Path

import torch
from torch import nn

from brainlens.io.atomic import replacing


def export_onnx(network: nn.Module, input_shape: tuple[int, ...], path: Path) -> None:
    """`input_shape` is (channels, *sides) of an example. The file takes any batch and sides."""
    free_axes = {0: "batch"} | {axis + 1: f"side{axis}" for axis in range(1, len(input_shape))}
    with replacing(path) as temporary, warnings.catch_warnings():
        # The newer exporter takes seconds for each network, out of the user's time budget.
        warnings.simplefilter("ignore", DeprecationWarning)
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
