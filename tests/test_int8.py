import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional

from brainlens.models.model import Model, shipped_model
from brainlens.nets.unet import UNet
from brainlens.training.export import export_onnx
from brainlens.training.int8 import export_int8
from brainlens.training.loop import Lesson


@pytest.fixture
def exported(tmp_path):
    torch.manual_seed(0)
    network = UNet(3, 1, 2, (8, 16), halved=True, guides=1).eval()
    export_onnx(network, (1, 8, 8, 8), tmp_path / "net.onnx")
    return network, Model(tmp_path, shipped_model("anatomy").card)


def imitation(network, weight):
    """The float network is its own truth, so all of the loss comes from rounding."""

    def draw(rng):
        image = torch.from_numpy(rng.random((1, 8, 8, 8), np.float32))
        return image, network(image[None])[0].detach()

    return Lesson("net", draw, lambda found, true: weight * functional.l1_loss(found, true), 1)


def test_prediction_takes_the_8_bit_copy_which_agrees_with_torch(exported):
    network, model = exported
    export_int8(model.folder / "net.onnx", imitation(network, 0.1), 8)
    (model.folder / "net.onnx").write_bytes(b"not read")
    images = torch.rand(2, 1, 12, 8, 16)
    errors = abs(model.run("net", images.numpy()) - network(images).detach().numpy())
    assert 1e-5 < errors.max() < 0.02


def test_a_copy_that_costs_accuracy_is_not_kept_nor_is_an_older_one(exported):
    network, model = exported
    shutil.copyfile(model.folder / "net.onnx", model.folder / "net.int8.onnx")
    export_int8(model.folder / "net.onnx", imitation(network, 1e4), 8)
    assert [path.name for path in model.folder.iterdir()] == ["net.onnx"]
