"""The peers of whole tasks. This module runs in their environment."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.case import Command

_PATCH = 128
_FROM_DARK_TO_BRIGHT = np.array([0, 3, 1, 2], np.uint8)  # Our values for CSF, gray and white.


def command(program: Callable[..., None], *paths: Any, **options: Any) -> Command:
    """One of the functions here as a process, timed with its imports as our commands are."""
    return Command(program.__name__, *paths, module=__name__, **options)


def atropos(scan: Path, out: Path) -> None:
    import ants

    image = ants.image_read(str(scan))
    found = ants.atropos(image, image > 0, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")
    labels = _FROM_DARK_TO_BRIGHT[found["segmentation"].numpy().astype(int)]
    out.mkdir()
    ants.image_write(image.new_image_like(labels), str(out / "tissue_dseg.nii.gz"))


def dipy_hmrf(scan: Path, out: Path) -> None:
    import nibabel
    from dipy.segment.tissue import TissueClassifierHMRF

    image = nibabel.load(scan)
    found = TissueClassifierHMRF(verbose=False).classify(image.get_fdata(), 3, 0.1, max_iter=5)[1]
    labels = _FROM_DARK_TO_BRIGHT[found.astype(int)]
    out.mkdir()
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), out / "tissue_dseg.nii.gz")


def yolo(pictures: Path, out: Path) -> None:
    for _ in untrained_yolo("yolo26n-seg.yaml")(pictures, stream=True, save=True, project=out):
        pass


def untrained_yolo(layout: str) -> Callable[..., Any]:
    """Its `predict`, at the slices' own size and with the head that needs no NMS."""
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    return partial(YOLO(layout).predict, imgsz=256, nms=False)


def lime(picture: Path, network: Path) -> None:
    import onnxruntime
    import PIL.Image
    from lime.lime_image import LimeImageExplainer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(network, options)

    def score(batch: np.ndarray) -> np.ndarray:
        return session.run(None, {"images": batch[:, None, :, :, 0].astype("f4")})[0].max((2, 3))

    image = np.asarray(PIL.Image.open(picture).convert("L").resize((160, 160))) / 170
    LimeImageExplainer(random_state=0).explain_instance(image, score, top_labels=1, num_samples=600)


def nnunet_patches(shape: np.ndarray) -> int:
    """Its sliding window moves by at most half a patch."""
    return int(np.prod(np.ceil(np.maximum(shape - _PATCH, 0) / (_PATCH / 2)) + 1))


def nnunet_patch() -> Callable[[], None]:
    """The network of its `3d_fullres` plan for BraTS."""
    from dynamic_network_architectures.architectures.unet import PlainConvUNet
    from torch import nn

    network = PlainConvUNet(
        input_channels=4,
        n_stages=6,
        features_per_stage=(32, 64, 128, 256, 320, 320),
        conv_op=nn.Conv3d,
        kernel_sizes=3,
        strides=(1, 2, 2, 2, 2, 2),
        n_conv_per_stage=2,
        num_classes=3,
        n_conv_per_stage_decoder=2,
        conv_bias=True,
        norm_op=nn.InstanceNorm3d,
        norm_op_kwargs={"affine": True},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )
    return _forward(network, [_PATCH] * 3)


def segresnet(shape: np.ndarray) -> Callable[[], None]:
    from monai.networks.nets import SegResNet

    return _forward(SegResNet(3, 16, 4, 3), [int(side + -side % 8) for side in shape])


def _forward(network: Any, shape: list[int]) -> Callable[[], None]:
    import torch

    network, images = network.eval(), torch.randn(1, 4, *shape)

    @torch.inference_mode()
    def work() -> None:
        network(images)

    return work


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
