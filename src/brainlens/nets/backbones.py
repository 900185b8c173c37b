"""ResNet (He et al. 2016) and MobileNetV3 (Howard et al. 2019), laid out to take timm's weights.

Each takes one gray channel with tissue near 1, and gives its maps at strides 2, 4, 8, 16 and 32.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from brainlens.errors import BrainlensError
from brainlens.nets.blocks import store_channels_last

# Each stage's blocks: kernel, hidden width, width, whether it is excited, whether it uses swish.
_MOBILE_STAGES = (
    (2, ((3, 64, 24, 0, 0), (3, 72, 24, 0, 0))),
    (2, ((5, 72, 40, 1, 0), (5, 120, 40, 1, 0), (5, 120, 40, 1, 0))),
    (2, ((3, 240, 80, 0, 1), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1), (3, 184, 80, 0, 1))),
    (1, ((3, 480, 112, 1, 1), (3, 672, 112, 1, 1))),
    (2, ((5, 672, 160, 1, 1), (5, 960, 160, 1, 1), (5, 960, 160, 1, 1))),
)


def _conv(before: int, after: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)


def _as_imagenet(images: Tensor) -> Tensor:
    return images * 2.2 - 1.7


class Backbone(nn.Module):
    widths: list[int]


class _Residual(nn.Module):
    def __init__(self, before: int, width: int, stride: int, *, bottleneck: bool) -> None:
        super().__init__()
        after = width * (4 if bottleneck else 1)
        layers = [(before, width, 3, stride), (width, after, 3, 1)]
        if bottleneck:
            layers = [(before, width, 1, 1), (width, width, 3, stride), (width, after, 1, 1)]
        self.count = len(layers)
        for number, layer in enumerate(layers, 1):
            self.add_module(f"conv{number}", _conv(*layer))
            self.add_module(f"bn{number}", nn.BatchNorm2d(layer[1]))
        projection = (_conv(before, after, 1, stride), nn.BatchNorm2d(after))
        self.downsample = nn.Sequential(*projection * (stride > 1 or before != after))

    def forward(self, inputs: Tensor) -> Tensor:
        features = inputs
        for number in range(1, self.count + 1):
            features = self.get_submodule(f"conv{number}")(
                features.relu() if number > 1 else inputs
            )
            features = self.get_submodule(f"bn{number}")(features)
        return (features + self.downsample(inputs)).relu()


class ResNet(Backbone):
    def __init__(self, depths: tuple[int, ...], *, bottleneck: bool, width: int = 64) -> None:
        super().__init__()
        self.conv1, self.bn1, self.widths = _conv(1, width, 7, 2), nn.BatchNorm2d(width), [width]
        for level, depth in enumerate(depths):
            block = partial(_Residual, width=width * 2**level, bottleneck=bottleneck)
            self.widths.append(width * 2**level * (4 if bottleneck else 1))
            blocks = [block(self.widths[-2], stride=2 if level else 1)]
            blocks += [block(self.widths[-1], stride=1) for _ in range(depth - 1)]
            self.add_module(f"layer{level + 1}", nn.Sequential(*blocks))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.bn1(self.conv1(_as_imagenet(images))).relu()]
        features = functional.max_pool2d(maps[0], 3, 2, 1)
        for level in range(1, len(self.widths)):
            features = self.get_submodule(f"layer{level}")(features)
            maps.append(features)
        return maps


class _Excitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = -(-width // 32) * 8
        self.conv_reduce, self.conv_expand = (
            nn.Conv2d(width, narrow, 1),
            nn.Conv2d(narrow, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        summary = self.conv_reduce(functional.adaptive_avg_pool2d(features, 1)).relu()
        return features * functional.hardsigmoid(self.conv_expand(summary))


class _Inverted(nn.Module):
    def __init__(self, before: int, stride: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        kernel, hidden, after, excited, swish = shape
        self.adds = stride == 1 and before == after
        self.activation = nn.Hardswish() if swish else nn.ReLU(inplace=True)
        self.conv_pw, self.bn1 = _conv(before, hidden, 1), nn.BatchNorm2d(hidden)
        self.conv_dw, self.bn2 = (
            _conv(hidden, hidden, kernel, stride, hidden),
            nn.BatchNorm2d(hidden),
        )
        self.se = _Excitation(hidden) if excited else nn.Identity()
        self.conv_pwl, self.bn3 = _conv(hidden, after, 1), nn.BatchNorm2d(after)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.activation(self.bn1(self.conv_pw(inputs)))
        features = self.se(self.activation(self.bn2(self.conv_dw(features))))
        features = self.bn3(self.conv_pwl(features))
        return features + inputs if self.adds else features


class _Separable(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = _conv(width, width, 3, groups=width), nn.BatchNorm2d(width)
        self.conv_pw, self.bn2 = _conv(width, width, 1), nn.BatchNorm2d(width)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.bn2(self.conv_pw(self.bn1(self.conv_dw(inputs)).relu()))


class MobileNet(Backbone):
    """The large variant, up to its last inverted block."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = _conv(1, 16, 3, 2), nn.BatchNorm2d(16)
        self.blocks, before = nn.ModuleList([nn.Sequential(_Separable(16))]), 16
        for stride, shapes in _MOBILE_STAGES:
            stage = nn.Sequential()
            for shape in shapes:
                stage.append(_Inverted(before, 1 if len(stage) else stride, shape))
                before = shape[2]
            self.blocks.append(stage)
        self.widths = [16, 24, 40, 112, 160]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [functional.hardswish(self.bn1(self.conv_stem(_as_imagenet(images))))]
        for stage in self.blocks:
            maps.append(stage(maps[-1]))
        return [maps[index] for index in (1, 2, 3, 5, 6)]


BACKBONES: dict[str, tuple[Callable[[], Backbone], str]] = {
    "mobilenet": (MobileNet, "timm/mobilenetv3_large_100.ra_in1k"),
    "resnet18": (partial(ResNet, (2, 2, 2, 2), bottleneck=False), "timm/resnet18.a1_in1k"),
    "resnet50": (partial(ResNet, (3, 4, 6, 3), bottleneck=True), "timm/resnet50.a1_in1k"),
}


def build_backbone(name: str, *, pretrained: bool) -> Backbone:
    """With `pretrained`, ImageNet weights come from the Hugging Face hub, or from its cache."""
    build, repository = BACKBONES[name]
    network = build()
    if pretrained:
        weights = _download(repository)
        first = next(iter(network.state_dict()))
        # A gray picture has the same value in all three colours.
        weights[first] = weights[first].sum(1, keepdim=True)
        network.load_state_dict({key: weights[key] for key in network.state_dict()})
    store_channels_last(network, 2)
    return network


def _download(repository: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.torch import load_file

    file = (repository, "model.safetensors")
    try:
        cached = try_to_load_from_cache(*file)
        return load_file(cached if isinstance(cached, str) else hf_hub_download(*file))
    except OSError as error:
        raise BrainlensError(
            f"The ImageNet weights {repository} could not be downloaded: {error}\n"
            "Connect once, or train with --without imagenet."
        ) from error
